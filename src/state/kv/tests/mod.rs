//! Compares the store with a model that keeps a full copy of every revision, and tests each of its rules.

mod steps;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::model::kv::*;
use crate::model::{ClusterVersion, Error, ErrorKind, Settings, Token, cbor};
use crate::state::{Placement, Position};

#[derive(Default)]
struct TestStore {
    store: Store,
    settings: Settings,
    index: u64,
    /// Whether cluster version 1 is in force.
    v1: bool,
}

impl TestStore {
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
        let (index, settings) = (self.index, &self.settings);
        let version = match self.v1 {
            true => ClusterVersion::V1,
            false => ClusterVersion::LATEST,
        };
        let position = Position { index, term: 1 };
        let reply = self.store.execute(position, 0, command, settings, version);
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

    /// Brings `records` from the state `before` up to the current one.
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
        let mut db = TestStore::with(1 << 20, [0, 5, 100, 400][seed as usize]);
        db.v1 = seed % 2 == 0;
        let mut seen = BTreeMap::from([(1, Vec::new())]);
        let mut records = BTreeMap::new();
        for step in 0..1500 {
            let before = db.store.clone();
            db.run(random_command(&mut rng, before.revision()));
            seen.insert(db.store.revision(), db.get(Get::prefix("")).unwrap());
            db.save(&before, &mut records);

            let at = rng.random_range(1..=db.store.revision());
            let expected = if at < db.store.compacted() {
                Err(Refusal::Compacted)
            } else {
                Ok(seen[&at].clone())
            };
            assert_eq!(
                db.get(Get::prefix("").at(at)),
                expected,
                "seed {seed}, step {step}"
            );
            if step % 25 == 0 {
                check_events(&db, &seen, at.max(2));
                check_records(&db.store, &records);
            }
        }
        assert!(db.store.meta.swept.revision > 0, "seed {seed} never swept");
    }
}

/// Replaying the events from `from` on the entries before it gives the newest entries.
fn check_events(db: &TestStore, seen: &BTreeMap<Revision, Vec<Entry>>, from: Revision) {
    let Ok(events) = db.events(from) else {
        return assert!(from < db.store.compacted());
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
        seen[&db.store.revision()]
    );
}

fn check_records(store: &Store, records: &BTreeMap<Vec<u8>, Vec<u8>>) {
    assert_eq!(&load(records.iter()), store);
    assert_eq!(&load(records.iter().rev()), store);
}

fn load<'a>(records: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>) -> Store {
    let mut store = Store::default();
    records.for_each(|(key, value)| assert_eq!(store.load(key, value), Ok(true)));
    store
}

#[test]
fn every_version_of_a_key_that_is_often_written_is_found() {
    let (mut db, mut records) = (TestStore::with(1 << 20, 0), BTreeMap::new());
    for revision in 2..200 {
        match revision % 70 {
            0 => db.run(Command::Delete(Delete::new("k"))),
            _ => db.put("k", revision.to_string()),
        };
    }
    for revision in 2..200 {
        let found = db.get(Get::new("k").at(revision)).unwrap();
        let found = found.first().map(|entry| entry.mod_revision);
        assert_eq!(found, (revision % 70 != 0).then_some(revision));
    }
    db.save(&Store::default(), &mut records);
    check_records(&db.store, &records);
}

#[test]
fn a_second_record_of_a_change_or_a_lease_is_refused() {
    let (mut db, mut records) = (TestStore::with(1 << 20, 0), BTreeMap::new());
    db.put("k", "v");
    db.grant(7);
    db.save(&Store::default(), &mut records);
    let mut store = load(records.iter());
    let errors = (records.iter()).filter_map(|(key, value)| store.load(key, value).err());
    let expected = ["one change of a key", "one lease"];
    assert_eq!(
        Vec::from_iter(errors),
        expected.map(|what| Error::internal(format!("two records are for {what}")))
    );
    assert_eq!(store, db.store);
}

#[test]
fn a_full_store_refuses_growth_and_takes_writes_again_after_a_delete() {
    let mut db = TestStore::with(3000, 0);
    db.put("a", [0; 1000]);
    db.put("b", [0; 1000]);
    let full = Reply::Refused(Refusal::NoSpace);
    assert_eq!(db.put("c", [0; 1000]), full);
    assert_eq!(
        db.run(Command::Txn(
            Txn::new()
                .then(Put::new("c", ""))
                .then(Put::new("d", [0; 1000]))
        )),
        full
    );

    db.settings.kv_quota = 1;
    assert!(
        matches!(db.put("a", [1; 1000]), Reply::Put(_)),
        "it does not grow"
    );
    assert!(matches!(
        db.run(Command::Delete(Delete::new("a"))),
        Reply::Delete(_)
    ));
    db.settings.kv_quota = 3000;
    assert!(matches!(db.put("c", [0; 1000]), Reply::Put(_)));
}

#[test]
fn history_levels_off_by_count_and_by_bytes() {
    let mut db = TestStore::with(1 << 20, 500);
    for round in 0..3000 {
        db.put(&format!("k{round}"), "v");
        db.run(Command::Delete(Delete::new(format!("k{round}"))));
        assert!(
            db.store.log.len() < 600 && db.store.newest.summary(index::ALL_KEYS).versions < 300
        );
        assert!(db.store.compacted() <= (db.store.revision() - 500).max(0));
    }
    db.settings.kv_history = 0;
    for _ in 0..80 {
        db.put("big", vec![0; 512 << 10]);
        assert!(db.store.history_bytes() <= 17 << 20);
    }
    assert_eq!(db.events(6000), Err(Refusal::Compacted));
}

#[test]
fn a_large_compaction_is_freed_in_bounded_steps() {
    let mut db = TestStore::with(1 << 30, 0);
    for _ in 0..20_000 {
        db.put("k", "v");
    }
    db.run(Command::Compact(db.store.revision()));
    assert_eq!(db.get(Get::new("k").at(20_000)), Err(Refusal::Compacted));
    let mut sweeps = 0;
    while db.store.needs_sweep(&db.settings) {
        db.run(Command::Sweep);
        sweeps += 1;
    }
    assert!(
        sweeps >= 4 && db.store.log.len() < 400,
        "{sweeps} sweeps left {}",
        db.store.log.len()
    );
}

#[test]
fn a_watch_that_keeps_up_survives_a_compaction_in_the_same_batch() {
    let mut db = TestStore::default();
    db.put("a", "1");
    db.run(Command::Delete(Delete::new("a")));
    db.put("b", "2");
    db.run(Command::Compact(4));
    assert_eq!(db.events(2).unwrap().len(), 3);
}

#[test]
fn an_expiry_is_ignored_in_another_term_and_for_another_grant() {
    let mut db = TestStore::default();
    let id = db.grant(7);
    db.run(Command::Revoke(id));
    db.grant(7);
    db.run(Command::Put(Put::new("k", "v").lease(id)));
    for (term, granted_at, left) in [(1, 1, 1), (2, 3, 1), (1, 3, 0)] {
        db.run(Command::Expire {
            term,
            leases: vec![LeaseGrant { id, granted_at }],
        });
        assert_eq!(db.get(Get::new("k")).unwrap().len(), left);
    }
    assert_eq!(db.store.live_bytes(), 0);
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
        None,
        &Placement::default(),
    );
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::StaleToken);
    assert_eq!(store, Store::default());
}

#[test]
fn after_a_jump_no_earlier_revision_is_readable_or_used_again() {
    let mut db = TestStore::default();
    db.put("k", "v");
    db.store.jump(1000);
    assert_eq!(db.get(Get::new("k").at(500)), Err(Refusal::Compacted));
    assert_eq!(db.get(Get::new("k")).unwrap()[0].mod_revision, 2);
    assert_eq!(
        db.put("k", "w"),
        Reply::Put(Written {
            revision: 1003,
            previous: None
        })
    );
    db.store.jump(u64::MAX);
    db.store.jump(u64::MAX);
    assert!(matches!(db.put("k", "x"), Reply::Put(written) if written.revision > 1003));
}
