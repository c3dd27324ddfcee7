//! Members that come, go, move and are upgraded.

use std::collections::BTreeMap;

use super::net::{Net, ms};
use super::workload::Workload;
use crate::consensus::Bootstrap;
use crate::model::{Error, ErrorKind};

fn join(net: &mut Net, id: &str, through: &str) {
    net.add(id, Bootstrap::Join(format!("{through}:7400")));
    net.start(id);
}

fn remove(net: &mut Net, through: &str, id: &str) -> Result<(), Error> {
    let id = id.to_owned();
    net.call(through, async move |member| member.remove_member(&id).await)
}

#[test]
fn a_cluster_grows_from_one_to_five_and_shrinks_again_while_it_serves() {
    let (mut net, mut workload) = (Net::started(1), Workload::new(0));
    for [a, b] in [["m2", "m3"], ["m4", "m5"]] {
        let through = net.ids().pop().unwrap();
        join(&mut net, a, &through);
        join(&mut net, b, &through);
        workload.run(&mut net, ms(1500));
        net.until_ready(&net.ids());
    }
    assert_eq!(net.voters("m5"), net.ids());
    for id in ["m1", "m2", "m3", "m4"] {
        remove(&mut net, "m5", id).unwrap();
        workload.run(&mut net, ms(300));
        net.until("the removed member to stop", |net| {
            net.failure(id).is_some()
        });
    }
    assert_eq!(
        remove(&mut net, "m5", "m5").unwrap_err().kind(),
        ErrorKind::Conflict
    );
    workload.finish(&mut net, &["m5"]);

    net.start("m1");
    assert!(
        net.member("m1").is_none()
            && net
                .failure("m1")
                .unwrap()
                .message()
                .contains("has been removed")
    );
}

#[test]
fn a_removal_that_would_lose_the_quorum_is_refused() {
    let mut net = Net::started(3);
    let leader = net.leader();
    let others = net.others(&leader);
    net.crash(&others[0]);
    let error = remove(&mut net, &leader, &others[1]).unwrap_err();
    assert!(error.message().contains("would lose the quorum"), "{error}");
    assert_eq!(
        remove(&mut net, &others[1], "m9").unwrap_err().kind(),
        ErrorKind::NotFound
    );

    remove(&mut net, &others[1], &others[0]).unwrap();
    net.start(&others[0]);
    net.until("the removed member to learn it", |net| {
        net.failure(&others[0]).is_some()
    });
}

#[test]
fn a_second_member_under_a_running_members_id_is_refused() {
    let mut net = Net::started(3);
    net.add("twin", Bootstrap::Join("m1:7400".to_owned()));
    net.host("twin").options.id = "m2".to_owned();
    net.start("twin");
    net.until("the refusal", |net| net.failure("twin").is_some());
    assert_eq!(
        net.failure("twin").unwrap().kind(),
        ErrorKind::AlreadyExists
    );
    net.agreed(&["m1", "m2", "m3"]);
}

/// F26, with an empty disk.
#[test]
fn a_member_that_lost_its_disk_is_rebuilt_as_a_learner_before_it_votes() {
    let mut net = Net::started(3);
    net.write("m1", 100, 10);
    for id in [net.follower(), net.leader()] {
        let before = net.member(&id).unwrap().raft_id();
        net.wipe(&id);
        net.start(&id);
        net.until("a vote", |net| {
            net.voters(&id).contains(&id) && net.member(&id).unwrap().readiness().is_ok()
        });
        assert_eq!(net.agreed(&net.ids()).kv.revision(), 101);
        assert!(
            net.member("m1")
                .unwrap()
                .members()
                .iter()
                .all(|member| member.raft_id != before)
        );
    }
}

/// F26, with an old disk. The leader that saw the later state is gone, but has told the other member.
#[test]
fn a_member_on_an_old_copy_of_its_disk_is_shut_out_and_names_the_remedy() {
    let mut net = Net::started(3);
    let (leader, id) = (net.leader(), net.follower());
    let old = net.host(&id).disk.content.lock().clone();
    net.write(&leader, 100, 10);
    net.run_for(ms(1000));
    net.crash(&id);
    net.crash(&leader);
    *net.host(&id).disk.content.lock() = old;
    net.start(&id);
    net.until("the refusal", |net| net.failure(&id).is_some());
    net.start(&id);
    let error = net.failure(&id).unwrap();
    assert!(
        error.message().contains("old copy") && error.message().contains("--join"),
        "{error}"
    );

    net.start(&leader);
    net.wipe(&id);
    net.start(&id);
    assert_eq!(net.agreed(&net.ids()).kv.revision(), 101);
}

#[test]
fn a_leader_on_an_old_copy_of_its_disk_is_shut_out_too() {
    let mut net = Net::started(3);
    let leader = net.leader();
    let old = net.host(&leader).disk.content.lock().clone();
    for _ in 0..3 {
        net.write(&leader, 10, 10);
    }
    net.run_for(ms(1000));
    net.crash(&leader);
    *net.host(&leader).disk.content.lock() = old;
    net.start(&leader);
    net.run_for(ms(2000));
    let error = net.failure(&leader).expect("it should have stopped");
    assert!(error.message().contains("old copy"), "{error}");
}

#[test]
fn a_member_that_restarts_just_after_its_removal_does_not_join_again() {
    for pause in [0, 10, 30] {
        let mut net = Net::started(3);
        let (leader, id) = (net.leader(), net.follower());
        remove(&mut net, &leader, &id).unwrap();
        net.run_for(ms(pause));
        net.start(&id);
        net.run_for(ms(1500));
        assert_eq!(net.member(&leader).unwrap().members().len(), 2);
        assert!(net.failure(&id).is_some());
    }
}

/// F27.
#[test]
fn restarts_never_change_the_voters() {
    let (mut net, mut workload) = (Net::started(3), Workload::new(0));
    let members = net.member("m1").unwrap().members();
    for id in net.ids() {
        workload.run(&mut net, ms(200));
        net.call(&id, async |member| member.shutdown().await);
        net.start(&id);
        net.until_ready(&[id]);
    }
    net.crash("m1");
    net.crash("m2");
    workload.run(&mut net, ms(5000));
    net.start("m2");
    workload.finish(&mut net, &["m2", "m3"]);
    assert_eq!(net.member("m3").unwrap().members(), members);
}

/// F28, first part.
#[test]
fn members_that_all_return_on_new_addresses_find_each_other() {
    let (mut net, mut workload) = (Net::started(3), Workload::new(0));
    workload.run(&mut net, ms(500));
    let moved: BTreeMap<String, String> = net
        .ids()
        .into_iter()
        .map(|id| (id.clone(), format!("{id}:7500")))
        .collect();
    for (id, address) in &moved {
        net.crash(id);
        let mut host = net.host(id);
        (host.options.address, host.options.bootstrap) =
            (address.clone(), Bootstrap::Members(moved.clone()));
    }
    for id in net.ids() {
        net.start(&id);
        workload.run(&mut net, ms(500));
    }
    net.until("the new addresses to be recorded", |net| {
        net.member("m2")
            .unwrap()
            .members()
            .iter()
            .all(|member| member.address == moved[&member.id])
    });
    let writes = workload.writes();
    workload.run(&mut net, ms(1000));
    assert!(workload.writes() > writes);
    workload.finish(&mut net, &["m1", "m2", "m3"]);
}

#[test]
fn one_member_can_move_without_the_others_being_told() {
    let mut net = Net::started(3);
    net.host("m3").options.address = "m3:7500".to_owned();
    net.start("m3");
    net.until("the new address to be recorded", |net| {
        net.member("m1").unwrap().members()[2].address == "m3:7500"
    });
    net.agreed(&net.ids());
}

#[test]
fn a_distant_learner_gets_a_vote_only_where_the_leader_will_not_depend_on_it() {
    for (founders, voters) in [(1, 1), (3, 4)] {
        let (mut net, founder) = (Net::started(founders), "m1");
        net.add("m9", Bootstrap::Join("m1:7400".to_owned()));
        net.others("m9")
            .iter()
            .for_each(|id| net.sim.set_link_latency("m9", id.as_str(), ms(250)));
        net.start("m9");
        for _ in 0..80 {
            net.write(founder, 1, 1);
            net.run_for(ms(100));
        }
        assert_eq!(net.voters(founder).len(), voters);
        assert!(net.state("m9").kv.revision() > 60);
    }
}
