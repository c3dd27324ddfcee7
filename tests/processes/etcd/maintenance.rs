//! The Maintenance service and streamed ranges.

use futures::TryStreamExt;
use serde_json::json;
use shardwright::client::kv::{Put, Txn};
use tonic::Code;

use super::json::Gateway;
use super::proto::channel;
use super::proto::pb::kv_client::KvClient;
use super::proto::pb::maintenance_client::MaintenanceClient;
use super::proto::pb::*;
use crate::harness::*;

#[tokio::test]
async fn a_nearly_full_store_raises_an_alarm_that_ends_with_its_cause() {
    let cluster = Cluster::start(1);
    let gateway = Gateway::at(cluster.address("m1"));
    let empty = gateway.call("maintenance/status", json!({})).await;
    assert!(
        empty["dbSize"].is_string() && empty["dbSizeInUse"].is_string(),
        "{empty}"
    );
    let alarms = async || gateway.call("maintenance/alarm", json!({})).await["alarms"].take();

    cluster.run("config set kv-quota 2000");
    cluster.run(["kv", "put", "k", &"v".repeat(1700)]);
    assert_eq!(alarms().await[0]["alarm"], "NOSPACE");
    assert_eq!(gateway.get("/health").await.1["reason"], "ALARM NOSPACE");
    assert_eq!(gateway.get("/health?exclude=NOSPACE").await.0, 200);
    let disarm = json!({"action": "DEACTIVATE", "alarm": "NOSPACE"});
    let (_, refusal) = gateway.post("maintenance/alarm", &disarm).await;
    assert!(refusal["message"].as_str().unwrap().contains("kv-quota"));

    cluster.run("kv del k");
    assert!(alarms().await.is_null());
    gateway.call("maintenance/alarm", disarm).await;
}

#[tokio::test]
async fn defragmenting_returns_once_compacted_history_is_freed() {
    let cluster = Cluster::start(1);
    let store = cluster.client().store();
    let mut maintenance = MaintenanceClient::new(channel(&cluster.address("m1")));
    for _ in 0..100 {
        let puts = (0..128).map(|key| Put::new([1, key], [0; 500]));
        store.txn(puts.fold(Txn::new(), Txn::then)).await.unwrap();
    }
    let mut size = async |defragment| {
        if defragment {
            maintenance.defragment(DefragmentRequest {}).await.unwrap();
        }
        maintenance
            .status(StatusRequest {})
            .await
            .unwrap()
            .get_ref()
            .db_size
    };
    assert!(size(false).await > 8 << 20);
    store.compact(101).await.unwrap();
    assert!(size(true).await < 2 << 20);
}

#[tokio::test]
async fn members_give_one_hash_for_a_revision_and_only_the_leader_moves_leadership() {
    let cluster = Cluster::start(3);
    let client = |id: &str| MaintenanceClient::new(channel(&cluster.address(id)));
    let hash = async |id, revision| {
        let hashed = client(id).hash_kv(HashKvRequest { revision }).await;
        hashed.unwrap().into_inner().hash
    };
    cluster.run("kv put k one");
    let first = hash("m1", 0).await;
    cluster.run("kv put k two");
    for id in MEMBERS {
        assert_eq!(hash(id, 2).await, first);
        assert_ne!(hash(id, 3).await, first);
    }

    let (leader, follower) = (cluster.leader(), cluster.followers().remove(0));
    let status = client(&follower).status(StatusRequest {}).await.unwrap();
    let target_id = status.get_ref().header.unwrap().member_id;
    let refused = client(&follower)
        .move_leader(MoveLeaderRequest { target_id })
        .await;
    assert_eq!(refused.unwrap_err().code(), Code::FailedPrecondition);
    client(&leader)
        .move_leader(MoveLeaderRequest { target_id })
        .await
        .unwrap();
    assert_eq!(cluster.leader(), follower);
}

#[tokio::test]
async fn a_streamed_range_comes_in_parts_that_hold_one_revision() {
    let cluster = Cluster::start(1);
    let store = cluster.client().store();
    let puts = (0..100).map(|key| Put::new([1, key], [key; 10_000]));
    store.txn(puts.fold(Txn::new(), Txn::then)).await.unwrap();
    store.delete(&[1, 50][..]).await.unwrap();
    let mut kv = KvClient::new(channel(&cluster.address("m1")));
    for (revision, limit) in [(0, 0), (2, 0), (2, 70)] {
        let request = RangeRequest {
            key: vec![1].into(),
            range_end: vec![2].into(),
            revision,
            limit,
            ..Default::default()
        };
        let whole = kv.range(request.clone()).await.unwrap().into_inner();
        let parts = kv.range_stream(request).await.unwrap().into_inner();
        store.put([1, 99], "later").await.unwrap();
        let parts = parts.map_ok(|part| part.range_response.unwrap());
        let parts: Vec<_> = parts.try_collect().await.unwrap();
        assert!(parts.len() >= 3);
        let merged = RangeResponse {
            kvs: parts.iter().flat_map(|part| part.kvs.clone()).collect(),
            ..parts.last().unwrap().clone()
        };
        assert!(merged == whole, "revision {revision}, limit {limit}");
    }
}
