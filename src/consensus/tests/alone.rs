//! A member with no port, on the real stores.

use tempfile::TempDir;

use crate::consensus::{Consensus, Options};
use crate::model::ErrorKind;
use crate::storage::tests::put;
use crate::storage::{recover, restore};

pub(super) async fn start(dir: &TempDir) -> Consensus {
    let options = Options::new("m1", "");
    Consensus::start(options, dir.path()).await.unwrap()
}

async fn revision(member: &Consensus) -> i64 {
    member.read_barrier().await.unwrap();
    member.read(|state, _| state.kv.revision())
}

#[tokio::test]
async fn a_member_restarts_on_its_directory_with_no_pause() {
    let dir = TempDir::new().unwrap();
    for round in 0..5 {
        let member = start(&dir).await;
        assert_eq!(revision(&member).await, 1 + round);
        member.propose(put("k", b"v")).await.unwrap().1.unwrap();
        member.shutdown().await;
        let error = member.propose(put("k", b"v")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_restore_and_a_recovery_keep_the_id_and_raise_the_epoch_the_term_and_the_revision() {
    let (old, new) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let member = start(&old).await;
    member.propose(put("k", b"v")).await.unwrap().1.unwrap();
    let (mut frames, mut bytes) = (member.backup().await.unwrap(), Vec::new());
    while let Some(frame) = frames.recv().await {
        bytes.extend_from_slice(&frame);
    }
    let (later, _) = member.propose(put("k", b"later")).await.unwrap();
    let (cluster, issued) = (member.cluster().unwrap(), revision(&member).await);
    member.shutdown().await;

    let backup = old.path().join("backup");
    std::fs::write(&backup, bytes).unwrap();
    restore(&backup, new.path(), "m1", None, None).unwrap();
    recover(old.path(), None).unwrap();
    for dir in [&old, &new, &old, &new] {
        let member = start(dir).await;
        assert!(revision(&member).await > issued);
        let restored = member.cluster().unwrap();
        assert!(restored.id == cluster.id && restored.epoch > cluster.epoch);
        assert!(member.state().1.term > later.term && member.state().1.index > later.index);
        member.shutdown().await;
    }
}

#[tokio::test]
async fn unusable_options_are_refused_before_the_directory_is_touched() {
    let dir = TempDir::new().unwrap();
    let mut too_short = Options::new("m1", "");
    too_short.timing.election_timeout = too_short.timing.heartbeat_interval;
    for options in [Options::new("m 1", ""), too_short] {
        let started = Consensus::start(options, &dir.path().join("data")).await;
        assert_eq!(started.err().unwrap().kind(), ErrorKind::Invalid);
    }
    assert!(!dir.path().join("data").exists());
}
