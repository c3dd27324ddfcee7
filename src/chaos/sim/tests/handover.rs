//! Ownership and routes as they pass from node to node.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::cluster::*;
use crate::chaos::checks;
use crate::chaos::history::Event;
use crate::leader::core::Effect;
use crate::model::change::Commit;
use crate::model::protocol::{Commands, LeaderMessage};
use crate::model::{ErrorKind, Token};
use crate::state::Command;
use crate::worker::core::Input;

fn commit(world: &mut World, token: Token) -> Result<(), ErrorKind> {
    let commit = Commit {
        collection: collection("books"),
        channel: 0,
        token,
        checkpoint: Bytes::new(),
        add: Vec::new(),
        drop: Vec::new(),
    };
    world
        .commit(Command::Commit(Box::new(commit)))
        .map(drop)
        .map_err(|error| error.kind())
}

fn last_token(world: &World) -> Token {
    world.workers.grants[0].token.unwrap()
}

/// F21
#[test]
fn a_frozen_owner_is_fenced_and_learns_of_its_loss() {
    trial(|world| {
        world.serve(2, 1, 0);
        let (start, old) = (world.mark(), last_token(world));
        world.freeze_worker(world.process(world.owners()[0].0), 2 * T);
        world.run_for(2 * T - ms(1));
        let new = last_token(world);
        assert!(new > old);
        assert_eq!(
            (commit(world, new), commit(world, old)),
            (Ok(()), Err(ErrorKind::StaleToken))
        );
        world.run_for(SLACK);
        assert_eq!(world.moves(start), [1, 0, 1]);
    });
}

/// F21
#[test]
fn a_grant_that_arrives_after_its_lease_is_never_acted_on() {
    trial(|world| {
        world.start("w1");
        world.create("books", 1, 0);
        assert!(world.run_until(T, |world| world.placement().meta.last_token > 0));
        let late = Token(world.placement().meta.last_token);
        world.freeze_worker(world.process("w1"), 2 * T);
        world.start("w2");
        world.run_for(3 * T);
        assert_eq!(world.moves(ms(0)), [1, 0, 0]);
        assert!(last_token(world) > late);
    });
}

/// F22
#[test]
fn an_old_leaders_commands_change_nothing_however_often_they_come() {
    trial(|world| {
        world.serve(3, 6, 0);
        let (term, before) = (world.leader().unwrap(), world.placement().clone());
        for node in ["w1", "w2", "w3"] {
            world.network.trouble(&name(node), Way::ToWorker).held_until = world.now + ms(1000);
        }
        world.act("w1", NodeAction::Drain);
        world.run_for(ms(500));
        world.kill_leader(true);
        world.run_for(T);
        world.settled();
        // On the new stream too, where only their term tells them from the new leader's.
        let start = world.mark();
        let loads = before.holdings.values().flat_map(|holdings| &holdings.held);
        let loads: Vec<_> = loads
            .filter_map(|(&id, held)| before.load_command(id, held))
            .collect();
        let releases = world
            .placement()
            .holdings
            .values()
            .flat_map(|holdings| holdings.held.keys().copied())
            .collect();
        let stale = Commands {
            term,
            sequence: u64::MAX,
            loads,
            releases,
        };
        for node in ["w1", "w2", "w3", "w1", "w2", "w3"] {
            world.tell_worker(
                world.process(node),
                None,
                Input::Message(LeaderMessage::Commands(stale.clone())),
            );
        }
        world.run_for(T);
        assert_eq!(world.moves(start), [0, 0, 0]);
        assert_eq!(world.owners(), [("w2", 3), ("w3", 3)]);
    });
}

/// F23. The checks see to it that every route is served throughout.
#[test]
fn a_move_warms_its_target_first_and_keeps_its_source_a_while_longer() {
    trial(|world| {
        world.workers.load_ms = 3000..3001;
        world.serve(2, 4, 20);
        let start = world.mark();
        world.start("w3");
        world.settled();
        let mut firsts = BTreeMap::new();
        let mut moved = Vec::new();
        for entry in world.since(start) {
            if let Event::Acquired { item, .. } | Event::Released { item, .. } = &entry.event
                && let Some(first) = firsts.insert(item, entry.at_ms)
            {
                // An owner's gap, or the time for which two copies overlap.
                let span = ms(entry.at_ms - first);
                assert!(
                    if item.kind == Kind::Owner {
                        span < SLACK
                    } else {
                        span >= ms(2000)
                    },
                    "{item}: {span:?}"
                );
                moved.push(item.kind);
            }
        }
        assert!(moved.contains(&Kind::Owner) && moved.contains(&Kind::Segment));
    });
}

#[test]
fn a_dead_workers_channels_move_just_after_its_lease_and_nothing_else_does() {
    trial(|world| {
        world.serve(4, 32, 0);
        let start = world.mark();
        world.kill("w2");
        world.run_for(T - T / 5);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.run_for(T_AND_MARGIN - T + T / 5 + SLACK);
        assert_eq!(world.moves(start), [8, 0, 0]);
    });
}

#[test]
fn a_twin_takes_over_as_soon_as_the_older_process_has_said_goodbye() {
    trial(|world| {
        world.serve(1, 4, 0);
        let (start, older) = (world.mark(), world.process("w1"));
        world.start("w1");
        world.run_for(ms(2000) + SLACK);
        assert!(!world.workers.live().contains(&older));
        assert_eq!(world.moves(start), [4, 4, 0]);
    });
}

#[test]
fn a_process_whose_clock_was_set_back_gets_in_once_the_node_is_down() {
    trial(|world| {
        world.serve(1, 4, 0);
        let (start, first) = (world.mark(), world.process("w1"));
        world.start_worker_behind(NodeSpec::new(name("w1")), ms(3_600_000));
        world.run_for(2 * T);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.kill_worker(first, false);
        world.run_for(2 * T);
        assert_eq!(world.moves(start), [4, 0, 0]);
    });
}

#[test]
fn a_removed_node_that_is_cut_off_keeps_its_channels_until_its_lease_ends() {
    trial(|world| {
        world.serve(2, 4, 0);
        let start = world.mark();
        world.network.trouble(&name("w1"), Way::ToWorker).lost_until = start + 2 * T;
        world.act("w1", NodeAction::Remove);
        world.run_for(ms(1000));
        world.kill_leader(false);
        world.run_for(4 * T);
        assert_eq!(world.moves(start), [2, 0, 2]);
        assert_eq!(world.workers.live().len(), 1);
    });
}

#[test]
fn the_last_workers_need_not_wait_out_their_drain() {
    trial(|world| {
        world.serve(2, 4, 8);
        ["w1", "w2"]
            .iter()
            .for_each(|node| world.stop_worker(world.process(node)));
        assert!(world.run_until(T, |world| world.workers.live().is_empty()));
        world.start("w1");
    });
}

#[test]
fn a_rolling_restart_of_every_worker_costs_no_read() {
    trial(|world| {
        world.workers.load_ms = 500..1500;
        world.serve(3, 4, 20);
        let start = world.mark();
        for node in ["w1", "w2", "w3"] {
            world.stop_worker(world.process(node));
            world.run_for(ms(300));
            world.kill_leader(false);
            assert!(world.run_until(4 * T, |world| world.workers.live().len() == 2));
            world.start(node);
            world.settled();
        }
        let gaps = world.since(start).filter(
            |entry| matches!(&entry.event, Event::Routes { servers, .. } if servers.is_empty()),
        );
        assert_eq!((gaps.count(), world.moves(start)[2]), (0, 0));
    });
}

#[test]
fn a_drain_that_is_ended_while_others_could_take_over_fails_the_checks() {
    let mut world = World::new(0, ClusterVersion::LATEST);
    world.elect();
    world.workers.load_ms = 3000..3001;
    world.serve(3, 4, 20);
    let process = world.process("w1");
    world.stop_worker(process);
    let stream = world.workers.stream_of(process).unwrap();
    world.carry_out_for_leader(1, Effect::Send(stream, LeaderMessage::Drained));
    world.run_for(T);
    assert!(
        checks::judge(&world.history, checks::PLACEMENT)
            .iter()
            .any(|verdict| verdict.check == "routes-served" && verdict.violation.is_some())
    );
}
