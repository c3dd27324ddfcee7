//! The cluster version. A member that supports only version 1 stands in for release 1.

use super::net::{Net, ms};
use super::observe::assert_says;
use crate::model::{ClusterVersion, Error, ErrorKind};
use crate::storage::types::Command;

const V1: ClusterVersion = ClusterVersion::V1;
const V2: ClusterVersion = ClusterVersion::V2;

fn started_at(versions: [ClusterVersion; 3]) -> Net {
    let mut versions = versions.into_iter();
    Net::started_with(0, 3, |options| options.supported = versions.next().unwrap())
}

fn install(net: &mut Net, id: &str, version: ClusterVersion) {
    net.host(id).options.supported = version;
    net.start(id);
    net.until_ready(&net.ids());
}

/// A cluster that was created at version 1, which is still in force, though every member supports 2.
fn rolled_forward() -> Net {
    let mut net = started_at([V1, V2, V2]);
    install(&mut net, "m1", V2);
    net.run_for(ms(2000));
    net
}

fn upgrade(net: &mut Net, dry_run: bool) -> Result<(ClusterVersion, ClusterVersion), Error> {
    let through = net.leader();
    let upgrade = net.call(&through, async move |member| member.upgrade(dry_run).await);
    upgrade.map(|upgrade| (upgrade.from, upgrade.to))
}

fn in_force(net: &mut Net) -> ClusterVersion {
    net.agreed(&net.ids()).version()
}

#[track_caller]
fn refused_because_of(net: &mut Net, id: &str) {
    for dry_run in [true, false] {
        let error = upgrade(net, dry_run).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Conflict);
        assert_says(&error, id);
    }
}

#[test]
fn a_cluster_starts_at_the_highest_version_that_all_initial_members_support() {
    assert_eq!(in_force(&mut started_at([V2, V1, V2])), V1);
    assert_eq!(in_force(&mut started_at([V2, V2, V2])), V2);
}

#[test]
fn only_an_upgrade_raises_the_version_and_it_outlasts_restarts() {
    let mut net = rolled_forward();
    assert_eq!(upgrade(&mut net, true), Ok((V1, V2)));
    assert_eq!(in_force(&mut net), V1);

    let follower = net.follower();
    net.call(&follower, async |member| member.upgrade(false).await)
        .unwrap();
    assert_eq!(in_force(&mut net), V2);
    assert_eq!(upgrade(&mut net, false), Ok((V2, V2)));
    net.start_all();
    assert_eq!(in_force(&mut net), V2);
}

#[test]
fn a_member_that_was_rolled_back_blocks_the_upgrade() {
    let mut net = rolled_forward();
    install(&mut net, "m3", V1);
    refused_because_of(&mut net, "m3");
    assert_eq!(in_force(&mut net), V1);
}

#[test]
fn a_member_that_is_down_blocks_the_upgrade() {
    let mut net = rolled_forward();
    let follower = net.follower();
    net.crash(&follower);
    refused_because_of(&mut net, &follower);
}

#[test]
fn a_learner_that_is_down_blocks_the_upgrade() {
    let mut net = rolled_forward();
    net.add_joiner("m4", "m1");
    net.start("m4");
    net.until("a learner", |net| net.members("m1").len() == 4);
    net.crash("m4");
    net.run_for(ms(1000));
    assert_eq!(net.voters("m1").len(), 3);
    refused_because_of(&mut net, "m4");
}

#[test]
fn a_member_that_does_not_support_the_version_in_force_cannot_join() {
    let mut net = started_at([V2; 3]);
    net.add_joiner("m4", "m1");
    net.host("m4").options.supported = V1;
    net.start("m4");
    assert_says(&net.until_stopped("m4"), "upgrade");
}

#[test]
fn the_leader_appends_no_proposal_that_it_cannot_read() {
    let mut net = started_at([V2; 3]);
    let leader = net.leader();
    let refusal = net.call(&leader, async |member| {
        let term = member.leadership().borrow().leading().unwrap();
        let command = Command {
            version: V1,
            bytes: "no command".into(),
        };
        member.core.submit(term, command).await.err()
    });
    assert_eq!(refusal.unwrap().kind(), ErrorKind::Invalid);
    net.write(&leader, 1, 1);
    net.agreed(&net.ids());
}
