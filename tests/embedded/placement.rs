//! Every call of the placement API, on a follower: over gRPC, and directly.

use std::time::Duration;

use shardwright::client::{
    AssignmentFilter, CollectionOptions, Commit, GroupOptions, Level, LoadOptions, Manifest,
    NewSegment, NodeState, Selection, Subject,
};
use shardwright::member::TestCluster;
use shardwright::{Client, ErrorKind, Kind, Token};

use crate::support::{ClusterExt, Fleet, TIMEOUT, assert_fails, create, load, settle, until};

#[tokio::test]
async fn every_call_works_on_a_follower_over_grpc() {
    let (cluster, _) = TestCluster::quick(3).await;
    call_everything(cluster.remote_only(cluster.follower().await)).await;
}

#[tokio::test]
async fn every_call_works_on_a_follower_directly() {
    let (cluster, _) = TestCluster::quick(3).await;
    call_everything(cluster.local(cluster.follower().await)).await;
}

async fn call_everything(client: Client) {
    let _fleet = Fleet::start(&client, 2, Duration::ZERO).await;
    until("both nodes have a group", async || {
        client.groups().await.unwrap()[0].nodes.len() == 2
    })
    .await;
    policy(&client).await;
    create(&client, "books", 2).await;
    load(&client, "books", LoadOptions::new()).await;
    assert!(client.status().await.unwrap().settled);
    commits(&client).await;
    moves(&client).await;
    nodes(&client).await;
    client.release_collection("books").await.unwrap();
    client.drop_collection("books").await.unwrap();
    settle(&client).await;
    assert_eq!(
        client.assignments(AssignmentFilter::all()).await.unwrap(),
        []
    );
}

async fn policy(client: &Client) {
    let mut manifest = Manifest::default();
    manifest
        .settings
        .insert("balancer".into(), "row-count".into());
    manifest
        .groups
        .insert("spare".into(), GroupOptions::new(0, 0));
    manifest
        .databases
        .insert("shop".into(), LoadOptions::new().replicas(2));
    manifest
        .collections
        .insert("shop/toys".into(), CollectionOptions::new(1));
    client.apply(manifest).await.unwrap();
    assert_eq!(
        client.config().await.unwrap().settings["balancer"],
        "row-count"
    );
    let shop = client.databases().await.unwrap().pop().unwrap();
    assert_eq!(
        (&*shop.name, shop.collections, shop.replicas),
        ("shop", 1, Some(2))
    );
    assert_eq!(
        client.collection("shop/toys").await.unwrap().replicas_from,
        Level::Database
    );

    client
        .load_collection("shop/toys", LoadOptions::new())
        .await
        .unwrap();
    client
        .transfer_replicas("shop/toys", "default", "spare", 1)
        .await
        .unwrap();
    let collections = client.collections().await.unwrap();
    assert!(collections[0].groups.contains(&"spare".into()));
    client.transfer_nodes("default", "spare", 1).await.unwrap();
    settle(client).await;
    let groups = client.groups().await.unwrap();
    assert!(groups.iter().all(|group| group.nodes.len() == 1));

    client.drop_collection("shop/toys").await.unwrap();
    settle(client).await;
    client.drop_database("shop").await.unwrap();
    client
        .set_group("default", GroupOptions::new(2, 10))
        .await
        .unwrap();
    client
        .set_group("spare", GroupOptions::new(0, 0))
        .await
        .unwrap();
    settle(client).await;
    client.drop_group("spare").await.unwrap();

    client.set_checker("balance", false).await.unwrap();
    let checkers = client.checkers().await.unwrap();
    assert!(
        checkers
            .iter()
            .all(|checker| checker.enabled != (checker.name == "balance"))
    );
    client.set_checker("balance", true).await.unwrap();
    client
        .pause_balance(Some(Duration::from_secs(600)))
        .await
        .unwrap();
    let config = client.config().await.unwrap();
    assert!(config.balance_paused_until_ms.is_some());
    client.resume_balance().await.unwrap();
}

async fn commits(client: &Client) {
    let routes = client.routes("books").await.unwrap();
    let token = routes.channels[0].owner.as_ref().unwrap().token;
    let commit = |token| {
        Commit::new("books", 0, token, "offset 7")
            .add_segment("sealed", 100)
            .drop_segment("s0")
    };
    let call = client.commit(commit(Token(token.0 + 100)));
    assert_fails(call, ErrorKind::StaleToken).await;
    assert_fails(client.dry_run().commit(commit(token)), ErrorKind::Invalid).await;
    let version = client.commit(commit(token)).await.unwrap();
    let checkpoint = client.checkpoint("books", 0).await.unwrap();
    assert_eq!(
        (&checkpoint.data[..], checkpoint.version),
        (&b"offset 7"[..], version)
    );
    let segments = client.segments("books").await.unwrap();
    let ids: Vec<_> = segments.iter().map(|segment| &*segment.id).collect();
    assert_eq!(ids, ["s2", "sealed", "s1", "s3"]);
    settle(client).await;
    assert_eq!(
        client.routes("books").await.unwrap().channels[0].readers[0].checkpoint,
        "offset 7"
    );
}

async fn moves(client: &Client) {
    let owner = async || {
        let mut routes = client.routes("books").await.unwrap();
        routes.channels.remove(0).owner.unwrap().node
    };
    let from = owner().await;
    let preview = client
        .dry_run()
        .move_assignments("books", Selection::Owner(0), &from, None)
        .await
        .unwrap();
    let planned = preview
        .moves
        .iter()
        .find(|planned| (planned.kind, planned.channel) == (Kind::Owner, 0))
        .unwrap();
    settle(client).await;
    assert_eq!(owner().await, from);

    client
        .move_assignments("books", Selection::Owner(0), &from, None)
        .await
        .unwrap();
    settle(client).await;
    assert_eq!(Some(owner().await), planned.to);
    for subject in [
        Subject::Channel("books", 0),
        Subject::Segment("books", "s1"),
        Subject::Node("w1"),
    ] {
        assert_ne!(client.explain(subject).await.unwrap(), []);
    }
    let mut events = client.events().await.unwrap().into_iter();
    assert!(events.any(|event| event.collection.as_deref() == Some("books")));
    client.unpin("books").await.unwrap();
}

async fn nodes(client: &Client) {
    let w1 = async || client.nodes().await.unwrap().remove(0);
    client.cordon_node("w1").await.unwrap();
    client
        .label_node("w1", &[("rack", "7")], &["absent"])
        .await
        .unwrap();
    let node = w1().await;
    assert!(node.cordoned && !node.safe_to_stop && node.labels["rack"] == "7");
    client.uncordon_node("w1").await.unwrap();

    client.drain_node("w1").await.unwrap();
    settle(client).await;
    let node = w1().await;
    assert_eq!((node.state, node.safe_to_stop), (NodeState::Draining, true));
    let held = async |node| {
        let filter = AssignmentFilter::all().collection("books").node(node);
        client.assignments(filter).await.unwrap().len()
    };
    assert_eq!((held("w1").await, held("w2").await), (0, 8));
    client.undrain_node("w1").await.unwrap();
    client.remove_node("w1").await.unwrap();
    assert_eq!(w1().await.id, "w2");
}

#[tokio::test]
async fn bad_input_is_refused_in_one_line_and_changes_nothing() {
    let (_cluster, client) = TestCluster::quick(1).await;
    let mut twice = Manifest::default();
    twice.collections = ["c", "default/c"]
        .map(|name| (name.into(), CollectionOptions::new(1)))
        .into();
    let huge = "9\n".repeat(100_000);
    let settings = [("replicas", "2"), ("lease", &huge)];
    let dry_run = client.dry_run();
    for error in [
        assert_fails(client.create_collection("a b\n", 1), ErrorKind::Invalid).await,
        assert_fails(client.create_collection("c", u32::MAX), ErrorKind::Limit).await,
        assert_fails(client.set_config(&settings), ErrorKind::Invalid).await,
        assert_fails(client.apply(twice), ErrorKind::Invalid).await,
        assert_fails(client.drain_node("nobody"), ErrorKind::NotFound).await,
        assert_fails(dry_run.drain_node("nobody"), ErrorKind::NotFound).await,
        assert_fails(client.segments("c"), ErrorKind::NotFound).await,
        assert_fails(client.wait(Some("c"), TIMEOUT), ErrorKind::NotFound).await,
        assert_fails(async { Client::new(["localhost"]) }, ErrorKind::Invalid).await,
    ] {
        assert!(!error.message().contains('\n'), "{error}");
    }
    assert_eq!(client.collections().await.unwrap(), []);
    assert_eq!(client.config().await.unwrap().settings["replicas"], "1");
}

#[tokio::test]
async fn a_listing_larger_than_one_grpc_message_comes_whole() {
    let (_cluster, client) = TestCluster::quick(1).await;
    client.create_collection("books", 1).await.unwrap();
    let ids: Vec<_> = (0..36_000).map(|n| format!("{n:0128}")).collect();
    let segments = ids.iter().map(|id| NewSegment::new(id, 0, 1)).collect();
    client
        .edit_segments("books", segments, vec![])
        .await
        .unwrap();
    let listed = client.segments("books").await.unwrap();
    assert!(listed.iter().map(|segment| &segment.id).eq(&ids));
}
