//! Applying entries: what readers see meanwhile, and what each cluster version does with a bad entry.

use std::collections::BTreeMap;

use tempfile::TempDir;

use super::fixture::{apply, bootstrap, entry, puts};
use crate::model::{ClusterVersion, ErrorKind};
use crate::storage::applied::Applied;
use crate::storage::types::{Command, Entry, Image, MemberRecord, Membership, Payload};

fn bootstrapped_with(versions: &[ClusterVersion]) -> Applied {
    let member = |&supported| MemberRecord {
        supported,
        ..MemberRecord::default()
    };
    let members: BTreeMap<u64, MemberRecord> = (1..).zip(versions.iter().map(member)).collect();
    let first = entry(1, 0, Payload::Membership(Membership::from(members)));
    let applied = Applied::new(Image::default(), crate::storage::History::in_memory());
    applied.apply(vec![first]).unwrap();
    applied
}

fn unreadable(version: ClusterVersion) -> Vec<Entry> {
    let bytes = "no command".into();
    vec![entry(1, 1, Payload::Normal(Command { version, bytes }))]
}

#[test]
fn an_unreadable_entry_is_refused_under_version_1() {
    let applied = bootstrapped_with(&[ClusterVersion::V2, ClusterVersion::V1]);
    let mut outcomes = applied.apply(unreadable(ClusterVersion::V1)).unwrap();
    let refusal = outcomes.remove(0).unwrap().unwrap_err();
    assert_eq!((refusal.kind(), applied.index()), (ErrorKind::Invalid, 1));
}

#[test]
fn an_unreadable_entry_stops_the_member_from_version_2() {
    for version in [ClusterVersion::V1, ClusterVersion::V2] {
        let applied = bootstrapped_with(&[ClusterVersion::V2]);
        assert!(applied.apply(unreadable(version)).is_err());
        assert_eq!(applied.index(), 0);
    }
}

#[tokio::test]
async fn entries_are_applied_while_a_reader_looks_and_its_state_does_not_change() {
    let dir = TempDir::new().unwrap();
    let stores = bootstrap(dir.path()).await;
    let entries = puts(&stores, 3, 10);
    stores.applied.read(|state, _| {
        let before = state.kv.revision();
        stores.applied.apply(entries).unwrap();
        assert_eq!(state.kv.revision(), before);
        assert_eq!(stores.applied.image().state.kv.revision(), before + 3);
    });
    stores.close().await;
}

#[tokio::test]
async fn a_run_of_entries_longer_than_a_batch_is_applied_whole() {
    let dir = TempDir::new().unwrap();
    let stores = bootstrap(dir.path()).await;
    let before = stores.applied.image().state.kv.revision();
    apply(&stores, puts(&stores, 700, 8 << 10)).await;
    assert_eq!(stores.applied.index(), 700);
    assert_eq!(stores.applied.image().state.kv.revision(), before + 700);
    stores.close().await;
}
