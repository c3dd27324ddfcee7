//! Compares a build's interface with the one that was recorded for release 1.

use std::collections::BTreeSet;
use std::fs;

use super::{flags, output};
use crate::harness::*;

const RELEASE_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/interface-1.txt");

fn interface(build: Build) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    flags::describe(build, &mut lines);
    output::describe(build, &mut lines);
    lines
}

fn recorded() -> BTreeSet<String> {
    let record = fs::read_to_string(RELEASE_1).unwrap();
    record.lines().map(String::from).collect()
}

/// Whether `new` differs from `old` only by more flags in a required group, such as `<--a|--b>`.
fn adds_alternatives(old: &str, new: &str) -> bool {
    let shared = old
        .bytes()
        .zip(new.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let added =
        (new.get(shared..).zip(old.get(shared..))).and_then(|(new, old)| new.strip_suffix(old));
    let is_only_alternatives = |added: &str| added.starts_with("|--") && !added.contains("> ");
    old.contains("requires [<--") && added.is_some_and(is_only_alternatives)
}

#[track_caller]
fn check_none_is_missing(present: &BTreeSet<String>) {
    let recorded = recorded();
    let is_widened = |old: &&String| present.iter().any(|new| adds_alternatives(old, new));
    let missing = Vec::from_iter(recorded.difference(present).filter(|old| !is_widened(old)));
    assert!(missing.is_empty(), "removed or changed: {missing:#?}");
}

#[test]
fn all_that_release_1_offered_to_scripts_is_still_there() {
    check_none_is_missing(&interface(Build::This));
}

/// With `SHARDWRIGHT_FREEZE`, it writes the record first, unless that is there.
#[test]
#[ignore = "builds release 1 from the git history"]
fn the_record_is_of_release_1() {
    let released = interface(Build::Release1);
    if std::env::var_os("SHARDWRIGHT_FREEZE").is_some() && !fs::exists(RELEASE_1).unwrap() {
        let text: String = released.iter().map(|line| format!("{line}\n")).collect();
        fs::write(RELEASE_1, text).unwrap();
    }
    check_none_is_missing(&released);
}

#[test]
fn a_required_group_may_gain_flags_but_nothing_else_may_become_required() {
    let old = "requires [<--a <N>|--b> <C>]";
    assert!(adds_alternatives(
        old,
        "requires [<--a <N>|--b|--c <N>|--d> <C>]"
    ));
    assert!(!adds_alternatives(
        old,
        "requires [<--a <N>|--b|--c> <D> <C>]"
    ));
    assert!(!adds_alternatives(old, "requires [<--a <N>|--c> <C>]"));
}
