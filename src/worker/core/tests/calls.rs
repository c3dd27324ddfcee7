//! The order of calls and reports for one assignment.

use super::fixture::*;

#[test]
fn an_owner_is_prepared_then_granted_then_released_and_repeats_change_nothing() {
    let mut node = Node::holding(&[]);
    assert_eq!(node.command(&[ungranted(1)], &[]), "prepare(1)");
    assert_eq!(node.done(1), "report [1 prepared]");
    assert_eq!(node.command(&[owner(1, 7)], &[]), "load(1)");
    assert_eq!(node.done(1), "acquired 1 at 0, report [1 serving]");
    let effects = node.command(&[owner(1, 7), ungranted(1)], &[]);
    assert_eq!(effects, "report [1 serving; 1 serving]");
    assert_eq!(node.command(&[], &[1, 1]), "release(1)");
    assert_eq!(node.done(1), "released 1 at 0, report [1 released]");
    assert_eq!(node.command(&[], &[1]), "report [1 released]");
}

#[test]
fn a_failed_load_undoes_its_preparation_before_it_is_reported() {
    let mut node = Node::holding(&[ungranted(1)]);
    node.command(&[owner(1, 7)], &[]);
    assert_eq!(node.finish(1, Err("full".into())), "discard(1)");
    assert_eq!(node.done(1), r#"report [1 failed("full")]"#);
}

#[test]
fn an_owner_that_acts_during_its_load_is_announced_once_and_serves_only_if_that_succeeds() {
    let acting = || {
        let mut node = Node::holding(&[ungranted(1)]);
        node.command(&[owner(1, 7)], &[]);
        assert_eq!(node.input(Input::Acting(InstanceKey(1))), "acquired 1 at 0");
        node
    };
    assert_eq!(acting().done(1), "report [1 serving]");
    assert!(acting().at(LEASE_MS).starts_with("lost 1 at 5000"));
    let mut node = acting();
    assert_eq!(node.finish(1, Err("full".into())), "discard(1)");
    let effects = node.done(1);
    assert_eq!(effects, r#"released 1 at 0, report [1 failed("full")]"#);
}

#[test]
fn an_owner_that_fails_while_serving_is_released_before_it_is_reported() {
    let mut node = Node::holding(&[owner(1, 7)]);
    let failed = |error: &str| Input::Failed(InstanceKey(1), error.into());
    assert_eq!(node.input(failed("crashed")), "release(1)");
    assert_eq!(node.input(failed("again")), "");
    let effects = node.done(1);
    assert_eq!(effects, r#"released 1 at 0, report [1 failed("crashed")]"#);
    assert_eq!(node.input(failed("late")), "");
}

#[test]
fn a_reader_is_told_only_the_last_of_the_checkpoints_that_came_during_a_call() {
    let mut node = Node::holding(&[reader(1, 1)]);
    let effects = node.command(&[reader(1, 2)], &[]);
    assert_eq!(effects, "update(1), report [1 serving]");
    let effects = node.command(&[reader(1, 3), reader(1, 4)], &[]);
    assert_eq!(effects, "report [1 serving; 1 serving]");
    assert_eq!(node.done(1), "update(1)");
    assert_eq!(node.running[0].load.version, 4);
    assert_eq!(node.done(1), "");
}
