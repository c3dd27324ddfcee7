//! One collection of very many assignments on ten nodes: a death, a release and a drop.

use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shardwright::client::{Changed, LoadOptions, NewSegment};
use shardwright::testbed::Signal;
use tokio::time::sleep;

use crate::cluster::{Cluster, PATIENCE, worker};
use crate::common::fleet::Fleet;

const NAME: &str = "large";
const NODES: u32 = 10;
const CHANNELS: u32 = 16;
const REPLICAS: u32 = 2;
const SEGMENTS_A_CHANGE: u32 = 10_000;

pub async fn run(cluster: &Cluster, assignments: u32) {
    let client = &cluster.client;
    // With so few nodes, the default would make loading take most of the run.
    let settings = [("max-loads-per-node", "1000")];
    client.set_config(&settings).await.unwrap();
    let victim = worker(&cluster.servers, "n0", "query", Stdio::null());
    let fleet = Fleet::start(client, 1..NODES, |_, node| node.data(false));
    until_nodes_up(cluster, NODES + 1).await;

    client.create_collection(NAME, CHANNELS).await.unwrap();
    let segments = assignments / REPLICAS;
    for first in (0..segments).step_by(SEGMENTS_A_CHANGE as usize) {
        let numbers = first..segments.min(first + SEGMENTS_A_CHANGE);
        let added = numbers.map(|n| NewSegment::new(format!("s{n}"), n % CHANNELS, 1_000));
        let edit = client.edit_segments(NAME, added.collect(), Vec::new());
        edit.await.unwrap();
    }
    load(cluster, assignments).await;

    let death = async {
        let started = Instant::now();
        victim.signal(Signal::KILL).unwrap();
        until_nodes_up(cluster, NODES).await;
        client.wait(None, PATIENCE).await.unwrap();
        format!("served again in {:.1?}", started.elapsed())
    };
    let name = format!("The death of a node with {}", assignments / NODES);
    cluster.measure(&name, death).await;

    let release = unload(&fleet, assignments, client.release_collection(NAME));
    let name = format!("Releasing {assignments} assignments");
    cluster.measure(&name, release).await;

    load(cluster, assignments).await;
    let drop = unload(&fleet, assignments, client.drop_collection(NAME));
    let name = format!("Dropping {assignments} assignments");
    cluster.measure(&name, drop).await;
}

async fn until_nodes_up(cluster: &Cluster, count: u32) {
    until("nodes", async || {
        cluster.client.status().await.unwrap().nodes_up == count
    })
    .await;
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(200)).await;
    }
}

async fn load(cluster: &Cluster, assignments: u32) {
    let load = async {
        let (started, options) = (Instant::now(), LoadOptions::new().replicas(REPLICAS));
        cluster.client.load_collection(NAME, options).await.unwrap();
        cluster.client.wait(None, PATIENCE).await.unwrap();
        format!("served in {:.1?}", started.elapsed())
    };
    let name = format!("Loading {assignments} assignments");
    cluster.measure(&name, load).await;
}

/// Makes the change, and waits until the nodes have let go.
async fn unload(
    fleet: &Fleet,
    assignments: u32,
    change: impl Future<Output = Result<Changed, shardwright::Error>>,
) -> String {
    fleet.reset();
    let started = Instant::now();
    change.await.unwrap();
    let answered = started.elapsed();
    let released = async || fleet.counts.releases.load(Relaxed) >= assignments.into();
    until("releases", released).await;
    let all = started.elapsed();
    format!("answered in {answered:.1?}, and released by the nodes in {all:.1?}")
}
