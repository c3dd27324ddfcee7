//! Replicas that change while a router reads them.

use std::time::Duration;

use shardwright::Client;
use shardwright::client::{GroupOptions, LoadOptions, ReplicaState, Subject};
use shardwright::member::TestCluster;

use crate::support::{ClusterExt, Fleet, create, load, settle, until};

const SLOW: Duration = Duration::from_millis(150);
const BOOKS: &str = "shop/books";

async fn serving(nodes: usize) -> (TestCluster, Client, Fleet) {
    let (cluster, client) = TestCluster::quick(3).await;
    let fleet = Fleet::start(&client, nodes, SLOW).await;
    client.create_database("shop").await.unwrap();
    create(&client, BOOKS, 4).await;
    load(&client, BOOKS, LoadOptions::new()).await;
    (cluster, client, fleet)
}

async fn count(client: &Client, state: ReplicaState) -> usize {
    let replicas = client.replicas(BOOKS).await.unwrap();
    replicas
        .iter()
        .filter(|replica| replica.state == state)
        .count()
}

/// Makes a change, and kills the leader once workers have begun on it and before they can finish.
async fn kill_leader_during(cluster: &mut TestCluster, fleet: &Fleet, change: impl Future) {
    let held = fleet.block_calls().await;
    change.await;
    until("a worker has begun on the change", async || {
        fleet.calls_blocked() > 0
    })
    .await;
    cluster.replace_leader().await;
    let client = cluster.remote();
    let progress = client.wait_with(Some(BOOKS), Duration::ZERO, |_| {}).await;
    assert!(
        !progress.unwrap().settled,
        "the next leader found the change done"
    );
    drop(held);
}

/// Goes from 1 to 3 to 2 replicas, with the leader killed while each change is under way.
async fn grow_and_shrink(level: &str, set: impl AsyncFn(&Client, u32)) {
    let (mut cluster, client, fleet) = serving(4).await;
    let reader = fleet.read(BOOKS).await;
    for replicas in [3, 2] {
        kill_leader_during(&mut cluster, &fleet, set(&client, replicas)).await;
        settle(&client).await;
        assert_eq!(
            count(&client, ReplicaState::Serving).await,
            replicas as usize
        );
        let routes = client.routes(BOOKS).await.unwrap();
        for route in &routes.channels {
            assert_eq!(route.readers.len(), replicas as usize, "{routes:?}");
        }
    }
    let collection = client.collection(BOOKS).await.unwrap();
    assert_eq!(collection.replicas_from.to_string(), level);
    reader.finish().await;
}

#[tokio::test]
async fn loading_again_changes_replicas_with_no_gap_in_reads() {
    grow_and_shrink("collection", async |client, n| {
        client
            .load_collection(BOOKS, LoadOptions::new().replicas(n))
            .await
            .unwrap();
    })
    .await;
}

#[tokio::test]
async fn altering_the_collection_changes_replicas_with_no_gap_in_reads() {
    grow_and_shrink("collection", async |client, n| {
        client
            .alter_collection(BOOKS, LoadOptions::new().replicas(n))
            .await
            .unwrap();
    })
    .await;
}

#[tokio::test]
async fn altering_the_database_changes_replicas_with_no_gap_in_reads() {
    grow_and_shrink("database", async |client, n| {
        client
            .alter_database("shop", LoadOptions::new().replicas(n))
            .await
            .unwrap();
    })
    .await;
}

#[tokio::test]
async fn the_clusters_setting_changes_replicas_with_no_gap_in_reads() {
    grow_and_shrink("cluster", async |client, n| {
        client
            .set_config(&[("replicas", &n.to_string())])
            .await
            .unwrap();
    })
    .await;
}

#[tokio::test]
async fn all_replicas_move_to_other_groups_with_no_gap_in_reads() {
    let (mut cluster, client, fleet) = serving(4).await;
    for (group, node) in [("east", "w3"), ("west", "w4")] {
        client
            .label_node(node, &[("zone", group)], &[])
            .await
            .unwrap();
        client
            .set_group(group, GroupOptions::new(1, 1).label("zone", group))
            .await
            .unwrap();
    }
    load(&client, BOOKS, LoadOptions::new().replicas(2)).await;

    let reader = fleet.read(BOOKS).await;
    let groups = LoadOptions::new().groups(["east", "west"]);
    let alter = async { client.alter_collection(BOOKS, groups).await.unwrap() };
    kill_leader_during(&mut cluster, &fleet, alter).await;
    settle(&client).await;
    reader.finish().await;

    let replicas = client.replicas(BOOKS).await.unwrap();
    let mut places: Vec<_> = replicas
        .iter()
        .map(|replica| format!("{} {:?} {:?}", replica.group, replica.rw, replica.ro))
        .collect();
    places.sort();
    assert_eq!(places, [r#"east ["w3"] []"#, r#"west ["w4"] []"#]);
}

#[tokio::test]
async fn a_rolling_restart_of_every_worker_leaves_no_gap_in_reads() {
    let (mut cluster, client, mut fleet) = serving(3).await;
    let reader = fleet.read(BOOKS).await;
    for node in ["w1", "w2", "w3"] {
        if node == "w2" {
            tokio::join!(fleet.stop(node), cluster.replace_leader());
        } else {
            fleet.stop(node).await;
        }
        fleet.add(node);
        fleet.all_up().await;
    }
    settle(&client).await;
    reader.finish().await;
    assert_eq!(
        client.replicas(BOOKS).await.unwrap()[0].rw,
        ["w1", "w2", "w3"]
    );
}

#[tokio::test]
async fn five_replicas_on_three_nodes_serve_three_and_complete_when_two_nodes_join() {
    let (_cluster, client, mut fleet) = serving(3).await;
    let reader = fleet.read(BOOKS).await;
    let changed = client
        .load_collection(BOOKS, LoadOptions::new().replicas(5))
        .await
        .unwrap();
    assert_eq!(changed.warnings.len(), 1, "{changed:?}");
    until("three serve", async || {
        count(&client, ReplicaState::Serving).await == 3
    })
    .await;
    assert_eq!(count(&client, ReplicaState::Waiting).await, 2);

    let findings = client.explain(Subject::Collection(BOOKS)).await.unwrap();
    let blocked = client
        .wait(Some(BOOKS), Duration::from_millis(500))
        .await
        .unwrap_err();
    let replicas = client.replicas(BOOKS).await.unwrap();
    for waiting in replicas
        .iter()
        .filter(|replica| replica.state == ReplicaState::Waiting)
    {
        let name = format!("replica {}", waiting.id);
        let named = findings.iter().any(|f| f.message.contains(&name));
        assert!(named, "{findings:?}");
    }
    assert!(blocked.message().contains("replica"), "{blocked}");

    fleet.add("w4");
    fleet.add("w5");
    settle(&client).await;
    assert_eq!(count(&client, ReplicaState::Serving).await, 5);
    reader.finish().await;
}
