//! A channel never has two grants.

use bytes::Bytes;

use super::*;
use crate::model::change::Commit;
use crate::model::{ErrorKind, Token};

fn commit(log: &mut Log, token: u64, checkpoint: &'static str) -> Outcome {
    let commit = Commit {
        collection: books(),
        channel: 0,
        token: Token(token),
        checkpoint: Bytes::from(checkpoint),
        add: Vec::new(),
        expected: None,
        uses: None,
        drop: Vec::new(),
    };
    log.apply(None, Command::Commit(Box::new(commit)))
}

#[test]
fn an_owner_is_revoked_once_its_successor_is_prepared_and_replaced_once_it_has_released() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    log.place(OWNER, "b");
    assert_eq!(log.show(OWNER), ["a Serving 1", "b Loading"]);
    log.report("b", Phase::Loading, Reported::Prepared);
    assert_eq!(log.show(OWNER), ["a Releasing 1", "b Prepared"]);
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.show(OWNER), ["b Granted 2"]);
}

#[test]
fn a_successor_that_fails_to_prepare_leaves_the_owner_alone() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    log.place(OWNER, "b");
    log.report("b", Phase::Loading, Reported::Failed("no\ndisk".into()));
    assert_eq!(log.show(OWNER), ["a Serving 1"]);
    assert_eq!(
        log.books().slots[&OWNER].failure.as_ref().unwrap().error,
        "no disk"
    );
}

#[test]
fn a_recovery_is_skipped_if_a_standby_has_taken_over_since_it_was_planned() {
    for reason in [Reason::Recovery, Reason::Retry, Reason::Unplaced] {
        let mut log = Log::with_standby(&["a", "b", "c"]);
        log.report("a", Phase::Serving, Reported::Failed("no disk".into()));
        assert_eq!(log.show(OWNER), ["b Warming"]);
        log.report("b", Phase::Warming, Reported::Prepared);
        let (item, node) = (OWNER, log.id("c"));
        assert!(!log.step(Step::Place { item, node, reason }));
        assert_eq!(log.show(OWNER), ["b Granted 2"]);
    }
}

#[test]
fn from_version_2_a_slow_load_that_has_ended_is_not_restarted_elsewhere() {
    for (version, has_ended, taken) in [
        (ClusterVersion::V2, false, true),
        (ClusterVersion::V2, true, false),
        (ClusterVersion::V1, true, true),
    ] {
        let mut log = Log::at(version).having(&["a", "b"]);
        log.place(OWNER, "a");
        if has_ended {
            log.report("a", Phase::Loading, Reported::Prepared);
        }
        let (item, node, reason) = (OWNER, log.id("b"), Reason::Slow);
        assert_eq!(log.step(Step::Place { item, node, reason }), taken);
    }
}

#[test]
fn a_slow_successor_that_is_prepared_by_now_is_not_replaced() {
    let mut log = Log::with_nodes(&["a", "b", "c"]);
    log.own("a");
    log.place(OWNER, "b");
    log.report("b", Phase::Loading, Reported::Prepared);
    let (item, node, reason) = (OWNER, log.id("c"), Reason::Slow);
    assert!(!log.step(Step::Place { item, node, reason }));
    assert_eq!(log.show(OWNER), ["a Releasing 1", "b Prepared"]);
}

#[test]
fn the_next_owner_starts_from_the_checkpoint_committed_while_releasing() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    log.place(OWNER, "b");
    log.report("b", Phase::Loading, Reported::Prepared);
    assert_eq!(
        commit(&mut log, 1, "last"),
        Ok(Reply::Committed { version: 1 })
    );
    log.report("a", Phase::Releasing, Reported::Released);

    assert_eq!(
        commit(&mut log, 1, "late").unwrap_err().kind(),
        ErrorKind::StaleToken
    );
    commit(&mut log, 2, "newer").unwrap();
    let placement = &log.state.placement;
    let (id, held) = placement.held_by(log.id("b")).next().unwrap();
    assert_eq!(placement.load_command(id, held).unwrap().checkpoint, "last");
}

#[test]
fn a_new_incarnation_waits_for_the_lease_of_the_old_one() {
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    log.register("a", 2);
    log.place(OWNER, "a");
    log.report("a", Phase::Loading, Reported::Prepared);
    log.report("a", Phase::Fenced, Reported::Released);
    assert_eq!(log.show(OWNER), ["a Fenced 1", "a Prepared"]);
    log.end_lease("a", 1);
    assert_eq!(log.show(OWNER), ["a Granted 2"]);
}

#[test]
fn the_goodbye_of_a_new_incarnation_does_not_end_the_lease_of_the_old_one() {
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    log.register("a", 2);
    log.end_lease("a", 2);
    assert_eq!(log.show(OWNER), ["a Fenced 1"]);
}

#[test]
fn a_removed_node_keeps_its_grant_until_its_lease_ends_and_stays_out() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    log.change(on_node("a", NodeAction::Remove)).unwrap();
    log.place(OWNER, "b");
    log.report("b", Phase::Loading, Reported::Prepared);
    assert_eq!(log.show(OWNER), ["a Fenced 1", "b Prepared"]);
    log.end_lease("a", 1);
    assert_eq!(log.show(OWNER), ["b Granted 2"]);
    log.register("a", 1);
    assert!(log.state.placement.node_named(&name("a")).is_err());
}

#[test]
fn a_collection_made_again_waits_for_the_owners_of_its_dropped_predecessor() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    for _ in 0..2 {
        log.change(Change::DropCollection { name: books() })
            .unwrap();
        log.change(create_books(1)).unwrap();
        assert!(!log.place(OWNER, "b"));
    }
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.state.placement.collections.len(), 1);
    assert!(log.place(OWNER, "b"));
}

#[test]
fn a_decision_is_skipped_once_its_term_or_its_versions_have_passed() {
    let mut log = Log::with_nodes(&["a"]);
    let step = Step::Place {
        item: OWNER,
        node: log.id("a"),
        reason: Reason::Unplaced,
    };
    let old_term = Decision {
        term: TERM - 1,
        ..log.decision(step.clone())
    };
    assert!(log.apply(None, Command::Decide(old_term)).is_err());

    for change in [
        Change::ResumeBalance,
        Change::Unpin {
            collection: books(),
        },
    ] {
        let decision = log.decision(step.clone());
        log.change(change).unwrap();
        assert_eq!(
            log.apply(None, Command::Decide(decision)),
            Ok(Reply::Decided { skipped: 1 })
        );
    }
    assert!(log.show(OWNER).is_empty());
}

#[test]
fn a_lowered_lease_counts_at_its_old_length_until_that_is_known_to_have_passed() {
    let mut log = Log::default();
    for lease in [2_000, 1_000] {
        log.change(configure(Setting::LeaseMs(lease))).unwrap();
    }
    log.observe(Fact::OldLeasesExpired { generation: 1 });
    assert_eq!(log.state.placement.meta.longest_lease_ms(), 5_000);
    log.observe(Fact::OldLeasesExpired { generation: 2 });
    assert_eq!(log.state.placement.meta.longest_lease_ms(), 1_000);
}

#[test]
fn after_a_restore_nothing_is_granted_until_a_lease_has_passed_and_tokens_jump() {
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    log.state.jump(1_000);
    assert!(!log.place(OWNER, "a"));
    log.observe(Fact::OldLeasesExpired {
        generation: log.state.placement.meta.lease_generation,
    });
    log.own("a");
    assert_eq!(log.show(OWNER), ["a Serving 1002"]);
}

#[test]
fn the_records_of_inactive_nodes_level_off_and_spare_a_cordoned_one() {
    let mut log = Log::with_nodes(&["kept"]);
    log.change(on_node("kept", NodeAction::Cordon)).unwrap();
    log.end_lease("kept", 1);
    for n in 0..600 {
        log.register(&format!("w{n}"), 1);
        log.end_lease(&format!("w{n}"), 1);
    }
    assert_eq!(log.state.placement.nodes.len(), 256);
    let kept = log.state.placement.node_named(&name("kept"));
    assert!(kept.unwrap().cordoned);
}
