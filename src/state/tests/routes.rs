//! A route shows one whole version of a channel.

use super::*;
impl Log {
    /// With one replica on the nodes `a` and `b`, whose reader `a` serves.
    fn loaded() -> Self {
        let mut log = Self::with_nodes(&["a", "b"]);
        log.change(load_books(LoadEdit::default())).unwrap();
        assert!(log.set_replica(1, &["a", "b"]));
        log.place(READER, "a");
        log.report("a", Phase::Loading, Reported::Serving);
        log
    }

    /// The route's segments, after it has advanced as far as it can.
    fn route(&mut self) -> Option<Vec<String>> {
        self.advance_route();
        let route = self.books().complete_route(REPLICA, 0)?;
        let names = route.segments.iter().map(|(s, _)| s.name.to_string());
        Some(names.collect())
    }
}

#[test]
fn a_compaction_shows_all_at_once_and_its_inputs_are_then_forgotten() {
    let mut log = Log::loaded();
    log.edit(&["s1"], &[]).unwrap();
    log.serve("s1", "a");
    assert_eq!(log.route().unwrap(), ["s1"]);

    log.edit(&["s2", "s3"], &["s1"]).unwrap();
    log.serve("s2", "a");
    assert_eq!(log.route().unwrap(), ["s1"]);
    log.serve("s3", "b");
    assert_eq!(log.route().unwrap(), ["s2", "s3"]);

    let item = log.copy("s1");
    assert!(
        log.edit(&["s1"], &[]).is_err(),
        "a node still holds the old s1"
    );
    log.step(Step::Retire {
        item,
        reason: Reason::Unwanted,
    });
    log.step(Step::Release {
        item,
        id: log.books().slots[&item].assignments[0].id,
    });
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.books().segments.len(), 2);
}

#[test]
fn a_plan_that_was_made_before_a_route_became_complete_cannot_end_it() {
    let mut log = Log::loaded();
    log.edit(&["s1"], &[]).unwrap();
    log.serve("s1", "a");
    assert_eq!(log.route().unwrap(), ["s1"]);
    for item in [READER, log.copy("s1")] {
        let reason = Reason::Unwanted;
        assert!(!log.step(Step::Retire { item, reason }));
    }
    assert_eq!(log.route().unwrap(), ["s1"]);
}

#[test]
fn a_route_advances_although_commits_outpace_loads() {
    let mut log = Log::loaded();
    log.edit(&["s0"], &[]).unwrap();
    for n in 0..5 {
        log.route();
        log.edit(&[&format!("s{}", n + 1)], &[]).unwrap();
        log.serve(&format!("s{n}"), "a");
    }
    assert_eq!(log.route().unwrap(), ["s0", "s1", "s2", "s3", "s4"]);
}

#[test]
fn a_moved_reader_serves_until_its_successor_does_and_then_lingers() {
    let mut log = Log::loaded();
    log.place(READER, "b");
    assert_eq!(log.show(READER), ["a Serving", "b Loading"]);
    log.report("b", Phase::Loading, Reported::Serving);
    assert_eq!(log.show(READER), ["a Lingering", "b Serving"]);
    log.end_lease("b", 1);
    log.place(READER, "a");
    assert_eq!(log.show(READER), ["a Serving"]);
}

#[test]
fn a_returning_node_has_its_copy_adopted_under_the_same_id() {
    let mut log = Log::loaded();
    let id = log.books().slots[&READER].assignments[0].id;
    log.end_lease("a", 1);
    assert_eq!(log.route(), None);
    log.register("a", 1);
    log.set_replica(1, &["a", "b"]);
    assert!(!log.adopt(READER, "b"));
    assert!(log.adopt(READER, "a"));
    assert_eq!(log.books().slots[&READER].serving().unwrap().id, id);
}

#[test]
fn a_node_neither_joins_two_replicas_nor_leaves_one_that_it_serves() {
    let mut log = Log::loaded();
    assert!(!log.set_replica(2, &["b"]));
    assert!(!log.set_replica(1, &["b"]));
    assert!(log.set_replica(1, &["a"]));
    assert!(log.set_replica(2, &["b"]));
}
