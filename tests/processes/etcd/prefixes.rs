//! A token that is limited to a prefix, on etcd's API and through a follower.

use futures::stream;
use tonic::{Code, Request, Status};

use super::proto::channel;
use super::proto::pb::{
    self, kv_client::KvClient, lease_client::LeaseClient, watch_client::WatchClient,
};
use crate::harness::*;

fn by<T>(who: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let token = pki::token(who).parse().unwrap();
    request.metadata_mut().insert("token", token);
    request
}

#[track_caller]
fn assert_denied<T>(result: Result<T, Status>) {
    let status = result.map(drop).unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::PermissionDenied, "etcdserver: permission denied")
    );
}

fn range(key: &'static str, end: &'static str) -> pb::RangeRequest {
    pb::RangeRequest {
        key: key.into(),
        range_end: end.into(),
        ..Default::default()
    }
}

fn put(key: &'static str, lease: i64) -> pb::PutRequest {
    pb::PutRequest {
        key: key.into(),
        lease,
        ..Default::default()
    }
}

async fn keys_stay_in_the_prefix(address: &str) {
    let mut kv = KvClient::new(channel(address));
    kv.put(by("team", put("a/k", 0))).await.unwrap();
    let own = kv.range(by("team", range("a/", "a0"))).await.unwrap();
    assert_eq!(own.get_ref().count, 1);
    assert_denied(kv.put(by("team", put("b/k", 0))).await);
    for outside in [
        range("a/", "\0"),
        range("a/", "a1"),
        range("a", "a0"),
        range("b", ""),
    ] {
        assert_denied(kv.range(by("team", outside.clone())).await);
        let delete = pb::DeleteRangeRequest {
            key: outside.key.clone(),
            range_end: outside.range_end.clone(),
            prev_kv: false,
        };
        assert_denied(kv.delete_range(by("team", delete)).await);
        let request = Some(pb::request_op::Request::RequestRange(outside));
        let txn = pb::TxnRequest {
            failure: vec![pb::RequestOp { request }],
            ..Default::default()
        };
        assert_denied(kv.txn(by("team", txn)).await);
    }
    assert_denied(
        kv.compact(by("team", pb::CompactionRequest::default()))
            .await,
    );

    let watches = ["b/k", "a/k"].map(|key| {
        let create = pb::WatchCreateRequest {
            key: key.into(),
            ..Default::default()
        };
        let request_union = Some(pb::watch_request::RequestUnion::CreateRequest(create));
        pb::WatchRequest { request_union }
    });
    let mut client = WatchClient::new(channel(address));
    let mut responses = client
        .watch(by("team", stream::iter(watches)))
        .await
        .unwrap()
        .into_inner();
    let denied = responses.message().await.unwrap().unwrap();
    assert!(denied.canceled && denied.cancel_reason.ends_with("permission denied"));
    assert!(!responses.message().await.unwrap().unwrap().canceled);
}

async fn leases_stay_with_the_prefix(address: &str) {
    let (mut kv, mut leases) = (
        KvClient::new(channel(address)),
        LeaseClient::new(channel(address)),
    );
    let (own, other) = (1, 2);
    let inspect = |id| by("team", pb::LeaseTimeToLiveRequest { id, keys: true });
    let revoke = |id| by("team", pb::LeaseRevokeRequest { id });
    for (who, id) in [("admin", other), ("team", own)] {
        let grant = pb::LeaseGrantRequest { id, ttl: 600 };
        leases.lease_grant(by(who, grant)).await.unwrap();
    }
    assert!(
        leases
            .lease_time_to_live(inspect(own))
            .await
            .unwrap()
            .get_ref()
            .ttl
            > 0
    );
    assert_eq!(
        leases
            .lease_time_to_live(inspect(3))
            .await
            .unwrap()
            .get_ref()
            .ttl,
        -1
    );
    let listed = leases
        .lease_leases(by("team", pb::LeaseLeasesRequest {}))
        .await;
    assert_eq!(
        listed.unwrap().get_ref().leases,
        [pb::LeaseStatus { id: own }]
    );
    assert_denied(leases.lease_time_to_live(inspect(other)).await);
    assert_denied(leases.lease_revoke(revoke(other)).await);
    assert_denied(kv.put(by("team", put("a/k", other))).await);
    for (id, allowed) in [(own, true), (other, false)] {
        let renewal = by("team", stream::iter([pb::LeaseKeepAliveRequest { id }]));
        let renewed = async {
            leases
                .lease_keep_alive(renewal)
                .await?
                .into_inner()
                .message()
                .await
        };
        match allowed {
            true => assert_eq!(renewed.await.unwrap().unwrap().ttl, 600),
            false => assert_denied(renewed.await),
        }
    }

    kv.put(by("team", put("a/k", own))).await.unwrap();
    kv.put(by("admin", put("b/k", own))).await.unwrap();
    let attached = leases.lease_time_to_live(inspect(own)).await.unwrap();
    assert_eq!(attached.get_ref().keys, ["a/k"]);
    assert_denied(leases.lease_revoke(revoke(own)).await);
    kv.put(by("admin", put("b/k", 0))).await.unwrap();
    leases.lease_revoke(revoke(own)).await.unwrap();
}

#[test]
fn a_token_with_a_prefix_reaches_no_other_key_or_lease() {
    let [peer, admin, team] = ["peer", "admin", "team"].map(pki::token);
    let cluster = Cluster::new(3)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN", &admin);
    cluster.write(
        "tokens",
        format!("peer {peer}\nadmin {admin}\nadmin {team} prefix=a/\n"),
    );
    let cluster = cluster.started();
    let follower = cluster.address(&cluster.followers()[0]);
    block_on(async {
        keys_stay_in_the_prefix(&follower).await;
        leases_stay_with_the_prefix(&follower).await;
    });
}
