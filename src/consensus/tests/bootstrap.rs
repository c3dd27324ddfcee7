//! Creating and joining a cluster, and keeping two clusters apart.

use super::net::{Net, ms};
use super::observe::assert_says;
use crate::consensus::Bootstrap;
use crate::model::ErrorKind;

fn restart_as_its_own_cluster(net: &mut Net, id: &str) {
    net.wipe(id);
    net.host(id).options.bootstrap = Bootstrap::Alone;
    net.start(id);
}

#[test]
fn initial_members_wait_for_each_other_and_say_for_whom() {
    let mut net = Net::new(0, 3);
    net.start("m3");
    net.start("m1");
    net.run_for(ms(3000));
    let error = net.failed_write("m1");
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_says(&error, "to bootstrap the cluster with m2 at m2:7400");
    assert_eq!(net.member("m3").cluster(), None);

    net.start("m2");
    net.write("m3", 1, 1);
    net.agreed(&net.ids());
    let clusters = ["m1", "m2", "m3"].map(|id| net.member(id).cluster().unwrap());
    assert_eq!(clusters, [clusters[0]; 3]);
    assert_eq!(clusters[0].epoch, 1);
}

#[test]
fn a_power_cut_at_any_moment_of_the_bootstrap_does_no_harm() {
    for moment in (0..120).step_by(8) {
        let mut net = Net::new(moment, 3);
        net.boot_all();
        net.run_for(ms(moment));
        net.ids().iter().for_each(|id| net.crash(id));
        net.start_all();
        net.write("m2", 1, 1);
    }
}

#[test]
fn initial_members_with_different_lists_create_no_cluster() {
    let mut net = Net::new(0, 3);
    if let Bootstrap::Members(initial_members) = &mut net.host("m1").options.bootstrap {
        initial_members.remove("m3");
    }
    net.boot_all();
    net.run_for(ms(1000));
    for id in net.ids() {
        assert_eq!(net.member(&id).cluster(), None);
        assert_says(&net.readiness(&id).unwrap_err(), "the same list");
    }
}

#[test]
fn a_member_of_another_cluster_at_a_members_address_is_left_alone() {
    let mut net = Net::started(3);
    restart_as_its_own_cluster(&mut net, "m3");
    net.write("m3", 2, 1);
    let theirs = net.state("m3");

    net.until_ready(&["m1", "m2"]);
    net.run_for(ms(2000));
    net.write("m1", 5, 1);
    net.run_for(ms(2000));
    assert!(net.state("m3") == theirs);
    assert_eq!(net.voters("m3"), ["m3"]);
    let ours = net.agreed(&["m1", "m2"]);
    assert_eq!(ours.kv.revision(), theirs.kv.revision() + 3);
    let roles = net.call("m1", async |member| member.member_statuses().await);
    assert_eq!(roles[2].role, crate::consensus::Role::Unreachable);
}

#[test]
fn two_members_that_lost_their_disks_neither_vote_nor_create_a_cluster() {
    let mut net = Net::started(3);
    net.write("m1", 3, 1);
    net.wipe("m1");
    net.wipe("m2");
    net.start("m1");
    net.start("m2");
    net.run_for(ms(5000));
    assert_eq!(net.leading(), None);
    assert_eq!(net.member("m1").cluster(), None);
}

#[test]
fn a_member_with_an_empty_disk_joins_neither_of_two_clusters() {
    let mut net = Net::started(3);
    restart_as_its_own_cluster(&mut net, "m3");
    net.wipe("m2");
    net.start("m2");
    net.run_for(ms(2000));
    assert_eq!(net.members("m3").len(), 1);
    let error = net.readiness("m2").unwrap_err();
    assert_says(&error, "different clusters");
}

#[test]
fn a_member_with_an_empty_disk_joins_though_one_initial_member_knows_no_leader() {
    let mut net = Net::started(5);
    for other in ["m2", "m3", "m4"] {
        net.sim.partition("m5", other);
    }
    net.wipe("m1");
    net.start("m1");
    net.until_ready(&["m1"]);
}

#[test]
fn a_member_that_is_told_to_join_itself_is_refused_under_any_of_its_names() {
    let mut net = Net::new(0, 0);
    net.add_joiner("m1", "m1");
    let alias = format!("{}:7400", net.sim.lookup("m1"));
    for address in ["m1:7400".to_owned(), alias] {
        net.host("m1").options.bootstrap = Bootstrap::Join(address);
        net.start("m1");
        net.run_for(ms(5000));
        net.assert_stopped("m1", "own address");
    }
}

#[test]
fn a_member_that_has_a_cluster_starts_though_it_is_told_to_join_itself() {
    let mut net = Net::started(1);
    net.host("m1").options.bootstrap = Bootstrap::Join("m1:7400".to_owned());
    net.start_all();
    net.write("m1", 1, 1);
}

#[test]
fn two_members_that_wait_to_join_each_other_do_not_quote_each_other() {
    let mut net = Net::new(0, 0);
    net.add_joiner("m1", "m2");
    net.add_joiner("m2", "m1");
    net.boot_all();
    net.run_for(ms(3000));
    assert_eq!(
        net.readiness("m1").unwrap_err().message(),
        "member m1 is waiting to join through m2:7400 (member m2 has no cluster yet)"
    );
}
