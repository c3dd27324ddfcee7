//! What scripts depend on may gain things, and never lose or change one that was released: commands, flags,
//! environment variables, exit codes, JSON keys, routes and metrics. Each is a line that is read off the binary.

mod flags;
mod output;

use std::collections::BTreeSet;
use std::fs;

use crate::harness::Build;

type Lines = BTreeSet<String>;

const RELEASE_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/interface-1.txt");

fn interface(build: Build) -> Lines {
    let mut lines = Lines::new();
    flags::describe(build, &mut lines);
    output::describe(build, &mut lines);
    lines
}

fn recorded() -> Lines {
    let record = fs::read_to_string(RELEASE_1).unwrap();
    record.lines().map(String::from).collect()
}

#[track_caller]
fn check_none_is_missing(present: &Lines) {
    let recorded = recorded();
    let missing = Vec::from_iter(recorded.difference(present));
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
