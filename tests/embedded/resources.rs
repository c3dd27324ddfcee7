//! An embedded member's use of its host: it starves no task, leaks nothing, and its disk and memory
//! level off.
//!
//! `SHARDWRIGHT_FULL_TRIALS=1` runs these at the size at which the faults were reported.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use futures::future::join_all;
use shardwright::Client;
use shardwright::client::kv::{Get, Put, Txn, Watch};
use shardwright::member::{Member, MemberOptions, TestCluster};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{ClusterExt, Fleet, TIMEOUT, create, settle};

fn sized<T>(quick: T, full: T) -> T {
    if std::env::var_os("SHARDWRIGHT_FULL_TRIALS").is_some() {
        full
    } else {
        quick
    }
}

/// The longest that the host's timer of 10 ms may take, in a debug build, while its threads have a
/// processor.
const LONGEST_TIMER: Duration = Duration::from_millis(200);

/// Where the kernel keeps the scheduling statistics of the calling thread.
fn this_thread() -> PathBuf {
    fs::canonicalize("/proc/thread-self/schedstat").unwrap()
}

/// How long the threads have been runnable but without a processor. On a busy machine that makes
/// any timer late, so it is subtracted from the measured delay.
fn waited_for_a_processor(threads: &[PathBuf]) -> Duration {
    let waited = |thread: &PathBuf| {
        let stats = fs::read_to_string(thread).unwrap();
        Duration::from_nanos(stats.split(' ').nth(1).unwrap().parse().unwrap())
    };
    threads.iter().map(waited).sum()
}

/// Runs 64 writers on three embedded members. The host's runtime has these `threads`.
async fn writes_return_and_the_hosts_timers_fire(threads: &[PathBuf]) {
    let cluster = TestCluster::start(3).await.unwrap();
    let end = Instant::now() + Duration::from_secs(sized(2, 60));
    let writers = (0..64).map(|writer| {
        let store = cluster.local_store(writer % 3);
        tokio::spawn(async move {
            let mut writes = 0;
            while writes == 0 || Instant::now() < end {
                store.put(format!("w{writer}"), [0; 256]).await.unwrap();
                writes += 1;
            }
            writes
        })
    });
    let writers = join_all(writers);

    let longest_gap = Cell::new(Duration::ZERO);
    let host = async {
        while Instant::now() < end {
            let (waited, before) = (waited_for_a_processor(threads), Instant::now());
            sleep(Duration::from_millis(10)).await;
            let gap = before.elapsed();
            let unscheduled = waited_for_a_processor(threads) - waited;
            longest_gap.set(longest_gap.get().max(gap.saturating_sub(unscheduled)));
        }
    };
    let (writes, ()) = tokio::join!(writers, host);
    let writes: i64 = writes.into_iter().map(Result::unwrap).sum();
    println!(
        "{writes} writes; the host's 10 ms timer took {:?} at most",
        longest_gap.get()
    );
    assert!(longest_gap.get() < LONGEST_TIMER, "{longest_gap:?}");
    let page = cluster
        .local_store(0)
        .range(Get::prefix("w"))
        .await
        .unwrap();
    assert_eq!(
        page.entries.iter().map(|entry| entry.version).sum::<i64>(),
        writes
    );
}

#[tokio::test]
async fn busy_members_starve_no_host_of_one_thread() {
    writes_return_and_the_hosts_timers_fire(&[this_thread()]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn busy_members_starve_no_host_of_many_threads() {
    // Each task blocks its worker until the other has one too.
    let both = Arc::new(Barrier::new(2));
    let workers = [both.clone(), both].map(|both| {
        tokio::spawn(async move {
            both.wait();
            this_thread()
        })
    });
    let mut threads = vec![this_thread()];
    threads.extend(join_all(workers).await.into_iter().map(Result::unwrap));
    writes_return_and_the_hosts_timers_fire(&threads).await;
}

/// Runs the calling test again as the only one of a new process, unless this is that process.
fn is_alone_in_its_process() -> bool {
    if std::env::var_os("SHARDWRIGHT_TEST_ALONE").is_some() {
        return true;
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args([
        "--exact",
        std::thread::current().name().unwrap(),
        "--nocapture",
    ]);
    let output = again.env("SHARDWRIGHT_TEST_ALONE", "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    assert!(output.status.success() && text.contains("1 passed"));
    false
}

#[cfg(all(target_os = "linux", feature = "chaos"))]
#[tokio::test]
async fn a_member_restarts_at_once_on_its_directory_and_port_and_leaks_nothing() {
    if !is_alone_in_its_process() {
        return;
    }
    let count = |what| {
        fs::read_dir(Path::new("/proc/self").join(what))
            .unwrap()
            .count()
    };
    let dir = tempfile::tempdir().unwrap();
    let port = shardwright::testbed::Port::reserve().unwrap();
    let mut early = (0, 0);
    for round in 1..=100 {
        let options = MemberOptions::new("m1", dir.path()).listen(port.address().to_string());
        let member = Member::start(options).await.unwrap();
        let store = member.store().with_timeout(TIMEOUT);
        let mut watcher = store.watch(Watch::new("k")).await.unwrap();
        assert_eq!(store.put("k", "v").await, Ok(round + 1));
        assert_eq!(watcher.next().await.unwrap()[0].entry.version, round);
        let (ended, ()) = tokio::join!(timeout(TIMEOUT / 2, watcher.next()), member.shutdown());
        assert!(ended.unwrap().is_err());
        if round == 5 {
            early = (count("task"), count("fd"));
        }
    }
    let late = (count("task"), count("fd"));
    println!("threads and descriptors: {early:?} after 5 restarts, {late:?} after 100");
    assert!(late.0 <= early.0 + 8 && late.1 <= early.1 + 2);
}

fn bytes_under(path: &Path) -> u64 {
    // The member removes files meanwhile.
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| bytes_under(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

fn resident_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("RssAnon"))
        .unwrap();
    let kib = line.split_whitespace().nth(1).unwrap();
    kib.parse::<u64>().unwrap() << 10
}

/// Creates and drops a collection and a key, under names that never come again.
async fn cycle(client: &Client, name: String) {
    client.create_collection(&name, 1).await.unwrap();
    // The branch that is not taken makes only the log grow, so the test also covers its purging.
    let put = Txn::new()
        .then(Put::new(&name, "v"))
        .otherwise(Put::new(&name, vec![0; 32 << 10]));
    client.store().txn(put).await.unwrap();
    client.drop_collection(&name).await.unwrap();
    client.store().delete(name).await.unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn disk_and_memory_level_off_under_churn_and_heartbeats_add_nothing_to_the_log() {
    if !is_alone_in_its_process() {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    // A directory of its own, which the test can measure.
    let options = MemberOptions::new("m1", dir.path()).snapshot_entries(200);
    let cluster = TestCluster::start_with(1, |_| options.clone().listen("127.0.0.1:0"));
    let cluster = cluster.await.unwrap();
    let client = cluster.local(0);
    client
        .set_config(&[("join-window", "0s"), ("kv-history", "100")])
        .await
        .unwrap();
    let mut fleet = Fleet::start(&client, 1, Duration::ZERO).await;

    let (mut sizes, cycles) = (Vec::new(), sized(260, 500));
    for round in 0..sized(5, 10) {
        for batch in 0..5 {
            let nodes: Vec<_> = (0..20).map(|n| format!("w{round}-{batch}-{n}")).collect();
            nodes.iter().for_each(|node| fleet.add(node));
            fleet.all_up().await;
            join_all((0..cycles / 5).map(|n| cycle(&client, format!("c{round}-{batch}-{n}"))))
                .await;
            for node in &nodes {
                fleet.stop(node).await;
            }
        }
        settle(&client).await;
        sizes.push([
            bytes_under(&dir.path().join("snapshot")),
            bytes_under(dir.path()),
            resident_bytes(),
        ]);
    }
    println!("bytes of state, disk and memory after each round: {sizes:?}");
    // By the third round, the lists of recent events and of departed nodes are full.
    let ([state, disk, memory], last) = (sizes[2], sizes[sizes.len() - 1]);
    assert!(
        last[0] < state + state / 5 && last[1] < disk + (12 << 20) && last[2] < memory + (12 << 20)
    );

    create(&client, "idle", 2).await;
    let lease = client.store().grant(Duration::from_secs(2)).await.unwrap();
    settle(&client).await;
    let applied = async || client.members().await.unwrap()[0].applied;
    let before = applied().await;
    let kept = timeout(Duration::from_secs(3), client.store().keep_alive(lease)).await;
    assert!(kept.is_err());
    assert_eq!(applied().await, before);
}
