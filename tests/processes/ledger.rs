//! `examples/ledger` under planned changes and faults, while producers and a client run.

#[path = "../../examples/ledger/main.rs"]
mod example;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clap::Parser;
use example::logs::{Logs, Posting};
use parking_lot::Mutex;
use shardwright::Client;
use shardwright::client::channel_of;

use crate::harness::*;

const CHANNELS: u32 = 4;
const ACCOUNTS: usize = 12;
const NODES: [&str; 4] = ["a", "b", "c", "d"];
/// Cargo builds no example for a filtered test run, so each node runs this test binary again, with the
/// example's arguments in this variable.
const NODE_ARGS: &str = "LEDGER_NODE_ARGS";
const TEST: &str =
    "ledger::no_query_fails_through_planned_changes_and_sums_stay_exact_through_faults";

fn start_node(cluster: &Cluster, id: &str) {
    start_example(cluster, id, &format!("node --id {id}"));
}

fn start_example(cluster: &Cluster, id: &str, args: &str) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([TEST, "--exact", "--nocapture"])
        .current_dir(cluster.path(""));
    let endpoints = cluster.endpoints().join(",");
    let args = format!("ledger --dir data --endpoints {endpoints} {args}");
    command.env(NODE_ARGS, args);
    cluster.spawn(id, command);
}

#[derive(Default)]
struct Counters {
    /// Each account's sum, counted just before and just after each append. Amounts are positive.
    begun: [AtomicI64; ACCOUNTS],
    appended: [AtomicI64; ACCOUNTS],
    answers: AtomicU64,
    failed: Mutex<Vec<String>>,
    wrong: Mutex<Vec<String>>,
    stop_producing: AtomicBool,
    stop_querying: AtomicBool,
}

fn produce(cluster: &Cluster, counters: Arc<Counters>) -> JoinHandle<()> {
    let mut producer = Logs::open(&cluster.path("data"))
        .unwrap()
        .producer()
        .unwrap();
    thread::spawn(move || {
        for (account, amount) in (0..ACCOUNTS)
            .cycle()
            .zip(1..)
            .take_while(|_| !counters.stop_producing.load(SeqCst))
        {
            let posting = Posting {
                account: account.to_string(),
                amount,
            };
            counters.begun[account].fetch_add(amount, SeqCst);
            producer
                .append(channel_of(posting.account.as_bytes(), CHANNELS), &posting)
                .unwrap();
            counters.appended[account].fetch_add(amount, SeqCst);
            thread::sleep(Duration::from_millis(15));
        }
    })
}

fn query(cluster: &Cluster, counters: Arc<Counters>) -> JoinHandle<()> {
    let endpoints = cluster.endpoints();
    let logs = Logs::open(&cluster.path("data")).unwrap();
    let queries = async move {
        let router = Client::new(endpoints)
            .unwrap()
            .router(example::COLLECTION)
            .await
            .unwrap();
        for account in (0..ACCOUNTS)
            .cycle()
            .take_while(|_| !counters.stop_querying.load(SeqCst))
        {
            let least = i128::from(counters.appended[account].load(SeqCst));
            let answer = example::query::sum(&router, &logs, &account.to_string()).await;
            let most = i128::from(counters.begun[account].load(SeqCst));
            match answer {
                Ok(sum) if (least..=most).contains(&sum) => {
                    _ = counters.answers.fetch_add(1, SeqCst)
                }
                Ok(sum) => counters.wrong.lock().push(format!(
                    "account {account}: {sum} is not in {least}..={most}"
                )),
                Err(error) => counters
                    .failed
                    .lock()
                    .push(format!("at {}: {error:#}", now_ms())),
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    thread::spawn(|| block_on(queries))
}

struct Workload(Arc<Counters>);

impl Workload {
    /// Waits until every account has been queried again, and checks the sums.
    #[track_caller]
    fn expect_exact_answers(&self, after: &str) {
        let before = self.0.answers.load(SeqCst);
        until("more answers", || {
            self.0.answers.load(SeqCst) > before + ACCOUNTS as u64
                || !self.0.wrong.lock().is_empty()
        });
        assert_eq!(*self.0.wrong.lock(), [""; 0], "after {after}");
    }

    #[track_caller]
    fn expect_no_failure(&self, after: &str) {
        self.expect_exact_answers(after);
        assert_eq!(*self.0.failed.lock(), [""; 0], "after {after}");
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.0.stop_producing.store(true, SeqCst);
        self.0.stop_querying.store(true, SeqCst);
    }
}

fn wait_for_replicas(cluster: &Cluster, count: usize) {
    until(&format!("{count} replicas"), || {
        let replicas = cluster.json("replica list ledger");
        replicas.as_array().is_some_and(|replicas| {
            replicas.len() == count && replicas.iter().all(|replica| replica["state"] == "serving")
        })
    });
}

fn an_owner(cluster: &Cluster) -> String {
    eventually("an owner", || {
        Some(cluster.owners("ledger").remove(&0)?.node)
    })
}

fn planned_changes(cluster: &Cluster, workload: &Workload) {
    for replicas in [3, 1] {
        cluster.run(format!("collection load ledger --replicas {replicas}"));
        wait_for_replicas(cluster, replicas);
        workload.expect_no_failure(&format!("going to {replicas} replicas"));
    }
    for node in NODES {
        cluster.terminate(node);
        cluster.restart(node);
        workload.expect_no_failure(&format!("restarting {node}"));
        cluster.wait_for_nodes(NODES.len());
    }
    cluster.kill(&cluster.leader());
    cluster.leader();
    workload.expect_no_failure("killing the leader");
}

fn faults(cluster: &Cluster, workload: &Workload) {
    let killed = an_owner(cluster);
    cluster.kill(&killed);
    until("another owner", || an_owner(cluster) != killed);
    cluster.restart(&killed);
    workload.expect_exact_answers("killing an owner");

    let frozen = an_owner(cluster);
    cluster.freeze(&frozen);
    until("another owner", || an_owner(cluster) != frozen);
    cluster.thaw(&frozen);
    workload.expect_exact_answers("freezing an owner");
}

#[test]
fn no_query_fails_through_planned_changes_and_sums_stay_exact_through_faults() {
    if let Ok(args) = std::env::var(NODE_ARGS) {
        return example::run(example::Args::parse_from(args.split(' '))).unwrap();
    }
    let cluster = Cluster::start(3);
    cluster.run("config set lease 4s join-window 200ms release-delay 500ms");
    NODES.iter().for_each(|id| start_node(&cluster, id));
    cluster.wait_for_nodes(NODES.len());
    cluster.run(format!(
        "collection create ledger --channels {CHANNELS} --standbys 1"
    ));
    cluster.run("collection load ledger --wait");

    let workload = Workload(Arc::default());
    let producers = [(); 2].map(|()| produce(&cluster, workload.0.clone()));
    let client = query(&cluster, workload.0.clone());
    planned_changes(&cluster, &workload);
    faults(&cluster, &workload);

    // With the producers stopped, only one answer is right.
    workload.0.stop_producing.store(true, SeqCst);
    producers
        .into_iter()
        .for_each(|producer| producer.join().unwrap());
    cluster.wait_for_nodes(NODES.len());
    cluster.run("wait");
    workload.expect_exact_answers("the end");
    workload.0.failed.lock().clear();
    workload.expect_no_failure("the end");
    drop(workload);
    client.join().unwrap();

    let routes = cluster.json("routes ledger");
    let sealed: usize = (0..CHANNELS as usize)
        .map(|channel| rows(&routes["channels"][channel]["readers"][0]["segments"]).len())
        .sum();
    let written = std::fs::read_dir(cluster.path("data/segments"))
        .unwrap()
        .count();
    assert!(
        sealed > 0 && written > 2 * sealed,
        "too little was sealed and compacted: {sealed} of {written}"
    );
}

#[test]
fn skewed_traffic_is_evened_out_from_the_owners_own_reports() {
    let cluster = Cluster::start(1);
    cluster.run("config set load-half-life 1s");
    NODES.iter().for_each(|id| start_node(&cluster, id));
    cluster.wait_for_nodes(NODES.len());
    cluster.run("collection create ledger --channels 32 --wait");
    let first = cluster.owners("ledger");
    start_example(&cluster, "traffic", "traffic --rate 200");
    until("an even load", || {
        let nodes = cluster.json("node list");
        let used =
            |node: &serde_json::Value| node["resources"]["postings"]["used"].as_f64().unwrap();
        let loads = Vec::from_iter(rows(&nodes).iter().map(used));
        let mean = loads.iter().sum::<f64>() / loads.len() as f64;
        let moved = cluster
            .owners("ledger")
            .iter()
            .any(|(channel, owner)| first[channel].node != owner.node);
        moved && mean > 10.0 && loads.iter().all(|&load| load < mean * 1.15)
    });
}
