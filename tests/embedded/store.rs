//! The `Store` handle, on embedded members and over gRPC.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use shardwright::ErrorKind;
use shardwright::client::Store;
use shardwright::client::kv::*;
use shardwright::member::TestCluster;
use tokio::time::timeout;

use crate::support::{ClusterExt, assert_fails, within};

async fn take(watcher: &mut Watcher, count: usize) -> Vec<Event> {
    let mut events = Vec::new();
    while events.len() < count {
        events.extend(within(watcher.next()).await.unwrap());
    }
    events
}

async fn exercise(store: Store, prefix: &str) {
    let key = |name: &str| format!("{prefix}/{name}");
    let mut watcher = store
        .watch(Watch::prefix(prefix).with_previous())
        .await
        .unwrap();
    let first = store.put(key("a"), "1").await.unwrap();
    let written = store
        .put_with(Put::new(key("a"), "2").with_previous())
        .await
        .unwrap();
    assert_eq!(
        (written.revision, &written.previous.unwrap().value[..]),
        (first + 1, &b"1"[..])
    );
    let at_first = || Get::new(key("a")).at(first);
    assert_eq!(store.range(at_first()).await.unwrap().entries[0].value, "1");

    let limits = BTreeMap::from([("rows".to_owned(), 7)]);
    store.put_json(key("b"), &limits).await.unwrap();
    assert_eq!(store.get_json(key("b")).await, Ok(Some(limits)));
    assert_fails(store.get_json::<bool>(key("b")), ErrorKind::Invalid).await;

    let newest = Get::prefix(prefix)
        .sort(SortBy::ModRevision, Order::Descending)
        .limit(1)
        .stale();
    let page = store.range(newest).await.unwrap();
    assert_eq!(
        (page.count, page.more, &page.entries[0].key[..]),
        (2, true, key("b").as_bytes())
    );

    let create = Txn::new()
        .when(Condition::absent(key("a")))
        .then(Put::new(key("a"), "3"))
        .otherwise(Get::new(key("a")));
    let result = store.txn(create).await.unwrap();
    assert!(matches!(&result.results[..], [OpResult::Get(page)] if page.entries[0].value == "2"));
    let fenced = Txn::new()
        .as_owner("books", 0, shardwright::Token(1))
        .then(Get::new(key("a")));
    assert_fails(store.txn(fenced), ErrorKind::StaleToken).await;

    let lease = store.grant(Duration::from_secs(600)).await.unwrap().id();
    store
        .put_with(Put::new(key("b"), "leased").lease(lease))
        .await
        .unwrap();
    assert_eq!(
        store.renew(lease).await.unwrap().ttl(),
        Duration::from_secs(600)
    );
    assert_eq!(
        store.lease_status(lease).await.unwrap().unwrap().keys,
        [key("b")]
    );
    store.revoke(lease).await.unwrap();
    assert_fails(store.renew(lease), ErrorKind::NotFound).await;
    assert_eq!(store.delete(KeyRange::prefix(prefix)).await, Ok(1));

    let events = take(&mut watcher, 6).await;
    let shapes: Vec<_> = events
        .iter()
        .map(|event| (event.is_delete(), event.previous.is_some()))
        .collect();
    assert_eq!(
        shapes,
        [
            (false, false),
            (false, true),
            (false, false),
            (false, true),
            (true, true),
            (true, true)
        ]
    );
    assert_eq!(watcher.revision(), first + 5);

    store.compact(first + 5).await.unwrap();
    assert_fails(store.range(at_first()), ErrorKind::Compacted).await;
    let mut late = store
        .watch(Watch::prefix(prefix).starting_at(first))
        .await
        .unwrap();
    assert_fails(late.next(), ErrorKind::Compacted).await;
}

#[tokio::test]
async fn every_call_works_on_a_follower_and_over_grpc() {
    let cluster = TestCluster::start(3).await.unwrap();
    exercise(cluster.local_store(cluster.follower().await), "local").await;
    exercise(cluster.remote().store(), "remote").await;
}

#[tokio::test]
async fn a_range_too_large_for_the_runtime_or_for_one_grpc_message_is_still_answered() {
    let cluster = TestCluster::start(1).await.unwrap();
    let store = cluster.remote().store();
    for batch in 0..24 {
        let puts = (0..128).map(|n| Put::new(format!("{batch}/{n}"), [0; 2048]));
        store.txn(puts.fold(Txn::new(), Txn::then)).await.unwrap();
    }
    assert_eq!(
        store.range(Get::prefix("")).await.unwrap().entries.len(),
        24 * 128
    );
    let mut watcher = store
        .watch(Watch::prefix("").with_previous())
        .await
        .unwrap();
    store.delete(KeyRange::all()).await.unwrap();
    assert_eq!(
        watcher.next().await.unwrap().len(),
        24 * 128,
        "one revision comes whole"
    );
}

/// An increment that was applied twice would show in the count.
#[tokio::test]
async fn increments_through_partitions_are_applied_once_and_watched_in_order() {
    const EACH: u64 = 40;
    let cluster = TestCluster::start(3).await.unwrap();
    let stores: Vec<_> = (0..3).map(|at| cluster.local_store(at)).collect();
    let mut watcher = stores[0].watch(Watch::new("n")).await.unwrap();
    let mut pacer = cluster
        .remote()
        .store()
        .watch(Watch::new("n"))
        .await
        .unwrap();

    let writers = join_all(stores.iter().map(|store| async move {
        for _ in 0..EACH {
            store
                .update_json("n", |n: Option<u64>| n.unwrap_or(0) + 1)
                .await
                .unwrap();
        }
    }));
    let faults = async {
        for _ in 0..2 {
            take(&mut pacer, 5).await;
            let leader = cluster.leader().await;
            cluster.partition(&[leader]);
            let mut changes = cluster.member((leader + 1) % 3).leadership();
            while changes
                .next()
                .await
                .unwrap()
                .leader
                .is_none_or(|id| id == cluster.member(leader).id())
            {}
            cluster.heal();
        }
    };
    tokio::join!(writers, faults);

    assert_eq!(stores[1].get_json("n").await, Ok(Some(3 * EACH)));
    let values: Vec<u64> = take(&mut watcher, 3 * EACH as usize)
        .await
        .iter()
        .map(|e| e.entry.json().unwrap())
        .collect();
    assert_eq!(values, Vec::from_iter(1..=3 * EACH));
}

#[tokio::test]
async fn a_partitioned_lease_holder_learns_of_the_loss_before_its_keys_are_deleted() {
    let cluster = TestCluster::start(3).await.unwrap();
    let follower = cluster.follower().await;
    let holder = cluster.local_store(follower);
    let other = cluster.local_store((follower + 1) % 3);
    let lease = holder.grant(Duration::from_secs(3)).await.unwrap();
    holder
        .put_with(Put::new("k", "v").lease(lease.id()))
        .await
        .unwrap();
    let mut watcher = other.watch(Watch::new("k")).await.unwrap();

    let mut kept = std::pin::pin!(holder.keep_alive(lease));
    assert!(
        timeout(lease.ttl() + Duration::from_millis(500), &mut kept)
            .await
            .is_err()
    );
    assert!(other.get("k").await.unwrap().is_some());
    cluster.partition(&[follower]);
    tokio::select! {
        biased;
        lost = kept => assert_eq!(lost.kind(), ErrorKind::Unavailable),
        _ = watcher.next() => panic!("the key went while its holder still counted on it"),
    }
    assert!(take(&mut watcher, 1).await[0].is_delete());
    assert!(
        holder.range(Get::new("k").stale()).await.is_ok(),
        "a stale read needs no quorum"
    );
}

#[tokio::test]
async fn entries_history_and_leases_survive_a_restart() {
    let cluster = TestCluster::start_with(1, |options| options.snapshot_entries(5));
    let mut cluster = cluster.await.unwrap();
    let store = cluster.local_store(0);
    let lease = store.grant(Duration::from_secs(600)).await.unwrap().id();
    for n in 0..20 {
        let put = Put::new("k", n.to_string()).lease(lease);
        store.put_with(put).await.unwrap();
    }

    cluster.restart(0).await.unwrap();
    let store = cluster.local_store(0);
    let page = store.range(Get::new("k").at(2)).await.unwrap();
    assert_eq!(page.entries[0].value, "0");
    store.revoke(lease).await.unwrap();
    let mut watcher = store.watch(Watch::new("k").starting_at(1)).await.unwrap();
    assert_eq!(take(&mut watcher, 21).await.len(), 21);
    cluster.shutdown().await;
}
