//! What a member without a leader does with calls that require one, and with those that don't.

use std::time::{Duration, Instant};

use serde_json::json;
use tonic::Code;
use tonic::metadata::MetadataMap;

use super::json::{Gateway, base64};
use super::proto::channel;
use super::streams::{WatchStream, every_key};
use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn only_calls_that_require_a_leader_fail_without_one() {
    let cluster = Cluster::start(3);
    let (member, gateway) = (
        channel(&cluster.address("m1")),
        Gateway::at(cluster.address("m1")),
    );
    let mut required = MetadataMap::new();
    required.insert("hasleader", "true".parse().unwrap());
    let mut strict = WatchStream::open_with(member.clone(), every_key(), required).await;
    let mut patient = WatchStream::open(member.clone(), every_key()).await;

    cluster.freeze("m2");
    cluster.freeze("m3");
    let lost = Instant::now();
    let status = strict.next().await.unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::Unavailable, "etcdserver: no leader")
    );
    assert!(lost.elapsed() >= Duration::from_secs(3));

    let stale = json!({"key": base64("k"), "serializable": true});
    gateway.call("kv/range", stale.clone()).await;
    let requiring = gateway.clone().header("grpc-metadata-hasleader", "true");
    let (code, error) = requiring.post("kv/range", stale).await;
    assert_eq!(
        (code, &error["message"]),
        (503, &json!("etcdserver: no leader"))
    );
    assert_eq!(gateway.get("/health").await.1["reason"], "RAFT NO LEADER");
    assert_eq!(gateway.get("/health?serializable=true").await.0, 200);
    let mut late = WatchStream::open(member, every_key()).await;

    cluster.thaw("m2");
    cluster.thaw("m3");
    cluster.run("kv put k v");
    assert_eq!(patient.next().await.unwrap().events.len(), 1);
    assert_eq!(late.next().await.unwrap().events.len(), 1);
}
