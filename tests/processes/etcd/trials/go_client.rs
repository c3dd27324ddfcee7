//! etcd's Go client, running `tests/etcd/recipes.go`.

use std::process::Command;

use shardwright::testbed::etcd_program;

use super::{through_failures, with_passwords};
use crate::harness::*;

#[test]
#[ignore = "needs Go"]
fn the_go_clients_locks_elections_transactions_and_watches_hold_through_failures() {
    let mut recipes = Command::new(etcd_program("recipes").unwrap());
    let cluster = with_passwords();
    recipes
        .args(["anyone", &pki::token("worker")])
        .args(cluster.endpoints());
    cluster.spawn("recipes", recipes);
    let rounds = || cluster.output("recipes").lines().count();
    through_failures(&cluster, |_| {
        let wanted = rounds() + 3;
        until("more rounds", || {
            assert!(cluster.is_running("recipes"));
            rounds() >= wanted
        });
    });
}
