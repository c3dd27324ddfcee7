//! Reopening a data directory: what is recovered, and what is refused.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use openraft::RaftLogReader;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use tempfile::TempDir;

use super::fixture::{
    append_puts, apply, bootstrap, compact, copy, entry, files, puts, reopen, used_directory, write,
};
use super::put;
use crate::model::ClusterVersion;
use crate::model::change::Change;
use crate::state::{self, Proposal, State};
use crate::storage::records::SledCopy;
use crate::storage::stores::MAX_UNFLUSHED_EVENTS;
use crate::storage::types::{Command, MemberRecord, Payload, log_id, position};
use crate::storage::{Image, StorageError, frame, open, recover};

#[tokio::test]
async fn a_member_starts_from_sled() {
    let dir = TempDir::new().unwrap();
    let state = used_directory(dir.path()).await;
    assert_eq!(reopen(dir.path()).await.unwrap(), (state, 30));
}

#[tokio::test]
async fn sled_is_rebuilt_when_it_is_missing_or_older_than_the_snapshot() {
    let (dir, old) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    used_directory(dir.path()).await;
    let sled = dir.path().join("sled");
    copy(&sled, old.path());
    let mut stores = open(dir.path(), "m1").await.unwrap();
    write(&mut stores, 5, 10).await;
    compact(&mut stores).await;
    write(&mut stores, 5, 10).await;
    stores.close().await;
    let state = stores.applied.image().state;

    fs::remove_dir_all(&sled).unwrap();
    assert_eq!(reopen(dir.path()).await.unwrap(), (state.clone(), 35));
    fs::remove_dir_all(&sled).unwrap();
    copy(old.path(), &sled);
    assert_eq!(reopen(dir.path()).await.unwrap(), (state.clone(), 35));
    assert_eq!(reopen(dir.path()).await.unwrap(), (state, 40));
}

#[tokio::test]
async fn sled_is_rebuilt_when_its_records_fail_their_digest() {
    let dir = TempDir::new().unwrap();
    let state = used_directory(dir.path()).await;
    let db = crate::storage::records::open(&dir.path().join("sled")).unwrap();
    let (key, _) = db
        .scan_prefix([crate::storage::pages::PAGE])
        .next_back()
        .unwrap()
        .unwrap();
    db.remove(key).unwrap();
    db.flush().unwrap();
    drop(db);
    assert_eq!(reopen(dir.path()).await.unwrap(), (state, 20));
}

/// Entries are applied before the member's own sync, if a quorum has them.
#[tokio::test]
async fn sled_is_not_trusted_beyond_the_log() {
    let dir = TempDir::new().unwrap();
    let state = used_directory(dir.path()).await;
    let mut stores = open(dir.path(), "m1").await.unwrap();
    let members =
        [stores.identity().raft_id, 2, 3].map(|raft_id| (raft_id, MemberRecord::default()));
    let grown = entry(1, 31, Payload::Membership(BTreeMap::from(members).into()));
    stores.log.blocking_append([grown.clone()]).await.unwrap();
    apply(&stores, [vec![grown], puts(&stores, 3, 10)].concat()).await;
    stores.close().await;
    assert_eq!(reopen(dir.path()).await.unwrap(), (state, 20));
}

/// A sole voter has no peers that could detect the loss.
#[tokio::test]
async fn a_sole_voter_whose_log_has_lost_entries_refuses_to_start_until_it_is_recovered() {
    // The first length leaves nothing but the log's claim.
    for length in [60, 400] {
        let dir = TempDir::new().unwrap();
        let mut stores = bootstrap(dir.path()).await;
        write(&mut stores, 10, 40).await;
        stores.close().await;
        let file = files(&dir.path().join("log")).pop().unwrap();
        fs::write(&file, &fs::read(&file).unwrap()[..length]).unwrap();
        for _ in 0..2 {
            let error = reopen(dir.path()).await.map(drop).unwrap_err().to_string();
            assert!(error.contains("shardwright recover"), "{error}");
        }
        assert_eq!(recover(dir.path(), None).unwrap().0.index, 10);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_directory_is_closed_to_other_users() {
    use std::os::unix::fs::MetadataExt;
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("a/data");
    open(&path, "m1").await.unwrap().close().await;
    assert_eq!(path.metadata().unwrap().mode() & 0o077, 0);
}

#[tokio::test]
async fn a_log_that_conflicts_with_an_installed_snapshot_starts_after_it() {
    let dir = TempDir::new().unwrap();
    let mut stores = bootstrap(dir.path()).await;
    append_puts(&mut stores, 10, 10).await;
    let image = Image {
        last: Some(log_id(2, 5)),
        ..stores.applied.image()
    };
    stores
        .machine()
        .install_snapshot(&image.meta(), image)
        .await
        .unwrap();
    stores.close().await;

    let stores = open(dir.path(), "m1").await.unwrap();
    let bounds = stores.log.bounds();
    assert_eq!(
        (bounds.purged, bounds.last),
        (Some(log_id(2, 5)), Some(log_id(2, 5)))
    );
    assert_eq!(stores.applied.index(), 5);
}

#[tokio::test]
async fn a_directory_serves_one_member_at_a_time() {
    let dir = TempDir::new().unwrap();
    let stores = bootstrap(dir.path()).await;
    let result = open(dir.path(), "m1").await;
    assert!(matches!(result, Err(StorageError::Locked(_))));
    stores.close().await;
    let result = open(dir.path(), "m2").await;
    assert!(matches!(result, Err(StorageError::OtherMember { .. })));
    assert!(open(dir.path(), "m1").await.is_ok());
}

#[tokio::test]
async fn a_directory_that_has_lost_its_log_or_its_identity_is_refused() {
    for lost in ["log", "member"] {
        let dir = TempDir::new().unwrap();
        used_directory(dir.path()).await;
        frame::remove(&dir.path().join(lost)).unwrap();
        for _ in 0..2 {
            let refused = match reopen(dir.path()).await {
                Err(StorageError::Damaged { .. }) => lost == "log",
                Err(StorageError::Unclaimed(_)) => lost == "member",
                _ => false,
            };
            assert!(refused, "{lost}");
        }
    }
}

#[tokio::test]
async fn data_of_a_newer_format_is_refused_and_left_alone() {
    for (name, kind) in [
        ("member", "shardwright member file"),
        ("snapshot", "shardwright snapshot"),
    ] {
        let dir = TempDir::new().unwrap();
        used_directory(dir.path()).await;
        let newer = frame::of(&[kind.as_bytes(), &(frame::FORMAT + 1).to_be_bytes()].concat());
        fs::write(dir.path().join(name), &newer).unwrap();
        assert!(
            matches!(reopen(dir.path()).await, Err(StorageError::Newer { .. })),
            "{name}"
        );
        assert_eq!(fs::read(dir.path().join(name)).unwrap(), newer);
    }
}

#[tokio::test]
async fn an_entry_of_a_later_version_is_never_skipped() {
    let dir = TempDir::new().unwrap();
    let mut stores = bootstrap(dir.path()).await;
    let command = Command {
        version: ClusterVersion(ClusterVersion::LATEST.0 + 1),
        bytes: "anything".into(),
    };
    let newer = entry(1, 1, Payload::Normal(command));
    stores.log.blocking_append([newer.clone()]).await.unwrap();
    assert!(stores.applied.apply(vec![newer]).is_err());
    stores.close().await;
    let result = reopen(dir.path()).await;
    assert!(matches!(result, Err(StorageError::Newer { .. })));
}

#[tokio::test]
async fn old_entries_come_from_the_disk_in_bounded_batches_and_purging_frees_it() {
    let dir = TempDir::new().unwrap();
    let mut stores = bootstrap(dir.path()).await;
    let entries = puts(&stores, 60, 300_000);
    stores.log.blocking_append(entries.clone()).await.unwrap();
    assert!(stores.log.try_get_log_entries(1..).await.unwrap() == entries);
    assert!(stores.log.limited_get_log_entries(1, 61).await.unwrap() == entries[..4]);
    assert!(stores.log.limited_get_log_entries(55, 61).await.unwrap() == entries[54..58]);

    stores.log.purge(log_id(1, 59)).await.unwrap();
    stores.close().await;
    let left: u64 = files(&dir.path().join("log"))
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum();
    assert!(left < 5 << 20, "{left} bytes are left");
}

#[tokio::test]
async fn appends_that_queue_together_share_a_sync() {
    let dir = TempDir::new().unwrap();
    let mut stores = bootstrap(dir.path()).await;
    let mut entries = puts(&stores, 1000, 10);
    let last = entries.pop().unwrap();
    for entry in entries {
        stores.log.append([entry], IOFlushed::noop()).await.unwrap();
    }
    stores.log.blocking_append([last]).await.unwrap();
    assert!(stores.stats.log_syncs.load(Relaxed) < 1000);
}

#[tokio::test]
async fn a_last_record_whose_end_never_reached_the_disk_is_dropped() {
    let dir = TempDir::new().unwrap();
    let state = used_directory(dir.path()).await;
    let mut stores = open(dir.path(), "m1").await.unwrap();
    append_puts(&mut stores, 1, 2000).await;
    stores.close().await;
    let file = files(&dir.path().join("log")).pop().unwrap();
    let mut bytes = fs::read(&file).unwrap();
    let torn = (bytes.len() - 1500).next_multiple_of(512);
    bytes[torn..].fill(0);
    fs::write(file, bytes).unwrap();
    assert_eq!(reopen(dir.path()).await.unwrap().0, state);
}

#[tokio::test]
async fn while_writes_are_heavy_sled_waits_and_digests_go_on() {
    let (dir, mut digests) = (TempDir::new().unwrap(), Vec::new());
    used_directory(dir.path()).await;
    for busy in [true, false] {
        let mut stores = open(dir.path(), "m1").await.unwrap();
        assert_eq!(stores.applied.index(), 30);
        stores.stats.busy.store(busy, Relaxed);
        if busy {
            write(&mut stores, 5, 10).await;
        } else {
            let tail = stores.log.try_get_log_entries(31..).await.unwrap();
            apply(&stores, tail).await;
        }
        stores.close().await;
        digests.push(stores.stats.digests.lock().clone());
    }
    assert_eq!((digests[0].len(), &digests[0]), (2, &digests[1]));
}

#[tokio::test]
async fn from_version_2_much_placement_is_written_to_sled_however_heavy_writes_are() {
    let name = "books".parse().unwrap();
    let create = Proposal {
        command: state::Command::Change(Box::new(Change::CreateCollection {
            name,
            channels: 1,
            properties: Default::default(),
        })),
        ..put("", b"")
    };
    let bytes = crate::Bytes::from(minicbor::to_vec(create).unwrap());
    for (version, is_written) in [(ClusterVersion::V1, false), (ClusterVersion::V2, true)] {
        let dir = TempDir::new().unwrap();
        let stores = bootstrap(dir.path()).await;
        stores.applied.replace(Image {
            state: State::new(version),
            ..stores.applied.image()
        });
        stores.stats.busy.store(true, Relaxed);
        let events = &stores.applied.unflushed_events;
        events.store(MAX_UNFLUSHED_EVENTS - 1, Relaxed);
        assert!(!stores.is_flush_overdue());

        let bytes = bytes.clone();
        let create = entry(1, 1, Payload::Normal(Command { version, bytes }));
        apply(&stores, vec![create]).await;
        assert!(stores.request_flush() && !stores.is_flush_overdue());
        stores.close().await;
        let sled = SledCopy::load(&dir.path().join("sled"), stores.identity().raft_id, None);
        assert_eq!(sled.is_ok_and(|s| s.stored().index() == 1), is_written);
    }
}

#[test]
fn sled_keeps_release_1s_layout_until_the_version_is_raised() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("sled");
    let upgrade = Proposal {
        command: state::Command::Upgrade(ClusterVersion::V2),
        ..put("", b"")
    };
    let (mut sled, mut image) = (SledCopy::empty(&path, 7), Image::default());
    let steps = [(put("a", b"1"), "r"), (upgrade, "p"), (put("b", b"2"), "p")];
    for (index, (proposal, prefix)) in (1..).zip(steps) {
        image.last = Some(log_id(1, index));
        image.state.apply(position(image.last), proposal).unwrap();
        sled.flush(image.clone(), || {}).unwrap();
        drop(sled);

        let db = crate::storage::records::open(&path).unwrap();
        assert_eq!(db.scan_prefix(prefix).count() + 1, db.len());
        drop(db);
        sled = SledCopy::load(&path, 7, None).unwrap();
        assert!(sled.stored().state == image.state);
    }
}
