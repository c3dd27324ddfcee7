//! Restoring from a backup, and recovering from a surviving member.

use std::fs;

use tempfile::TempDir;

use super::fixture::{append_puts, used_directory};
use crate::storage::types::Membership;
use crate::storage::{ClusterId, StorageError, inspect, open, recover, restore, snapshot};

#[tokio::test]
async fn a_snapshot_restores_into_an_empty_directory_only() {
    let (old, new) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    used_directory(old.path()).await;
    let backup = old.path().join("snapshot");
    let result = restore(&backup, old.path(), "m1", None, None);
    assert!(matches!(result, Err(StorageError::NotEmpty(_))));

    let (held, _) = restore(&backup, new.path(), "n1", None, Some(1000)).unwrap();
    let stores = open(new.path(), "n1").await.unwrap();
    let (cluster, image) = stores
        .take_seed()
        .unwrap()
        .into_initial_state(Membership::default());
    assert_eq!(
        (cluster.id, held.index, image.index()),
        (held.cluster.id, 20, 1021)
    );
    assert!(cluster.epoch > held.cluster.epoch && image.state.kv.revision() > 1020);
}

#[tokio::test]
async fn a_backup_that_is_cut_short_is_refused_before_anything_is_written() {
    let dir = TempDir::new().unwrap();
    used_directory(dir.path()).await;
    let (backup, target) = (dir.path().join("snapshot"), dir.path().join("new"));
    let bytes = fs::read(&backup).unwrap();
    // Exactly the last frame is missing.
    fs::write(&backup, &bytes[..bytes.len() - 17]).unwrap();
    let result = inspect(&backup);
    assert!(matches!(result, Err(StorageError::BadBackup { .. })));
    let result = restore(&backup, &target, "m1", None, None);
    assert!(matches!(result, Err(StorageError::BadBackup { .. })));
    assert!(!target.exists());
}

#[tokio::test]
async fn recovery_keeps_entries_that_were_not_known_to_be_committed_and_can_be_repeated() {
    let dir = TempDir::new().unwrap();
    let state = used_directory(dir.path()).await;
    let mut stores = open(dir.path(), "m1").await.unwrap();
    append_puts(&mut stores, 3, 10).await;
    let result = recover(dir.path(), None);
    assert!(matches!(result, Err(StorageError::Locked(_))));
    stores.close().await;

    for _ in 0..2 {
        assert_eq!(recover(dir.path(), Some(0)).unwrap().0.index, 33);
    }
    let recovered = open(dir.path(), "m1").await.unwrap();
    assert_ne!(recovered.identity().raft_id, stores.identity().raft_id);
    let (_, image) = recovered
        .take_seed()
        .unwrap()
        .into_initial_state(Membership::default());
    assert!(image.state.kv.revision() >= state.kv.revision() + 3);
}

#[tokio::test]
async fn what_was_recovered_is_not_overwritten_by_a_restore_or_cleared_for_a_damaged_seed() {
    let (dir, saved) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    used_directory(dir.path()).await;
    let (snapshot, backup) = (dir.path().join("snapshot"), saved.path().join("backup"));
    fs::copy(&snapshot, &backup).unwrap();
    recover(dir.path(), None).unwrap();
    let result = restore(&backup, dir.path(), "m1", None, None);
    assert!(matches!(result, Err(StorageError::NotEmpty(_))));

    fs::write(dir.path().join("seed"), "damaged").unwrap();
    assert!(open(dir.path(), "m1").await.is_err());
    assert!(snapshot.exists());
}

#[tokio::test]
async fn data_of_a_cluster_that_was_bootstrapped_with_the_clock_ahead_is_restored_only_with_a_jump()
{
    let dir = TempDir::new().unwrap();
    used_directory(dir.path()).await;
    let contents = snapshot::read(&dir.path().join("snapshot")).unwrap();
    let cluster = ClusterId {
        founded_s: contents.cluster.founded_s + 86_400,
        ..contents.cluster
    };
    let (backup, target) = (dir.path().join("backup"), dir.path().join("new"));
    snapshot::write(&backup, cluster, &contents.image).unwrap();
    let error = restore(&backup, &target, "m1", None, None).unwrap_err();
    assert!(error.to_string().contains("--jump N"), "{error}");
    assert!(!target.exists());

    let mut epochs = Vec::new();
    for jump in [1_000_000, 2_000_000] {
        restore(&backup, &target, "m1", None, Some(jump)).unwrap();
        let stores = open(&target, "m1").await.unwrap();
        let seed = stores.take_seed().unwrap();
        assert!(seed.wait().unwrap().is_zero());
        epochs.push(seed.into_initial_state(Membership::default()).0.epoch);
        stores.close().await;
    }
    assert_eq!(epochs, [2, 3]);
}
