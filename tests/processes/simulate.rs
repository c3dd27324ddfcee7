//! The `simulate` command.

use crate::harness::*;

#[test]
fn a_seed_gives_the_same_output_and_history_in_every_process() {
    let dir = tempfile::tempdir().unwrap();
    let simulate = |seed: &str, file: &str| {
        let path = dir.path().join(file);
        let mut args = vec!["simulate", "--json", "--duration", "20s", "--seed", seed];
        args.extend(["--history", path.to_str().unwrap()]);
        (attempt(args).json(), std::fs::read(path).unwrap())
    };
    let (first, other) = (simulate("3", "first"), simulate("4", "other"));
    assert!(first == simulate("3", "again"));
    assert_eq!(first.0["passed"], true);
    assert_ne!(first.0["digest"], other.0["digest"]);
}

#[test]
fn bad_flags_are_refused_before_any_run() {
    attempt("simulate --faults nope").usage_error("kill-worker");
    attempt("simulate --runs 2 --history h.jsonl").usage_error("single run");
    attempt("simulate --duration 25h").usage_error("24h");
}
