//! Seeded fuzzing of the decoders of proposals, responses and records, and of `apply`. `SHARDWRIGHT_FUZZ_SEEDS` makes
//! it run longer.

pub(super) mod corpus;
mod mutate;

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::mutate::mutate;
use super::{Log, TERM, books, create_books, histories};
use crate::model::{RequestId, cbor};
use crate::state::placement::{Item, Reason, Step};
use crate::state::{Command, Loader, Outcome, Position, Proposal, State};

const ROUNDS: u64 = 400;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SHARDWRIGHT_FUZZ_SEEDS").map_or(25, |count| count.parse().unwrap())
}

/// A mutated proposal, if it still decodes. It bypasses the API's validation.
fn damaged(log: &Log, rng: &mut StdRng) -> Option<Proposal> {
    let mut commands = corpus::commands(log);
    let (item, node) = (Item::Owner { channel: 1 }, log.id("a"));
    commands.push(Command::Decide(log.decision(Step::Place {
        item,
        node,
        reason: Reason::Balance,
    })));
    let request = RequestId {
        client: rng.random_range(0..4),
        sequence: log.index,
        seen: log.index,
    };
    let mut bytes = cbor::encode(&Proposal {
        actor: None,
        scope: None,
        at_ms: log.index,
        request: rng.random_bool(0.3).then_some(request),
        command: commands.choose(rng).unwrap().clone(),
    });
    if rng.random_bool(0.8) {
        mutate(&mut bytes, rng);
    }
    cbor::decode(&bytes).ok()
}

/// Mixes damaged proposals into a busy history, and returns what became of each.
fn history(seed: u64) -> (State, Vec<Outcome>) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (mut log, mut outcomes) = (Log::with_nodes(&histories::NODES), Vec::new());
    for _ in 0..ROUNDS {
        let _ = log.change(create_books(2));
        // The settings may have become such that the collection can no longer be created.
        let has_books = |log: &Log| log.state.placement.collection_named(&books()).is_ok();
        if has_books(&log) {
            histories::act(&mut log, rng);
        }
        if !has_books(&log) {
            break;
        }
        let Some(proposal) = damaged(&log, rng) else {
            continue;
        };
        log.index += 1;
        let (before, position) = (
            log.state.clone(),
            Position {
                index: log.index,
                term: TERM,
            },
        );
        let apply = AssertUnwindSafe(|| log.state.apply(position, proposal.clone()));
        let outcome = catch_unwind(apply).unwrap_or_else(|_| panic!("seed {seed}: {proposal:?}"));
        let unchanged = (&before.placement, &before.kv) == (&log.state.placement, &log.state.kv);
        assert!(
            outcome.is_ok() || unchanged,
            "seed {seed}: half applied: {proposal:?}"
        );
        outcomes.push(outcome);
    }
    (log.state, outcomes)
}

fn records(state: &State) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut records = Vec::new();
    state.changes_since(&State::default(), &mut |change| {
        records.push((change.key, change.new.unwrap()))
    });
    records
}

fn load(records: &[(Vec<u8>, Vec<u8>)]) -> Option<State> {
    let mut loader = Loader::default();
    records
        .iter()
        .try_for_each(|(key, value)| loader.push(key, value))
        .ok()?;
    loader.finish().ok()
}

#[test]
fn no_proposal_panics_apply_or_leaves_a_state_that_a_restart_would_change() {
    let (mut applied, mut refused) = (0, 0);
    for seed in seeds() {
        let (state, outcomes) = history(seed);
        assert!(load(&records(&state)) == Some(state), "seed {seed}");
        applied += outcomes.iter().filter(|outcome| outcome.is_ok()).count();
        refused += outcomes.iter().filter(|outcome| outcome.is_err()).count();
    }
    let least = seeds().count() * ROUNDS as usize / 20;
    assert!(
        applied > least && refused > least,
        "{applied} applied, {refused} refused"
    );
}

#[test]
fn damaged_records_and_responses_are_refused_or_read_and_never_panic() {
    let (mut read, mut refused) = (0, 0);
    for seed in seeds().step_by(5) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (state, outcomes) = history(seed);
        for outcome in outcomes {
            let mut bytes = cbor::encode(&outcome);
            mutate(&mut bytes, rng);
            let _ = cbor::decode::<Outcome>(&bytes);
        }
        let valid = records(&state);
        for _ in 0..ROUNDS {
            let mut records = valid.clone();
            let (key, value) = &mut records[rng.random_range(0..valid.len())];
            mutate(if rng.random_bool(0.3) { key } else { value }, rng);
            match load(&records) {
                Some(_) => read += 1,
                None => refused += 1,
            }
        }
    }
    assert!(read > 0 && refused > 0, "{read} read, {refused} refused");
}
