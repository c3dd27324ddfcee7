//! The store against a model that keeps a full copy of every revision, and its rules one by one.

mod steps;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::model::kv::*;
use crate::model::{ClusterVersion, ErrorKind, Settings, Token, cbor};
use crate::state::{Placement, Position};

#[derive(Default)]
struct Rig {
    store: Store,
    settings: Settings,
    index: u64,
    /// Whether cluster version 1 is in force.
    v1: bool,
}

impl Rig {
    fn with(kv_quota: u64, kv_history: u64) -> Self {
        Self {
            settings: Settings {
                kv_quota,
                kv_history,
                ..Settings::default()
            },
            ..Self::default()
        }
    }

    fn run(&mut self, command: Command) -> Reply {
        assert_eq!(cbor::decode(&cbor::encode(&command)), Ok(command.clone()));
        self.index += 1;
        let before = self.store.clone();
        let reply = self.store.execute(
            Position {
                index: self.index,
                term: 1,
            },
            0,
            command,
            &self.settings,
            if self.v1 {
                ClusterVersion::V1
            } else {
                ClusterVersion::LATEST
            },
        );
        if matches!(reply, Reply::Refused(_)) {
            assert_eq!(self.store, before, "a refusal changed the store");
        }
        assert_eq!(cbor::decode(&cbor::encode(&reply)), Ok(reply.clone()));
        reply
    }

    fn put(&mut self, key: &str, value: impl AsRef<[u8]>) -> Reply {
        self.run(Command::Put(Put::new(key, value)))
    }

    fn grant(&mut self, id: i64) -> LeaseId {
        match self.run(Command::Grant {
            id: LeaseId::new(id),
            ttl_secs: 5,
        }) {
            Reply::Granted { id, .. } => id,
            other => panic!("{other:?}"),
        }
    }

    fn get(&self, get: Get) -> Result<Vec<Entry>, Refusal> {
        self.store
            .get(&get, &mut { Budget::FULL })
            .map(|page| page.entries)
    }

    fn events(&self, from: Revision) -> Result<Vec<Event>, Refusal> {
        let (mut all, mut from) = (Vec::new(), Cursor::at(from));
        while from.revision() <= self.store.revision() {
            let (events, next) = self
                .store
                .events(&Watch::prefix("").with_previous(), &from)?;
            all.extend(events);
            from = next;
        }
        Ok(all)
    }

    /// Brings `records` from the state `before` up to the present one.
    fn save(&self, before: &Store, records: &mut BTreeMap<Vec<u8>, Vec<u8>>) {
        self.store.changes_since(before, &mut |change| {
            let old = match change.new {
                Some(new) => records.insert(change.key, new),
                None => records.remove(&change.key),
            };
            assert_eq!(old, change.old);
        });
    }
}

fn random_command(rng: &mut StdRng, revision: Revision) -> Command {
    let key = |rng: &mut StdRng| [b'a' + rng.random_range(0..3), b'a' + rng.random_range(0..4)];
    let lease = |rng: &mut StdRng| LeaseId::new(rng.random_range(1..4)).unwrap();
    let put = |rng: &mut StdRng| Put::new(key(rng), vec![7; rng.random_range(0..9)]);
    let delete = |rng: &mut StdRng| Delete::new(KeyRange::between(key(rng), key(rng)));
    match rng.random_range(0..20) {
        0 => Command::Grant {
            id: Some(lease(rng)),
            ttl_secs: 5,
        },
        1 => Command::Revoke(lease(rng)),
        2 => Command::Compact(revision - rng.random_range(-1..300)),
        3 => Command::Sweep,
        4 | 5 => Command::Delete(delete(rng)),
        6 => Command::Txn(
            Txn::new()
                .then(delete(rng))
                .then(put(rng))
                .then(delete(rng)),
        ),
        7 => Command::Txn(Txn::new().then(put(rng)).then(put(rng).keep_lease())),
        8..12 => Command::Put(put(rng).lease(lease(rng))),
        _ => Command::Put(put(rng)),
    }
}

#[test]
fn history_watches_and_records_agree_with_what_was_read_at_the_time() {
    for seed in 0..4 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut testbed = Rig::with(1 << 20, [0, 5, 100, 400][seed as usize]);
        testbed.v1 = seed % 2 == 0;
        let mut seen = BTreeMap::from([(1, Vec::new())]);
        let mut records = BTreeMap::new();
        for step in 0..1500 {
            let before = testbed.store.clone();
            testbed.run(random_command(&mut rng, before.revision()));
            seen.insert(
                testbed.store.revision(),
                testbed.get(Get::prefix("")).unwrap(),
            );
            testbed.save(&before, &mut records);

            let at = rng.random_range(1..=testbed.store.revision());
            let expected = if at < testbed.store.compacted() {
                Err(Refusal::Compacted)
            } else {
                Ok(seen[&at].clone())
            };
            assert_eq!(
                testbed.get(Get::prefix("").at(at)),
                expected,
                "seed {seed}, step {step}"
            );
            if step % 25 == 0 {
                check_events(&testbed, &seen, at.max(2));
                check_records(&testbed.store, &records);
            }
        }
        assert!(
            testbed.store.clock.swept.revision > 0,
            "seed {seed} never swept"
        );
    }
}

/// Replaying the events from `from` on the entries before it gives the newest entries.
fn check_events(testbed: &Rig, seen: &BTreeMap<Revision, Vec<Entry>>, from: Revision) {
    let Ok(events) = testbed.events(from) else {
        return assert!(from < testbed.store.compacted());
    };
    let mut entries: BTreeMap<_, _> = seen[&(from - 1)]
        .iter()
        .map(|e| (e.key.clone(), e.clone()))
        .collect();
    for event in events {
        let before = seen[&(event.revision() - 1)]
            .iter()
            .find(|entry| entry.key == event.entry.key);
        assert_eq!(event.previous.as_ref(), before);
        match event.is_delete() {
            true => entries.remove(&event.entry.key),
            false => entries.insert(event.entry.key.clone(), event.entry),
        };
    }
    assert_eq!(
        Vec::from_iter(entries.into_values()),
        seen[&testbed.store.revision()]
    );
}

fn check_records(store: &Store, records: &BTreeMap<Vec<u8>, Vec<u8>>) {
    let (mut forwards, mut backwards) = (Store::default(), Store::default());
    records
        .iter()
        .for_each(|(key, value)| assert_eq!(forwards.load(key, value), Ok(true)));
    records
        .iter()
        .rev()
        .for_each(|(key, value)| assert_eq!(backwards.load(key, value), Ok(true)));
    assert_eq!(&forwards, store);
    assert_eq!(&backwards, store);
}

#[test]
fn a_full_store_refuses_growth_and_takes_writes_again_after_a_delete() {
    let mut testbed = Rig::with(3000, 0);
    testbed.put("a", [0; 1000]);
    testbed.put("b", [0; 1000]);
    let full = Reply::Refused(Refusal::NoSpace);
    assert_eq!(testbed.put("c", [0; 1000]), full);
    assert_eq!(
        testbed.run(Command::Txn(
            Txn::new()
                .then(Put::new("c", ""))
                .then(Put::new("d", [0; 1000]))
        )),
        full
    );

    testbed.settings.kv_quota = 1;
    assert!(
        matches!(testbed.put("a", [1; 1000]), Reply::Put(_)),
        "it does not grow"
    );
    assert!(matches!(
        testbed.run(Command::Delete(Delete::new("a"))),
        Reply::Delete(_)
    ));
    testbed.settings.kv_quota = 3000;
    assert!(matches!(testbed.put("c", [0; 1000]), Reply::Put(_)));
}

#[test]
fn history_levels_off_by_count_and_by_bytes() {
    let mut testbed = Rig::with(1 << 20, 500);
    for round in 0..3000 {
        testbed.put(&format!("k{round}"), "v");
        testbed.run(Command::Delete(Delete::new(format!("k{round}"))));
        assert!(
            testbed.store.log.len() < 600
                && testbed.store.newest.summary(index::ALL_KEYS).versions < 300
        );
        assert!(testbed.store.compacted() <= (testbed.store.revision() - 500).max(0));
    }
    testbed.settings.kv_history = 0;
    for _ in 0..80 {
        testbed.put("big", vec![0; 512 << 10]);
        assert!(testbed.store.history_bytes() <= 17 << 20);
    }
    assert_eq!(testbed.events(6000), Err(Refusal::Compacted));
}

#[test]
fn a_large_compaction_is_freed_in_bounded_steps() {
    let mut testbed = Rig::with(1 << 30, 0);
    for _ in 0..20_000 {
        testbed.put("k", "v");
    }
    testbed.run(Command::Compact(testbed.store.revision()));
    assert_eq!(
        testbed.get(Get::new("k").at(20_000)),
        Err(Refusal::Compacted)
    );
    let mut sweeps = 0;
    while testbed.store.needs_sweep(&testbed.settings) {
        testbed.run(Command::Sweep);
        sweeps += 1;
    }
    assert!(
        sweeps >= 4 && testbed.store.log.len() < 400,
        "{sweeps} sweeps left {}",
        testbed.store.log.len()
    );
}

#[test]
fn a_watch_that_keeps_up_survives_a_compaction_in_the_same_batch() {
    let mut testbed = Rig::default();
    testbed.put("a", "1");
    testbed.run(Command::Delete(Delete::new("a")));
    testbed.put("b", "2");
    testbed.run(Command::Compact(4));
    assert_eq!(testbed.events(2).unwrap().len(), 3);
}

#[test]
fn an_expiry_is_void_in_another_term_and_for_another_grant() {
    let mut testbed = Rig::default();
    let id = testbed.grant(7);
    testbed.run(Command::Revoke(id));
    testbed.grant(7);
    testbed.run(Command::Put(Put::new("k", "v").lease(id)));
    for (term, granted_at, left) in [(1, 1, 1), (2, 3, 1), (1, 3, 0)] {
        testbed.run(Command::Expire {
            term,
            leases: vec![LeaseGrant { id, granted_at }],
        });
        assert_eq!(testbed.get(Get::new("k")).unwrap().len(), left);
    }
    assert_eq!(testbed.store.live_bytes(), 0);
}

#[test]
fn a_transaction_under_a_token_that_no_owner_holds_runs_neither_branch() {
    let mut store = Store::default();
    let nested = Txn::new().as_owner("books", 0, Token(1));
    let txn = Txn::new().then(Put::new("k", "v")).otherwise(nested);
    let outcome = store.apply(
        Position { index: 1, term: 1 },
        0,
        Command::Txn(txn),
        &Placement::default(),
    );
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::StaleToken);
    assert_eq!(store, Store::default());
}

#[test]
fn after_a_jump_no_earlier_revision_is_readable_or_used_again() {
    let mut testbed = Rig::default();
    testbed.put("k", "v");
    testbed.store.jump(1000);
    assert_eq!(testbed.get(Get::new("k").at(500)), Err(Refusal::Compacted));
    assert_eq!(testbed.get(Get::new("k")).unwrap()[0].mod_revision, 2);
    assert_eq!(
        testbed.put("k", "w"),
        Reply::Put(Written {
            revision: 1003,
            previous: None
        })
    );
    testbed.store.jump(u64::MAX);
    testbed.store.jump(u64::MAX);
    assert!(matches!(testbed.put("k", "x"), Reply::Put(written) if written.revision > 1003));
}
