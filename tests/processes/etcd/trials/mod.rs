//! Other people's programs on three members, through a kill of the leader and a rolling restart.
//!
//! CI skips the tests whose names begin with `slow_trial`. docs/etcd.md says how to run them.

mod go_client;
mod kubernetes;
mod patroni;

use crate::harness::*;

/// Runs `check` at the start, without the leader that was killed, without each member in turn, and at the end.
pub fn through_failures(cluster: &Cluster, mut check: impl FnMut(usize)) {
    let recover = |member: &str| {
        cluster.restart(member);
        cluster.wait_for_members(3);
    };
    check(0);
    let leader = cluster.leader();
    cluster.kill(&leader);
    cluster.leader();
    check(1);
    recover(&leader);
    for (step, member) in (2..).zip(MEMBERS) {
        cluster.terminate(member);
        cluster.leader();
        check(step);
        recover(member);
    }
    check(5);
}

/// Three members that require a token, which a client gives as its password.
fn with_passwords() -> Cluster {
    let cluster = Cluster::new(3)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN", &pki::token("admin"));
    pki::write_credentials(&cluster);
    cluster.started()
}
