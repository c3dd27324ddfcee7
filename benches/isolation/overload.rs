//! More bytes at once than a member should hold, through the etcd API.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::future::join_all;
use tonic::Status;
use tonic::transport::Channel;

use crate::bystanders::Bystanders;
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

pub async fn reads(bench: &Bystanders) {
    let mut kv = KvClient::new(bench.servers.connect(bench.servers.leader().await));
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
    let work = at_once(bench, 50, read);
    bench.measure("50 reads of 50 MB", work).await;
}

pub async fn puts(bench: &Bystanders) {
    let put =
        async |mut kv: KvClient<Channel>, n| kv.put(megabyte(format!("large/{n}"))).await.map(drop);
    let work = at_once(bench, 1_000, put);
    bench.measure("1,000 puts of 1 MB", work).await;
}

/// Makes `count` calls to the leader, once each, and counts their outcomes.
async fn at_once(
    bench: &Bystanders,
    count: usize,
    call: impl AsyncFn(KvClient<Channel>, usize) -> Result<(), Status>,
) -> String {
    let leader = bench.servers.leader().await;
    let connect =
        |_| KvClient::new(bench.servers.connect(leader)).max_decoding_message_size(usize::MAX);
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
