//! The disk's threads, when a write fails or one of them panics.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::fixture::{bootstrap, compact, reopen, write};
use crate::storage::Stores;
use crate::storage::stats::Stats;

const DEADLINE: Duration = Duration::from_secs(60);

async fn until_sled_is_written(stores: &Stores) {
    while stores.stats.sled_bytes.load(Relaxed) == 0 {
        stores.request_flush();
        sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn after_a_failed_write_to_sled_snapshots_go_on_and_sled_is_written_anew() {
    let dir = TempDir::new().unwrap();
    let scenario = async {
        let mut stores = bootstrap(dir.path()).await;
        until_sled_is_written(&stores).await;
        // sled puts each large value in a file of its own, which now fails in the middle of a batch, as on a full disk.
        let blobs = dir.path().join("sled/blobs");
        fs::remove_dir_all(&blobs).unwrap();
        fs::write(&blobs, "").unwrap();
        write(&mut stores, 2, 600_000).await;
        // The write to sled follows each snapshot.
        compact(&mut stores).await;
        write(&mut stores, 1, 10).await;
        compact(&mut stores).await;
        assert_eq!(stores.stats.snapshots.load(Relaxed), 2);
        assert!(!blobs.is_file(), "the write should have failed");

        write(&mut stores, 1, 10).await;
        until_sled_is_written(&stores).await;
        stores.close().await;
        stores.applied.image().state
    };
    let state = timeout(DEADLINE, scenario).await.expect("the thread hangs");
    // It starts from sled, which is ahead of the snapshot.
    assert!(reopen(dir.path()).await.unwrap() == (state, 4));
}

#[test]
fn a_thread_that_panics_becomes_the_failure_of_the_stores() {
    let stats = Arc::new(Stats::default());
    let thread = stats.spawn_thread("chore", || panic!("oops"));
    thread.unwrap().join().unwrap();
    assert_eq!(
        stats.failure.lock().as_deref(),
        Some("its thread chore panicked (oops)")
    );
}
