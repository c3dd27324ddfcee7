//! The router, and the streams that it is built on.

use std::collections::BTreeSet;
use std::time::Duration;

use shardwright::client::{LoadOptions, NewSegment, Picked, Router, Routes, channel_of};
use shardwright::member::TestCluster;
use shardwright::{Client, ErrorKind};

use crate::support::{ClusterExt, Fleet, assert_fails, create, load, settle, until, within};

fn owners(routes: &Routes) -> Vec<Option<&str>> {
    routes
        .channels
        .iter()
        .map(|route| route.owner.as_ref().map(|owner| &*owner.node))
        .collect()
}

async fn caught_up(router: &Router, client: &Client) {
    let wanted = client.routes("books").await.unwrap().channels;
    until("the router has caught up", async || {
        !router.is_stale() && router.routes().channels == wanted
    })
    .await;
}

#[test]
fn the_hash_of_a_key_is_xxh64_with_seed_zero() {
    assert_eq!(
        channel_of(b"", 16_384),
        0xef46_db37_51d8_e999_u64 as u32 % 16_384
    );
    assert_eq!(
        u64::from(channel_of(b"abc", 1_000)),
        0x44bc_2cf5_ad77_0999_u64 % 1_000
    );
}

#[tokio::test]
async fn a_router_picks_every_replica_and_sees_a_compaction_all_at_once() {
    let (_cluster, client) = TestCluster::quick(1).await;
    let _fleet = Fleet::start(&client, 2, Duration::from_millis(50)).await;
    create(&client, "books", 2).await;
    let router = client.router("books").await.unwrap();
    assert!(router.pick(0).is_none() && router.pick(2).is_none());

    load(&client, "books", LoadOptions::new().replicas(2)).await;
    router.refresh().await.unwrap();
    let picked: BTreeSet<_> = (0..200)
        .map(|_| router.pick(0).unwrap().address.clone())
        .collect();
    assert_eq!(
        picked,
        ["w1.invalid:1".into(), "w2.invalid:1".into()].into()
    );
    assert!(router.owner(router.channel_of("some key")).is_some());

    let mut tables = client.watch_routes("books");
    tables.next().await.unwrap().unwrap();
    let merged = vec![NewSegment::new("merged", 0, 200)];
    client
        .edit_segments("books", merged, vec!["s0".into(), "s2".into()])
        .await
        .unwrap();
    loop {
        let routes = within(tables.next()).await.unwrap().unwrap();
        let ids = |replica: usize| -> Vec<_> {
            routes.channels[0].readers[replica]
                .segments
                .iter()
                .map(|s| &*s.id)
                .collect()
        };
        assert!(
            [0, 1]
                .map(ids)
                .iter()
                .all(|ids| *ids == ["s0", "s2"] || *ids == ["merged"]),
            "{routes:?}"
        );
        if ids(0) == ["merged"] && ids(1) == ["merged"] {
            break;
        }
    }
    settle(&client).await;
    caught_up(&router, &client).await;
}

#[tokio::test]
async fn a_channels_last_route_is_kept_as_stale_until_a_complete_one_or_a_release() {
    let (_cluster, client) = TestCluster::quick(1).await;
    let mut fleet = Fleet::start(&client, 1, Duration::ZERO).await;
    create(&client, "books", 1).await;
    load(&client, "books", LoadOptions::new()).await;
    let router = client.router("books").await.unwrap();
    assert!(!router.pick(0).unwrap().is_stale());

    fleet.stop("w1").await;
    until("the route is stale", async || {
        router.pick(0).unwrap().is_stale()
    })
    .await;
    assert_eq!(router.pick(0).unwrap().node, "w1");
    assert!(!router.is_stale() && router.routes().channels[0].readers.is_empty());

    fleet.add("w2");
    until("the route is replaced", async || {
        !router.pick(0).unwrap().is_stale()
    })
    .await;
    assert_eq!(router.pick(0).unwrap().node, "w2");

    client.release_collection("books").await.unwrap();
    until("the route is gone", async || router.pick(0).is_none()).await;
}

#[tokio::test]
async fn a_router_follows_a_collection_that_is_dropped_and_created_again() {
    let (_cluster, client) = TestCluster::quick(1).await;
    let _fleet = Fleet::start(&client, 1, Duration::ZERO).await;
    assert_fails(client.router("books"), ErrorKind::NotFound).await;
    create(&client, "books", 1).await;
    let router = client.router("books").await.unwrap();
    until("there is an owner", async || router.owner(0).is_some()).await;

    client.drop_collection("books").await.unwrap();
    router.refresh().await.unwrap();
    assert!(router.owner(0).is_none() && !router.is_stale());
    create(&client, "books", 3).await;
    until("the new channels have owners", async || {
        router.owner(2).is_some()
    })
    .await;
    assert_eq!(router.channels(), 3);
}

#[tokio::test]
async fn without_a_cluster_a_router_keeps_its_table_and_says_that_it_is_stale() {
    let (mut cluster, client) = TestCluster::quick(1).await;
    let _fleet = Fleet::start(&client, 1, Duration::ZERO).await;
    create(&client, "books", 2).await;
    load(&client, "books", LoadOptions::new()).await;
    let router = client.router("books").await.unwrap();
    let before = router.routes().channels;

    cluster.stop(0).await;
    until("the router is stale", async || router.is_stale()).await;
    assert_eq!(router.routes().channels, before);
    assert!(router.pick(1).unwrap().is_stale());

    cluster.restart(0).await.unwrap();
    until("the router is back", async || !router.is_stale()).await;
}

#[tokio::test]
async fn a_stream_on_a_member_that_is_cut_off_fails_and_resumes_elsewhere() {
    let (cluster, client) = TestCluster::quick(3).await;
    let _fleet = Fleet::start(&client, 2, Duration::ZERO).await;
    create(&client, "books", 8).await;
    settle(&client).await;

    let cut = cluster.follower().await;
    let through_cut = cluster.remote_via(cut);
    let router = through_cut.router("books").await.unwrap();
    let mut events = through_cut.follow_events();
    let mut last = events.next().await.unwrap().unwrap().id;
    let pinned = cluster.remote_only(cut).router("books").await.unwrap();
    let before = pinned.routes();
    let on_w1 = owners(&before).into_iter().filter(|&o| o == Some("w1"));
    assert_eq!(on_w1.count(), 4);

    cluster.partition(&[cut]);
    client.drain_node("w1").await.unwrap();
    settle(&client).await;
    caught_up(&router, &client).await;
    assert_eq!(owners(&router.routes()), [Some("w2"); 8]);
    until("the pinned router is stale", async || pinned.is_stale()).await;
    assert_eq!(owners(&pinned.routes()), owners(&before));

    let newest = client.events().await.unwrap().pop().unwrap().id;
    while last < newest {
        last += 1;
        let event = within(events.next()).await.unwrap().unwrap();
        assert_eq!(event.id, last);
    }

    cluster.heal();
    caught_up(&pinned, &client).await;
}

#[tokio::test]
async fn routes_follow_zones_and_a_read_leaves_its_own_zone_only_when_that_fails() {
    let (_cluster, client) = TestCluster::quick(1).await;
    let _fleet = Fleet::start(&client, 2, Duration::ZERO).await;
    create(&client, "books", 1).await;
    load(&client, "books", LoadOptions::new().replicas(2)).await;
    let router = client.router("books").await.unwrap().prefer_zone("a");
    assert_eq!(router.pick(0).unwrap().zone, None);

    client
        .label_node("w1", &[("zone", "a")], &[])
        .await
        .unwrap();
    client
        .label_node("w2", &[("zone", "b")], &[])
        .await
        .unwrap();
    client.set_config(&[("spread-by", "zone")]).await.unwrap();
    let in_zone_a = async |node| {
        until("the router has the zones", async || {
            let first = router.pick(0).unwrap();
            first.node == node && first.zone.as_deref() == Some("a")
        })
        .await
    };
    in_zone_a("w1").await;
    let read = async |failing| {
        let ask = |route: Picked| async move {
            match route.node == failing {
                true => Err(Box::<dyn std::error::Error>::from("refused")),
                false => Ok(route.node.clone()),
            }
        };
        router.read(0, ask).await.unwrap()
    };
    assert_eq!(read("w2").await, "w1");
    assert_eq!(read("w1").await, "w2");
    in_zone_a("w1").await;

    client
        .label_node("w1", &[("zone", "c")], &[])
        .await
        .unwrap();
    client
        .label_node("w2", &[("zone", "a")], &[])
        .await
        .unwrap();
    in_zone_a("w2").await;
}
