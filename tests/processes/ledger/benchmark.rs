//! The ledger beside release 1, through a roll and through kills. docs/performance.md has the method.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use shardwright::client::Routes;
use tokio_util::sync::CancellationToken;

use super::example::COLLECTION;
use super::nodes::{NODES, owners_and_readers, start_node};
use super::workload::Workload;
use crate::harness::*;

const CHANNELS: u32 = 32;
/// Enough for every channel to have segments.
const WARM_UP: Duration = Duration::from_secs(8);
/// Longer than the join window.
const QUIET: Duration = Duration::from_millis(2500);
const CRASHES: &str = "a";
const DIES: &str = "b";

/// A channel's owner, or its reader or one of its segments in a replica.
type Item = (u32, Option<(u32, Option<String>)>);

fn holders(routes: &Routes) -> BTreeMap<Item, String> {
    let mut holders = BTreeMap::new();
    for route in &routes.channels {
        if let Some(owner) = &route.owner {
            holders.insert((route.channel, None), owner.node.clone());
        }
        for reader in &route.readers {
            let segments = reader.segments.iter();
            let segments = segments.map(|segment| (Some(segment.id.clone()), &segment.node));
            for (id, node) in segments.chain([(None, &reader.node)]) {
                holders.insert((route.channel, Some((reader.replica, id))), node.clone());
            }
        }
    }
    holders
}

/// What the routes showed during one scenario.
#[derive(Default)]
struct Observed {
    first: BTreeMap<Item, String>,
    last: BTreeMap<Item, String>,
    owner_moves: usize,
    copy_moves: usize,
    /// The channels that have no running owner, each with the time and the last token.
    ownerless: BTreeMap<u32, (Instant, u64)>,
    tokens: BTreeMap<u32, u64>,
    gaps: Vec<Duration>,
}

impl Observed {
    /// `killed` dies as the first routes are seen.
    fn follow(&mut self, routes: &Routes, killed: Option<&str>) {
        let (now, is_first) = (Instant::now(), self.first.is_empty());
        for route in &routes.channels {
            let token = self.tokens.entry(route.channel).or_default();
            let mut owner = route.owner.as_ref();
            *token = owner.map_or(*token, |owner| owner.token.0);
            owner = owner.filter(|owner| !is_first || Some(&*owner.node) != killed);
            match (owner, self.ownerless.get(&route.channel)) {
                (None, None) => _ = self.ownerless.insert(route.channel, (now, *token)),
                (Some(_), Some(&(since, lost))) if *token > lost => {
                    self.gaps.push(now - since);
                    self.ownerless.remove(&route.channel);
                }
                _ => {}
            }
        }
        for (item, node) in holders(routes) {
            let is_owner = item.1.is_none();
            let old = self.last.insert(item, node.clone());
            if old.is_some_and(|old| old != node) {
                self.owner_moves += usize::from(is_owner);
                self.copy_moves += usize::from(!is_owner);
            }
        }
        if is_first {
            self.first = self.last.clone();
        }
    }

    fn owners_elsewhere(&self) -> usize {
        let owners = self.first.iter().filter(|(item, _)| item.1.is_none());
        owners
            .filter(|(item, node)| self.last[item] != **node)
            .count()
    }
}

/// Waits until owners and readers have stopped moving. `wait` would also wait for the segments, which never do.
fn wait_for_quiet(cluster: &Cluster) {
    let (mut layout, mut since) = (owners_and_readers(cluster), Instant::now());
    until("owners and readers to stop moving", || {
        thread::sleep(QUIET / 10);
        let now = owners_and_readers(cluster);
        if now != layout {
            (layout, since) = (now, Instant::now());
        }
        since.elapsed() >= QUIET
    });
}

/// Runs `scenario` until the cluster has settled, and returns the cells of its row.
fn measure(
    cluster: &Cluster,
    workload: &Workload,
    killed: Option<&str>,
    scenario: impl FnOnce(),
) -> String {
    let (done, (began, has_begun)) = (CancellationToken::new(), std::sync::mpsc::channel());
    let watch = async || {
        let (mut observed, client) = (Observed::default(), cluster.client());
        let mut updates = client.watch_routes(COLLECTION);
        while let Some(routes) = done.run_until_cancelled(updates.next()).await {
            observed.follow(&routes.unwrap().unwrap(), killed);
            let _ = began.send(());
        }
        observed
    };
    workload.take_tally();
    let observed = thread::scope(|scope| {
        let watcher = scope.spawn(|| block_on(watch()));
        let guard = done.clone().drop_guard();
        has_begun.recv_timeout(TIMEOUT).unwrap();
        if let Some(node) = killed {
            cluster.kill(node);
        }
        scenario();
        wait_for_quiet(cluster);
        workload.expect_exact_answers("the scenario");
        drop(guard);
        watcher.join().unwrap()
    });
    assert!(observed.ownerless.is_empty());
    let tally = workload.take_tally();
    format!(
        "{} of {} | {} ms | {} ms | {:.2} s | {} | {} | {}",
        tally.failed.len(),
        tally.failed.len() + tally.exact,
        tally.slowest.as_millis(),
        observed.gaps.iter().max().map_or(0, Duration::as_millis),
        observed.gaps.iter().sum::<Duration>().as_secs_f64(),
        observed.owner_moves,
        observed.copy_moves,
        observed.owners_elsewhere(),
    )
}

/// Waits until every channel has an owner, and none has one of those that `node` had `before`.
fn wait_for_failover(cluster: &Cluster, node: &str, before: &BTreeMap<u64, Owner>) {
    until("new owners", || {
        let owners = cluster.owners(COLLECTION);
        let is_new =
            |(channel, owner): (&u64, &Owner)| owner.node != node || *owner != before[channel];
        owners.len() == before.len() && owners.iter().all(is_new)
    });
}

fn run(name: &str, binary: &Path, is_release_1: bool) {
    let cluster = Cluster::new(3);
    for member in MEMBERS {
        cluster.set_binary(member, Some(binary));
    }
    let cluster = cluster.started();
    let (node_flags, collection_flags) = match is_release_1 {
        true => ("", ""),
        false => ("--restart-grace 2m --state-dir state", "--standbys 1"),
    };
    for id in NODES {
        start_node(&cluster, id, node_flags);
    }
    cluster.wait_for_nodes(NODES.len());
    cluster.run(format!(
        "collection create ledger --channels {CHANNELS} {collection_flags}"
    ));
    cluster.run("collection load ledger --replicas 2 --wait");
    let workload = Workload::start(&cluster, CHANNELS);
    thread::sleep(WARM_UP);

    let row = measure(&cluster, &workload, None, || {
        for node in NODES {
            if !is_release_1 {
                cluster.run(format!("node permit {node} --wait"));
            }
            cluster.terminate(node);
            cluster.restart(node);
            cluster.wait_for_nodes(NODES.len());
            match is_release_1 {
                true => wait_for_quiet(&cluster),
                false => _ = cluster.run(format!("wait --node {node}")),
            }
        }
    });
    println!("| Roll | {name} | {row} |");

    for (scenario, node) in [("Kill, and start at once", CRASHES), ("Kill", DIES)] {
        let before = cluster.owners(COLLECTION);
        let row = measure(&cluster, &workload, Some(node), || {
            if node == CRASHES {
                cluster.restart(node);
            }
            wait_for_failover(&cluster, node, &before);
            cluster.wait_for_nodes(NODES.len() - usize::from(node == DIES));
        });
        println!("| {scenario} | {name} | {row} |");
    }
}

#[test]
#[ignore = "a benchmark of about two minutes, which builds release 1"]
fn beside_release_1() {
    let this = env::var_os("SHARDWRIGHT").map_or(Build::This.path().into(), PathBuf::from);
    let release_1 = Build::Release1.path();
    println!(
        "\n| scenario | members | queries failed | slowest query | longest without an owner | \
         all channels without an owner | owner moves | reader and segment moves | owners elsewhere |"
    );
    run("release 1", release_1, true);
    run("this release", &this, false);
}
