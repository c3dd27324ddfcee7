//! Watch streams under faults and pressure, and the `kv` commands.

use std::time::Duration;

use serde_json::{Value, json};
use shardwright::client::Client;
use shardwright::client::kv::Watch;
use tonic::Code;
use tonic::transport::Endpoint;

use super::proto::channel;
use super::proto::pb::kv_client::KvClient;
use super::proto::pb::*;
use super::streams::{WatchStream, cancel, every_key};
use crate::harness::*;

fn put(key: &str, bytes: usize) -> PutRequest {
    PutRequest {
        key: key.to_owned().into(),
        value: vec![b'v'; bytes].into(),
        ..Default::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_moves_after_a_leader_kill_sees_every_event_once_and_in_order() {
    const WRITES: usize = 600;
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    let only_the_leader = format!("--endpoints {}", cluster.address(&leader));
    cluster.background(
        "watch",
        format!("kv watch n/ --prefix --revision 1 --json {only_the_leader}"),
    );
    let received = || cluster.output("watch").lines().count();

    let store = cluster.client().store();
    store.put("n/first", "").await.unwrap();
    until("the watch to begin", || received() == 1);
    let writers = (0..4).map(|writer| {
        let store = store.clone();
        tokio::spawn(async move {
            for n in 0..WRITES / 4 {
                store.put(format!("n/{writer}/{n}"), "").await.unwrap();
            }
        })
    });
    let writers: Vec<_> = writers.collect();
    while store.get("n/0/20").await.unwrap().is_none() {}
    cluster.kill(&leader);
    for writer in writers {
        writer.await.unwrap();
    }
    store.put("n/last", "").await.unwrap();

    until("the last event", || {
        cluster.output("watch").contains("n/last")
    });
    let revision = |line| {
        serde_json::from_str::<Value>(line).unwrap()["mod_revision"]
            .as_u64()
            .unwrap()
    };
    let output = cluster.output("watch");
    let revisions: Vec<_> = output.lines().map(revision).collect();
    // One revision for each write also shows that no retried write was applied twice.
    assert_eq!(revisions, Vec::from_iter(2..WRITES as u64 + 4));
}

#[tokio::test]
async fn a_short_lease_is_kept_alive_when_the_member_that_renews_it_freezes() {
    let cluster = Cluster::start(3);
    let follower = cluster.followers().remove(0);
    let client = Client::new([cluster.address(&follower)]).unwrap();
    let store = client.store().with_timeout(TIMEOUT);
    store.put("k", "v").await.unwrap();
    let lease = store.grant(Duration::from_secs(3)).await.unwrap();
    cluster.freeze(&follower);
    let kept = tokio::time::timeout(Duration::from_secs(4), store.keep_alive(lease)).await;
    assert!(kept.is_err(), "{kept:?}");
    assert!(store.lease_status(lease.id()).await.unwrap().is_some());
}

#[tokio::test]
async fn no_progress_is_reported_for_a_watch_that_starts_in_the_future() {
    let cluster = Cluster::start(1);
    let member = channel(&cluster.address("m1"));
    let notified = |start_revision| WatchCreateRequest {
        key: "quiet".into(),
        progress_notify: true,
        start_revision,
        ..Default::default()
    };
    let mut stream = WatchStream::open(member.clone(), notified(2)).await;
    let begun = stream.create(notified(0)).await.watch_id;
    stream.request_progress().await;
    assert_eq!(stream.next().await.unwrap().watch_id, begun);
    stream.send(cancel(begun)).await;
    assert!(stream.next().await.unwrap().canceled);

    KvClient::new(member).put(put("k", 1)).await.unwrap();
    assert_eq!(stream.progress().await.header.unwrap().revision, 2);
}

#[tokio::test]
async fn a_stalled_watch_holds_nothing_up_and_is_told_what_it_missed() {
    const WRITES: i64 = 160;
    let cluster = Cluster::start(1);
    let address = cluster.address("m1");
    let mut stalled = WatchStream::open(channel(&address), every_key()).await;
    let mut quiet = WatchStream::open(
        channel(&address),
        WatchCreateRequest {
            key: "q".into(),
            ..Default::default()
        },
    )
    .await;
    cluster.run("config set kv-history 10");
    let mut kv = KvClient::new(channel(&address));
    for _ in 0..WRITES {
        kv.put(put("k", 128 << 10)).await.unwrap();
    }

    while !stalled.next().await.unwrap().canceled {}
    let received = &stalled.received[&0];
    let revisions: Vec<_> = received
        .events
        .iter()
        .map(|event| event.kv.as_ref().unwrap().mod_revision)
        .collect();
    assert_eq!(revisions, Vec::from_iter((2..).take(revisions.len())));
    assert!(received.compacted.unwrap() > revisions.len() as i64 + 2);

    kv.put(put("q", 1)).await.unwrap();
    assert_eq!(
        quiet.next().await.unwrap().events.len(),
        1,
        "a watch with no events never falls behind"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_that_is_not_read_gives_up_its_stream_and_later_misses_nothing() {
    const WRITES: i64 = 24;
    let cluster = Cluster::start(1);
    let store = cluster.client().store();
    let mut unread = store.watch(Watch::new("k")).await.unwrap();
    let open = |count| {
        let page = tokio::task::block_in_place(|| cluster.http("m1").page("/metrics"));
        page.contains(&format!("kv_watches {count}\n"))
    };
    assert!(open(1));
    for _ in 0..WRITES {
        store.put("k", vec![0; 512 << 10]).await.unwrap();
    }
    until("the stream to be closed", || open(0));
    let mut revisions = Vec::new();
    while unread.revision() <= WRITES {
        let events = unread.next().await.unwrap();
        revisions.extend(events.iter().map(|event| event.revision()));
    }
    assert_eq!(revisions, Vec::from_iter(2..WRITES + 2));
}

#[tokio::test]
async fn fifty_unread_watches_leave_their_connection_working_and_miss_nothing() {
    const WRITES: usize = 400;
    let cluster = Cluster::start(1);
    let member = Endpoint::from_shared(format!("http://{}", cluster.address("m1")))
        .unwrap()
        .initial_stream_window_size(64 << 10)
        .initial_connection_window_size(4 << 20)
        .connect_lazy();
    let mut streams = Vec::new();
    for _ in 0..50 {
        streams.push(WatchStream::open(member.clone(), every_key()).await);
    }
    let mut kv = KvClient::new(member);
    for _ in 0..WRITES {
        kv.put(put("k", 1)).await.unwrap();
    }
    for mut stream in streams {
        stream.progress().await;
        assert_eq!(stream.received[&0].events.len(), WRITES);
    }
}

#[tokio::test]
async fn one_put_reaches_a_thousand_watches() {
    let cluster = Cluster::start(1);
    let member = channel(&cluster.address("m1"));
    let mut stream = WatchStream::open(member.clone(), every_key()).await;
    for id in 1..1000 {
        assert_eq!(stream.create(every_key()).await.watch_id, id);
    }
    KvClient::new(member).put(put("k", 256)).await.unwrap();
    assert_eq!(stream.progress().await.header.unwrap().revision, 2);
    let notified = stream
        .received
        .values()
        .filter(|watch| watch.events.len() == 1);
    assert_eq!(notified.count(), 1000);
}

#[tokio::test]
async fn a_large_revision_comes_in_fragments_and_a_quiet_watch_is_told_of_progress() {
    let cluster = Cluster::start(1);
    let member = channel(&cluster.address("m1"));
    let mut kv = KvClient::new(member.clone());
    for key in ["a", "b", "c", "d", "e"] {
        kv.put(put(key, 1 << 20)).await.unwrap();
    }
    let request = WatchCreateRequest {
        prev_kv: true,
        fragment: true,
        progress_notify: true,
        ..every_key()
    };
    let mut stream = WatchStream::open(member, request).await;
    let all = DeleteRangeRequest {
        key: "a".into(),
        range_end: "z".into(),
        prev_kv: false,
    };
    kv.delete_range(all).await.unwrap();
    while stream.next().await.unwrap().fragment {}
    assert_eq!(stream.received[&0].events.len(), 5);

    let notice = stream.next().await.unwrap();
    let revision = notice.header.unwrap().revision;
    assert_eq!((notice.watch_id, notice.events.len(), revision), (0, 0, 7));
}

#[tokio::test]
async fn a_full_store_and_an_oversized_put_get_the_errors_of_etcd() {
    let cluster = Cluster::start(1);
    let mut kv = KvClient::new(channel(&cluster.address("m1")));
    let large = kv.put(put("k", 1600 << 10)).await.unwrap_err();
    assert_eq!(large.code(), Code::InvalidArgument);
    assert_eq!(large.message(), "etcdserver: request is too large");

    cluster.run("config set kv-quota 1500");
    kv.put(put("a", 1000)).await.unwrap();
    let full = kv.put(put("b", 1000)).await.unwrap_err();
    assert_eq!(full.code(), Code::ResourceExhausted);
    assert_eq!(full.message(), "etcdserver: mvcc: database space exceeded");
    cluster.refuses(["kv", "put", "b", &"v".repeat(1000)], "kv-quota");
    cluster.run("kv del a");
    kv.put(put("b", 1000)).await.unwrap();
}

#[test]
fn the_kv_commands_put_get_and_delete() {
    let cluster = Cluster::start(1);
    cluster.run(["kv", "put", "a/1", "one two"]);
    assert_eq!(cluster.json("kv put a/2 -2"), json!({"revision": 3}));
    assert_eq!(cluster.run("kv get a/1"), "one two\n");
    assert_eq!(cluster.run("kv get a/ --prefix"), "a/1\none two\na/2\n-2\n");
    assert_eq!(cluster.json("kv get a/2")["value"], "-2");
    assert_eq!(cluster.json("kv get a/ --prefix")[1]["key"], "a/2");
    assert_eq!(
        cluster.json("kv del a/ --prefix"),
        json!({"revision": 4, "deleted": 2})
    );
    cluster.refuses("kv get a/1", "no key");
    cluster.refuses("kv get a/ --prefix", "no key");
    assert_eq!(cluster.run("kv get a/1 --revision 3"), "one two\n");
    cluster.refuses(["kv", "put", "", "v"], "the key is empty");
}

#[test]
fn only_the_present_owner_of_a_channel_can_write_under_its_token() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 1 --wait");
    let put_as_owner = |value: &str| {
        let token = &cluster.json("routes books")["channels"][0]["owner"]["token"];
        format!("kv put k {value} --collection books --channel 0 --owner-token {token}")
    };
    let first = put_as_owner("first");
    cluster.run(&first);

    cluster.worker("w2", "");
    cluster.wait_for_nodes(2);
    cluster.run("node drain w1 --wait");
    cluster.run("wait");
    cluster.run(put_as_owner("second"));
    cluster.refuses(&first, "token");
    assert_eq!(cluster.run("kv get k"), "second\n");
}
