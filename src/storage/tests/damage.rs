//! Each kind of file, cut short or with a bit flipped. `SHARDWRIGHT_DAMAGES` is the number of trials for each.

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::fixture::{copy, files, reopen, used_directory};
use super::size_from_env;
use crate::state::State;
use crate::storage::StorageError;

#[derive(Clone, Copy, Debug)]
enum Damage {
    Flip,
    Cut,
}

fn damage(path: &Path, kind: Damage, rng: &mut StdRng) {
    let file = files(path).choose(rng).unwrap().clone();
    let mut bytes = fs::read(&file).unwrap();
    // sled's file is mostly room that it has not used.
    let used = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 1;
    let at = rng.random_range(0..used);
    match kind {
        Damage::Flip => bytes[at] ^= 1 << rng.random_range(0..8),
        Damage::Cut => bytes.truncate(at),
    }
    fs::write(file, bytes).unwrap();
}

/// Damages the file `name` in copies of one directory, after deleting `gone`. `right` is given the original state and
/// the result of reopening.
async fn trials(
    name: &str,
    gone: &[&str],
    damages: &[Damage],
    right: fn(&State, &Result<State, StorageError>) -> bool,
) {
    let original = TempDir::new().unwrap();
    let state = used_directory(original.path()).await;
    for seed in 0..size_from_env("SHARDWRIGHT_DAMAGES", 10) {
        let dir = TempDir::new().unwrap();
        copy(original.path(), dir.path());
        gone.iter()
            .for_each(|name| fs::remove_dir_all(dir.path().join(name)).unwrap());
        let kind = damages[seed as usize % damages.len()];
        damage(
            &dir.path().join(name),
            kind,
            &mut StdRng::seed_from_u64(seed),
        );
        let outcome = reopen(dir.path()).await.map(|(state, _)| state);
        assert!(
            right(&state, &outcome),
            "seed {seed}, {kind:?}: {:?}",
            outcome.map(|state| state.kv.revision())
        );
    }
}

fn whole(state: &State, outcome: &Result<State, StorageError>) -> bool {
    outcome.as_ref().is_ok_and(|found| found == state)
}

fn reported(_: &State, outcome: &Result<State, StorageError>) -> bool {
    matches!(outcome, Err(StorageError::Damaged { .. }))
}

#[tokio::test]
async fn damage_to_sled_loses_nothing() {
    trials("sled", &[], &[Damage::Flip, Damage::Cut], whole).await;
}

#[tokio::test]
async fn a_damaged_snapshot_is_repaired_from_sled() {
    trials("snapshot", &[], &[Damage::Flip, Damage::Cut], whole).await;
}

#[tokio::test]
async fn a_damaged_snapshot_without_sled_is_reported() {
    trials(
        "snapshot",
        &["sled"],
        &[Damage::Flip, Damage::Cut],
        reported,
    )
    .await;
}

#[tokio::test]
async fn a_damaged_identity_is_reported() {
    trials("member", &[], &[Damage::Flip, Damage::Cut], reported).await;
}

#[tokio::test]
async fn a_flipped_bit_in_the_log_is_reported() {
    trials("log", &[], &[Damage::Flip], reported).await;
}

#[tokio::test]
async fn a_sole_voters_log_that_is_cut_short_is_reported_or_has_lost_no_entry() {
    trials("log", &[], &[Damage::Cut], |state, outcome| {
        whole(state, outcome)
            || reported(state, outcome)
            || matches!(outcome, Err(StorageError::Shortened { .. }))
    })
    .await;
}

/// A power cut also leaves a short log, so it cannot be refused. Peers detect the loss of entries that were synced.
#[tokio::test]
async fn without_sled_a_log_that_is_cut_short_gives_an_earlier_state_that_has_all_of_the_snapshot()
{
    trials("log", &["sled"], &[Damage::Cut], |state, outcome| {
        let last = state.kv.revision();
        reported(state, outcome)
            || outcome
                .as_ref()
                .is_ok_and(|found| (last - 10..=last).contains(&found.kv.revision()))
    })
    .await;
}
