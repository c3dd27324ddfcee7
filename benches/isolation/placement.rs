//! One collection of very many assignments on ten nodes: a death, a release and a drop.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shardwright::client::{Changed, LoadOptions, NewSegment};
use shardwright::testbed::Signal;
use tokio::time::sleep;

use crate::bystanders::{Bystanders, TIMEOUT};
use crate::common::fleet::Fleet;

const NAME: &str = "large";
const NODES: u32 = 10;
const CHANNELS: u32 = 16;
const REPLICAS: u32 = 2;
const SEGMENTS_PER_CHANGE: u32 = 10_000;

pub async fn run(bench: &Bystanders, assignments: u32) {
    let client = &bench.client;
    // With so few nodes, the default would make loading take most of the run.
    let settings = [("max-loads-per-node", "1000")];
    client.set_config(&settings).await.unwrap();
    bench.servers.start_worker("n0", ["--roles", "query"]);
    let fleet = Fleet::start(client, 1..NODES, |_, node| node.data(false));
    until_nodes_up(bench, NODES + 1).await;

    client.create_collection(NAME, CHANNELS).await.unwrap();
    let segments = assignments / REPLICAS;
    for first in (0..segments).step_by(SEGMENTS_PER_CHANGE as usize) {
        let numbers = first..segments.min(first + SEGMENTS_PER_CHANGE);
        let added = numbers.map(|n| NewSegment::new(format!("s{n}"), n % CHANNELS, 1_000));
        let edit = client.edit_segments(NAME, added.collect(), Vec::new());
        edit.await.unwrap();
    }
    load(bench, assignments).await;

    let death = async {
        let started = Instant::now();
        bench.servers.processes.signal("n0", Signal::KILL).unwrap();
        until_nodes_up(bench, NODES).await;
        client.wait(None, TIMEOUT).await.unwrap();
        format!("served again in {:.1?}", started.elapsed())
    };
    let name = format!("The death of a node with {}", assignments / NODES);
    bench.measure(&name, death).await;

    let release = unload(&fleet, assignments, client.release_collection(NAME));
    let name = format!("Releasing {assignments} assignments");
    bench.measure(&name, release).await;

    load(bench, assignments).await;
    let drop = unload(&fleet, assignments, client.drop_collection(NAME));
    let name = format!("Dropping {assignments} assignments");
    bench.measure(&name, drop).await;
}

async fn until_nodes_up(bench: &Bystanders, count: u32) {
    until("nodes", async || {
        bench.client.status().await.unwrap().nodes_up == count
    })
    .await;
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        sleep(Duration::from_millis(200)).await;
    }
}

async fn load(bench: &Bystanders, assignments: u32) {
    let load = async {
        let (started, options) = (Instant::now(), LoadOptions::new().replicas(REPLICAS));
        bench.client.load_collection(NAME, options).await.unwrap();
        bench.client.wait(None, TIMEOUT).await.unwrap();
        format!("served in {:.1?}", started.elapsed())
    };
    let name = format!("Loading {assignments} assignments");
    bench.measure(&name, load).await;
}

/// Makes the change, and waits until the nodes have released everything.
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
