//! More bytes at once than a member should hold, through the etcd API.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::future::join_all;
use tonic::Status;
use tonic::transport::Channel;

use crate::cluster::Cluster;
use crate::common::etcd::kv_client::KvClient;
use crate::common::etcd::{PutRequest, RangeRequest};

const CONNECTIONS: usize = 50;

fn megabyte(key: String) -> PutRequest {
    static VALUE: [u8; 1_000_000] = [b'v'; 1_000_000];
    PutRequest {
        key: key.into(),
        value: VALUE[..].into(),
        ..Default::default()
    }
}

pub async fn reads(cluster: &Cluster) {
    let mut kv = KvClient::new(cluster.servers.connect(cluster.servers.leader().await));
    for n in 0..50 {
        kv.put(megabyte(format!("large/{n}"))).await.unwrap();
    }
    let read = async |mut kv: KvClient<Channel>, _| {
        let range = RangeRequest {
            key: "large/".into(),
            range_end: "large0".into(),
            ..Default::default()
        };
        assert_eq!(kv.range(range).await?.into_inner().kvs.len(), 50);
        Ok(())
    };
    let work = at_once(cluster, 50, read);
    cluster.measure("50 reads of 50 MB", work).await;
}

pub async fn puts(cluster: &Cluster) {
    let put =
        async |mut kv: KvClient<Channel>, n| kv.put(megabyte(format!("large/{n}"))).await.map(drop);
    let work = at_once(cluster, 1_000, put);
    cluster.measure("1,000 puts of 1 MB", work).await;
}

/// Makes `count` calls to the leader, once each, and counts their outcomes.
async fn at_once(
    cluster: &Cluster,
    count: usize,
    call: impl AsyncFn(KvClient<Channel>, usize) -> Result<(), Status>,
) -> String {
    let leader = cluster.servers.leader().await;
    let connect =
        |_| KvClient::new(cluster.servers.connect(leader)).max_decoding_message_size(usize::MAX);
    let clients: Vec<_> = (0..CONNECTIONS).map(connect).collect();
    let started = Instant::now();
    let calls = (0..count).map(|n| call(clients[n % CONNECTIONS].clone(), n));
    let mut outcomes = BTreeMap::<String, usize>::new();
    for outcome in join_all(calls).await {
        let name = outcome.map_or_else(|status| status.message().into(), |()| "done".into());
        *outcomes.entry(name).or_default() += 1;
    }
    format!("{outcomes:?} in {:.1?}", started.elapsed())
}
