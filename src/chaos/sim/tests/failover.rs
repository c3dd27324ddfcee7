//! Leaders that die, stall or lose their quorum.

use super::cluster::*;
use crate::model::{ErrorKind, Setting};

/// F11
#[test]
fn a_worker_that_is_stopped_during_an_election_is_drained_by_the_next_leader() {
    trial(|world| {
        world.serve(3, 6, 0);
        let start = world.mark();
        world.kill_leader(false);
        world.run_for(ms(100));
        world.stop_worker(world.process("w1"));
        assert!(world.run_until(T, |world| world.workers.live().len() == 2));
        world.run_for(SLACK);
        assert_eq!(world.owners(), [("w2", 3), ("w3", 3)]);
        assert_eq!(world.moves(start), [2, 2, 0]);
    });
}

/// F12
#[test]
fn a_cordon_and_a_pause_outlast_every_leader() {
    trial(|world| {
        world.serve(3, 3, 0);
        world.act("w1", NodeAction::Cordon);
        world.change(Change::PauseBalance { for_ms: None }).unwrap();
        world.kill_leader(false);
        world.run_for(T);
        world.lose_quorum(ms(2000));
        world.kill_leader(true);
        world.run_for(T);
        world.start("w4");
        world.settled();
        assert_eq!(world.owners(), [("w1", 1), ("w2", 1), ("w3", 1)]);
        world.create("films", 6, 0);
        world.settled();
        assert_eq!(world.owners()[0], ("w1", 1));
        assert!(world.placement().node_record("w1").unwrap().cordoned);
        assert!(world.placement().meta.balance_paused.is_some());
        let unknown = world.change(Change::Node {
            name: name("w9"),
            action: NodeAction::Cordon,
        });
        assert_eq!(unknown.unwrap_err().kind(), ErrorKind::NotFound);
    });
}

/// F13
#[test]
fn ten_changes_of_leader_with_late_reports_send_no_command() {
    trial(|world| {
        world.serve(3, 6, 60);
        let (start, sent) = (world.mark(), world.commands_sent());
        for _ in 0..10 {
            world.kill_leader(false);
            for node in ["w1", "w2", "w3"] {
                world.network.trouble(&name(node), Way::ToLeader).held_until = world.now + T / 2;
            }
            world.run_for(2 * T);
        }
        assert_eq!(
            (world.commands_sent(), world.moves(start)),
            (sent, [0, 0, 0])
        );
    });
}

/// F14
#[test]
fn a_node_that_has_not_reported_is_never_safe_to_stop() {
    trial(|world| {
        world.serve(3, 60, 0);
        world.kill_leader(false);
        world.network.trouble(&name("w1"), Way::ToLeader).held_until = world.now + T / 2;
        world.run_for(E);
        world.act("w1", NodeAction::Drain);
        let mut polls = 0;
        while !world.safe_to_stop("w1") {
            polls += 1;
            assert!(polls < 1000);
            world.run_for(ms(20));
        }
        assert!(polls > 10 && !world.holders(Kind::Owner).contains_key("w1"));
        world.settled();
        assert_eq!(world.owners(), [("w2", 30), ("w3", 30)]);
    });
}

/// F14, where the state has nothing on the node and only the node knows better.
#[test]
fn a_node_that_still_has_strays_is_not_safe_to_stop() {
    trial(|world| {
        world.serve(2, 2, 10);
        world.freeze_worker(world.process("w1"), 2 * T);
        world.run_for(2 * T - ms(10));
        world.act("w1", NodeAction::Drain);
        world
            .workers
            .habits
            .entry(name("w1"))
            .or_default()
            .slow_until = world.now + T;
        world.run_for(ms(450));
        while world.holders(Kind::Segment).contains_key("w1") {
            let safe = world.safe_to_stop("w1");
            assert!(!safe || !world.holders(Kind::Segment).contains_key("w1"));
            world.run_for(ms(100));
        }
        world.settled();
        assert!(world.safe_to_stop("w1") && !world.safe_to_stop("w2"));
    });
}

/// F14, where the node is given up for dead and routers have no other to read from.
#[test]
fn a_node_that_is_down_is_safe_to_stop_only_once_its_channels_are_served_elsewhere() {
    trial(|world| {
        world.serve(1, 2, 4);
        for way in [Way::ToLeader, Way::ToWorker] {
            world.network.trouble(&name("w1"), way).lost_until = world.now + 5 * T;
        }
        world.run_for(2 * T);
        assert!(!world.placement().node_record("w1").unwrap().is_up());
        assert!(!world.safe_to_stop("w1"));
        world.start("w2");
        world.run_for(T);
        assert!(world.safe_to_stop("w1"));
        world.run_for(5 * T);
    });
}

/// F15, and the first half of F20.
#[test]
fn a_worker_that_dies_with_the_leader_is_replaced_one_lease_after_the_election() {
    trial(|world| {
        world.serve(3, 9, 0);
        let start = world.mark();
        world.kill_leader(true);
        world.kill("w2");
        world.run_for(T);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.run_for(E + T_AND_MARGIN - T + SLACK);
        assert_eq!(world.moves(start), [3, 0, 0]);
    });
}

/// F20
#[test]
fn a_death_amid_changes_of_leader_is_made_good_once_one_stays() {
    trial(|world| {
        world.serve(3, 9, 0);
        let start = world.mark();
        world.kill("w2");
        for _ in 0..8 {
            world.kill_leader(false);
            world.run_for(T / 2);
        }
        world.run_for(E + T_AND_MARGIN - T / 2 + SLACK);
        assert_eq!(world.moves(start), [3, 0, 0]);
    });
}

/// F16
#[test]
fn a_leader_that_wakes_after_its_successor_was_elected_ends_no_lease() {
    trial(|world| {
        world.serve(5, 10, 10);
        let (start, term) = (world.mark(), world.leader().unwrap());
        world.freeze_leader(term, 3 * T);
        world.depose(term, 5 * T);
        world.run_for(6 * T);
        assert_eq!((world.deaths(start), world.moves(start)), (0, [0, 0, 0]));
    });
}

/// F16, where the leader has no successor, as in a cluster of one.
#[test]
fn a_leader_that_wakes_in_its_own_term_gives_nobody_up() {
    trial(|world| {
        world.serve(5, 10, 10);
        let start = world.mark();
        world.freeze_leader(world.leader().unwrap(), 3 * T);
        // Nothing waits in its sockets either.
        for node in ["w1", "w2", "w3", "w4", "w5"] {
            world.network.trouble(&name(node), Way::ToLeader).held_until =
                world.now + 3 * T + ms(500);
        }
        world.run_for(6 * T);
        assert_eq!(world.deaths(start), 0);
        assert_eq!(world.moves_of(start, |kind| kind != Kind::Owner), [0, 0, 0]);
    });
}

/// F18
#[test]
fn without_a_quorum_reads_go_on_and_owners_stop_and_come_back() {
    for same_term in [true, false] {
        trial(|world| {
            world.serve(3, 6, 30);
            let (start, term) = (world.mark(), world.leader().unwrap());
            world.lose_quorum(5 * T);
            world.after(ms(900), move |world| world.cut_off(term));
            if !same_term {
                world.depose(term, 5 * T);
            }
            world.run_for(T + ms(10));
            assert_eq!(world.moves(start), [0, 0, 6]);
            world.run_for(4 * T);
            world.settled();
            assert_eq!((world.workers.live().len(), world.deaths(start)), (3, 0));
            assert_eq!(world.moves(start), [6, 0, 6]);
            assert_eq!(world.owners(), [("w1", 2), ("w2", 2), ("w3", 2)]);
        });
    }
}

#[test]
fn after_the_lease_is_lowered_a_new_leader_still_waits_out_the_old_one() {
    trial(|world| {
        world
            .change(Change::Configure {
                settings: vec![Setting::LeaseMs(30_000)],
            })
            .unwrap();
        world.serve(2, 2, 0);
        for way in [Way::ToLeader, Way::ToWorker] {
            world.network.trouble(&name("w1"), way).lost_until = world.now + ms(40_000);
        }
        world
            .change(Change::Configure {
                settings: vec![Setting::LeaseMs(2000)],
            })
            .unwrap();
        world.kill_leader(false);
        world.run_for(ms(35_000));
        assert_eq!(world.owners(), [("w2", 2)]);
        assert_eq!(world.placement().meta.former_lease_ms, None);
        world.run_for(ms(20_000));
    });
}

#[test]
fn a_restored_cluster_grants_nothing_until_unknown_owners_must_have_stopped() {
    trial(|world| {
        world.serve(1, 4, 0);
        let backup = world.log.state.clone();
        world.start("w2");
        world.settled();
        let start = world.mark();
        for way in [Way::ToLeader, Way::ToWorker] {
            world.network.trouble(&name("w2"), way).lost_until = start + 2 * T;
        }
        world.restore(backup);
        world.run_for(T);
        assert_eq!(world.moves(start), [0, 0, 4]);
        world.run_for(T / 2);
        assert_eq!(world.owners(), [("w1", 4)]);
        world.run_for(2 * T);
        world.settled();
        assert_eq!(world.owners(), [("w1", 2), ("w2", 2)]);
    });
}

fn with_a_short_lease(world: &mut World) {
    let settings = vec![Setting::LeaseMs(1000)];
    world.change(Change::Configure { settings }).unwrap();
    world.serve(3, 6, 0);
    world.run_for(2 * T);
}

#[test]
fn a_node_is_not_declared_dead_while_it_waits_for_its_registration_to_be_answered() {
    trial(|world| {
        with_a_short_lease(world);
        let start = world.mark();
        world.leaders.repeats = 10;
        world.start("w4");
        world.run_for(3 * T);
        assert_eq!((world.leaders.repeats, world.deaths(start)), (0, 0));
    });
}

#[test]
fn nodes_whose_leases_have_lapsed_reach_the_next_leader_before_it_declares_them_dead() {
    trial(|world| {
        with_a_short_lease(world);
        let (start, term) = (world.mark(), world.leader().unwrap());
        world.lose_quorum(T);
        world.after(ms(900), move |world| world.cut_off(term));
        world.run_for(T - ms(1));
        world.kill_leader(true);
        world.run_for(2 * T);
        assert_eq!(world.deaths(start), 0);
    });
}
