//! The delay from sending a put to its arrival at each of 1,000 watchers of that key.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::common::etcd::kv_client::KvClient;
use crate::common::etcd::watch_client::WatchClient;
use crate::common::etcd::watch_request::RequestUnion;
use crate::common::etcd::{WatchCreateRequest, WatchRequest};
use crate::common::{Servers, millis, put, quantile};

const WATCHERS: usize = 1_000;
const CONNECTIONS: usize = 10;
const PUTS: usize = 300;
const KEY: &str = "watched";

/// Each watcher has a stream of its own.
pub async fn p99_ms(servers: &Servers, member: usize) -> f64 {
    let connections: Vec<_> = (0..CONNECTIONS).map(|_| servers.connect(member)).collect();
    let (arrived, mut arrivals) = mpsc::channel(WATCHERS);
    for connection in connections.iter().cycle().take(WATCHERS) {
        let create = WatchCreateRequest {
            key: KEY.into(),
            ..Default::default()
        };
        let create = WatchRequest {
            request_union: Some(RequestUnion::CreateRequest(create)),
        };
        let requests = stream::iter([create]).chain(stream::pending());
        let mut watch = WatchClient::new(connection.clone())
            .watch(requests)
            .await
            .unwrap()
            .into_inner();
        assert!(watch.message().await.unwrap().unwrap().created);
        let arrived = arrived.clone();
        tokio::spawn(async move {
            while let Ok(Some(response)) = watch.message().await {
                for _ in response.events {
                    arrived.send(Instant::now()).await.unwrap();
                }
            }
        });
    }

    let mut kv = KvClient::new(servers.connect(member));
    let mut delays = Vec::new();
    for _ in 0..PUTS {
        let sent = Instant::now();
        kv.put(put(KEY.into())).await.unwrap();
        for _ in 0..WATCHERS {
            delays.push(millis(arrivals.recv().await.unwrap() - sent));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    quantile(&mut delays, 0.99)
}
