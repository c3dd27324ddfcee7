//! Releases, drops and deaths take effect in one small entry, and are torn down in small steps.

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::*;
use crate::model::Token;
const SEGMENTS: usize = 600;
const STEP: u32 = 20;
/// A step's slots, or 8 times as many deleted records, with the records that say how far it came.
const RECORDS_PER_ENTRY: usize = 8 * STEP as usize + 4;

type Trigger = fn(&mut Log);

fn release(log: &mut Log) {
    log.change(Change::ReleaseCollection { name: books() })
        .unwrap();
}

fn drop_books(log: &mut Log) {
    log.change(Change::DropCollection { name: books() })
        .unwrap();
}

fn load(log: &mut Log) {
    log.change(load_books(LoadEdit::default())).unwrap();
}

fn remove(log: &mut Log) {
    log.change(on_node("a", NodeAction::Remove)).unwrap();
}

impl Log {
    /// `a` serves all of channel 0 of `books`, and became its owner last. `b` is idle.
    fn serving(version: ClusterVersion) -> Self {
        let mut log = Self::at(version).having(&["a", "b"]);
        let segments = Vec::from_iter((0..SEGMENTS).map(|n| format!("s{n}")));
        let add = segments.iter().map(|id| name(id));
        log.change(edit_segments(add, 1, &[])).unwrap();
        load(&mut log);
        assert!(log.set_replica(1, &["a", "b"]));
        assert!(log.place(READER, "a"));
        for segment in &segments {
            assert!(log.place(log.copy(segment), "a"));
        }
        log.report("a", Phase::Loading, Reported::Serving);
        assert!(log.advance_route());
        log.own("a");
        assert!(log.has_route());
        log.tears_down = false;
        log
    }

    fn has_route(&self) -> bool {
        let placement = &self.state.placement;
        let mut collections = placement.collections.values();
        collections.any(|c| placement.live_route(c, REPLICA, 0).is_some())
    }

    /// How many records `act` changes.
    fn records_changed(&mut self, act: impl FnOnce(&mut Self)) -> usize {
        let (before, mut count) = (self.state.clone(), 0);
        act(self);
        self.state.changes_since(&before, &mut |_| count += 1);
        count
    }

    /// Takes steps until none is left, each of them small. Returns how many.
    fn tear_down(&mut self) -> usize {
        let mut steps = 0;
        while self.state.placement.has_teardown() {
            let changed = self.records_changed(|log| log.observe(Fact::Teardown { limit: STEP }));
            assert!(
                (1..=RECORDS_PER_ENTRY).contains(&changed),
                "a step changed {changed} records"
            );
            steps += 1;
        }
        steps
    }
}

#[test]
fn routes_end_in_one_small_entry_and_small_steps_reach_what_version_1_does_at_once() {
    let triggers: [Trigger; 5] = [
        release,
        drop_books,
        remove,
        |log| log.end_lease("a", 1),
        |log| log.register("a", 2),
    ];
    for trigger in triggers {
        let [mut old, mut new] = [ClusterVersion::V1, ClusterVersion::V2].map(Log::serving);
        assert!(old.records_changed(trigger) > SEGMENTS && !old.state.placement.has_teardown());
        assert!(new.records_changed(trigger) <= 8 && !new.has_route());
        assert!(new.tear_down() >= SEGMENTS / STEP as usize);
        let (old, new) = (old.state.placement, new.state.placement);
        assert_eq!(
            (old.collections, old.holdings),
            (new.collections, new.holdings)
        );
    }
}

#[test]
fn any_history_places_the_same_under_both_versions_once_its_teardowns_have_ended() {
    for seed in 0..10 {
        let mut logs = [ClusterVersion::V1, ClusterVersion::V2].map(|version| {
            (
                Log::at(version).having(&histories::NODES),
                StdRng::seed_from_u64(seed),
            )
        });
        for round in 0..400 {
            logs.iter_mut()
                .for_each(|(log, rng)| histories::act(log, rng));
            let [old, new] = [0, 1].map(|n| &logs[n].0.state.placement);
            assert_eq!(
                (&old.collections, &old.holdings, &old.dropped),
                (&new.collections, &new.holdings, &new.dropped),
                "seed {seed}, round {round}"
            );
        }
    }
}

#[test]
fn a_dead_owner_is_refused_at_once_and_is_the_first_to_be_torn_down() {
    let mut log = Log::serving(ClusterVersion::V2);
    log.end_lease("a", 1);
    let placement = &log.state.placement;
    assert!(placement.check_token(&books(), 0, Token(1)).is_err());
    assert_eq!(placement.live_owner(log.books(), 0), None);
    log.observe(Fact::Teardown { limit: 1 });
    assert_eq!(log.show(OWNER), [""; 0]);
    log.own("b");
    assert_eq!(log.show(OWNER), ["b Serving 2"]);
    assert_eq!(log.show(READER), ["a Serving"]);
}

#[test]
fn a_successor_that_died_or_restarted_is_not_granted_what_the_owner_gives_up() {
    let faults: [Trigger; 2] = [|log| log.end_lease("b", 1), |log| log.register("b", 2)];
    for fault in faults {
        let mut log = Log::serving(ClusterVersion::V2);
        assert!(log.place(OWNER, "b"));
        log.report("b", Phase::Loading, Reported::Prepared);
        fault(&mut log);
        log.report("a", Phase::Releasing, Reported::Released);
        assert_eq!(log.show(OWNER), [""; 0]);
    }
}

#[test]
fn a_grant_that_has_yet_to_be_fenced_still_waits_for_its_lease() {
    let mut log = Log::serving(ClusterVersion::V2);
    remove(&mut log);
    assert_eq!(
        log.state.placement.fenced_incarnations(log.id("a")),
        [Incarnation(1)]
    );
    assert!(log.place(OWNER, "b"));
    log.report("b", Phase::Loading, Reported::Prepared);
    log.tear_down();
    assert_eq!(log.show(OWNER), ["a Fenced 1", "b Prepared"]);
    log.end_lease("a", 1);
    log.tear_down();
    assert_eq!(log.show(OWNER), ["b Granted 2"]);
}

#[test]
fn a_node_that_comes_back_is_up_at_once_and_gets_work_after_its_teardown() {
    let mut log = Log::serving(ClusterVersion::V2);
    log.end_lease("a", 1);
    log.observe(Fact::Teardown { limit: STEP });
    log.register("a", 1);
    assert!(log.state.placement.nodes[&log.id("a")].is_up());
    assert!(!log.place(OWNER, "a"));
    log.tear_down();
    assert!(log.state.placement.holdings.is_empty());
    assert!(log.place(OWNER, "a"));
    assert!(log.adopt(READER, "a"));
}

#[test]
fn a_collection_that_is_loaded_again_or_made_again_is_accepted_and_waits() {
    let mut log = Log::serving(ClusterVersion::V2);
    release(&mut log);
    load(&mut log);
    assert!(!log.has_route() && !log.place(READER, "b"));
    log.tear_down();
    assert!(log.place(READER, "b"));

    drop_books(&mut log);
    log = log.having(&[]);
    log.tear_down();
    assert!(!log.place(OWNER, "b"));
    log.report("a", Phase::Releasing, Reported::Released);
    // The last report frees the name, and leaves the segments to later steps.
    let last = |log: &mut Log| log.report("b", Phase::Releasing, Reported::Released);
    assert!(log.records_changed(last) <= 3);
    assert!(log.place(OWNER, "b"));
    assert!(log.tear_down() > 1);
    assert_eq!(log.state.placement.collections.len(), 1);
}

#[test]
fn the_vacant_slots_of_a_removed_replica_go_in_steps() {
    let mut log = Log::serving(ClusterVersion::V2);
    log.end_lease("a", 1);
    log.tear_down();
    let step = Step::RemoveReplica { replica: REPLICA };
    assert!(log.records_changed(|log| assert!(log.step(step))) <= 5);
    assert!(log.tear_down() >= SEGMENTS / STEP as usize);
    assert_eq!((log.books().slots.len(), log.books().routes.len()), (1, 0));
}

#[test]
fn a_route_does_not_advance_to_a_segment_on_a_node_that_has_died() {
    let mut log = Log::serving(ClusterVersion::V2);
    log.edit(&["new"], &[]).unwrap();
    log.serve("new", "b");
    log.end_lease("b", 1);
    log.advance_route();
    assert!(log.has_route());
    log.tear_down();
    assert!(log.has_route());
}

#[test]
fn a_small_teardown_does_not_wait_for_a_large_one() {
    let mut log = Log::serving(ClusterVersion::V2);
    release(&mut log);
    log.end_lease("b", 1);
    log.observe(Fact::Teardown { limit: STEP });
    assert!(log.books().is_releasing() && !log.state.placement.is_lost(log.id("b")));
}

#[test]
fn version_1_has_no_steps() {
    let facts = vec![Fact::Teardown { limit: 1 }];
    let command = Command::Observe(Facts { term: TERM, facts });
    assert!(Log::at(ClusterVersion::V1).apply(None, command).is_err());
}
