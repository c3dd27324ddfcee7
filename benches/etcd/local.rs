//! Puts through the embedded handle of a lone member, beside what its log alone can sync.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use raft_log::api::raft_log_writer::RaftLogWriter;
use shardwright::member::{Member, MemberOptions};
use tempfile::TempDir;

use crate::load;

pub fn report(duration: Duration) {
    println!(
        "{:<44}{:>12}{:>12}{:>8}",
        "", "bare log", "embedded", "share"
    );
    for clients in [1, 64, 512] {
        let bare = bare_log(clients, duration);
        // A runtime like a host's, which can't be started from the benchmark's own.
        let host = move || {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(embedded(clients, duration))
        };
        let ours = std::thread::spawn(host).join().unwrap();
        let name = format!("Put, {clients} at once: a second");
        println!("{name:<44}{bare:>12.0}{ours:>12.0}{:>8.2}", ours / bare);
    }
}

fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

async fn embedded(clients: usize, duration: Duration) -> f64 {
    let folder = folder();
    let member = Member::start(MemberOptions::new("m1", folder.path()))
        .await
        .unwrap();
    member.ready().await.unwrap();
    let store = member.store();
    let run = load::drive(clients, duration, move |_, key| {
        let store = store.clone();
        async move { store.put(key, vec![b'v'; 256]).await.is_ok() }
    })
    .await;
    member.shutdown().await;
    assert_eq!(run.failures, 0);
    run.rate
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Entries;

impl raft_log::Types for Entries {
    type LogId = (u64, u64);
    type LogPayload = String;
    type Vote = (u64, u64);
    type Callback = mpsc::SyncSender<io::Result<()>>;
    type UserData = String;

    fn log_index(id: &Self::LogId) -> u64 {
        id.1
    }

    fn payload_size(payload: &String) -> u64 {
        payload.len() as u64
    }
}

/// Entries a second, when `batch` of them are synced at a time.
fn bare_log(batch: usize, duration: Duration) -> f64 {
    let folder = folder();
    let mut config = raft_log::Config::new(folder.path().to_str().unwrap());
    config.wal.flush_batch_wait = Some(Duration::ZERO);
    let mut log = raft_log::RaftLog::<Entries>::open(Arc::new(config)).unwrap();
    let (done, synced) = mpsc::sync_channel(1);
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < duration {
        let indexes = count..count + batch as u64;
        count = indexes.end;
        log.append(indexes.map(|index| ((1, index), "v".repeat(256))))
            .unwrap();
        log.flush(true, Some(done.clone())).unwrap();
        synced.recv().unwrap().unwrap();
    }
    count as f64 / start.elapsed().as_secs_f64()
}
