//! Ownership and routes as they pass from node to node.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::chaos::checks;
use crate::chaos::history::Event;
use crate::chaos::sim::network::Direction;
use crate::chaos::sim::operator::{collection, name};
use crate::chaos::sim::scenario::{LEASE, LEASE_AND_MARGIN, SLACK};
use crate::chaos::sim::world::{World, ms};
use crate::leader::core::Effect;
use crate::model::change::{Commit, NodeAction};
use crate::model::protocol::{Commands, LeaderMessage};
use crate::model::{ClusterVersion, ErrorKind, Kind, NodeSpec, Token};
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
        expected: None,
        uses: None,
    };
    let outcome = world.commit(Command::Commit(Box::new(commit)));
    outcome.map(drop).map_err(|error| error.kind())
}

fn last_token(world: &World) -> Token {
    world.workers.grants()[0].token.unwrap()
}

#[test]
fn a_frozen_owner_is_fenced_and_learns_of_its_loss() {
    World::scenario(|world| {
        world.serve(2, 1, 0);
        let (start, old) = (world.mark(), last_token(world));
        world.freeze_worker(world.process(world.owners()[0].0), 2 * LEASE);
        world.run_for(2 * LEASE - ms(1));
        let new = last_token(world);
        assert!(new > old);
        assert_eq!(commit(world, new), Ok(()));
        assert_eq!(commit(world, old), Err(ErrorKind::StaleToken));
        world.run_for(SLACK);
        assert_eq!(world.moves(start), [1, 0, 1]);
    });
}

#[test]
fn a_grant_that_arrives_after_its_lease_is_never_acted_on() {
    World::scenario(|world| {
        world.start("w1");
        world.create("books", 1, 0);
        assert!(world.run_until(LEASE, |world| world.placement().meta.last_token > 0));
        let late = Token(world.placement().meta.last_token);
        world.freeze_worker(world.process("w1"), 2 * LEASE);
        world.start("w2");
        world.run_for(3 * LEASE);
        assert_eq!(world.moves(ms(0)), [1, 0, 0]);
        assert!(last_token(world) > late);
    });
}

#[test]
fn an_old_leaders_commands_change_nothing_however_often_they_come() {
    World::scenario(|world| {
        world.serve(3, 6, 0);
        let (term, before) = (world.leader().unwrap(), world.placement().clone());
        for node in ["w1", "w2", "w3"] {
            world.delay(node, Direction::ToWorker, ms(1000));
        }
        world.act("w1", NodeAction::Drain);
        world.run_for(ms(500));
        world.kill_leader(true);
        world.run_for(LEASE);
        world.settled();
        // Replay them on the new stream too, where only their term marks them as stale.
        let start = world.mark();
        let loads = before.holdings.values().flat_map(|holdings| &holdings.held);
        let loads: Vec<_> = loads
            .filter_map(|(&id, held)| before.load_command(id, held))
            .collect();
        let holdings = world.placement().holdings.values();
        let releases = holdings.flat_map(|h| h.held.keys().copied()).collect();
        let stale = Commands {
            term,
            sequence: u64::MAX,
            loads,
            releases,
            successors: Vec::new(),
        };
        for node in ["w1", "w2", "w3", "w1", "w2", "w3"] {
            let message = Input::Message(LeaderMessage::Commands(stale.clone()));
            world.tell_worker(world.process(node), None, message);
        }
        world.run_for(LEASE);
        assert_eq!(world.moves(start), [0, 0, 0]);
        assert_eq!(world.owners(), [("w2", 3), ("w3", 3)]);
    });
}

/// The checks verify that every route is served throughout.
#[test]
fn a_move_warms_its_target_first_and_keeps_its_source_a_while_longer() {
    World::scenario(|world| {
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
                match item.kind {
                    Kind::Owner => assert!(span < SLACK, "{item}: {span:?}"),
                    _ => assert!(span >= ms(2000), "{item}: {span:?}"),
                }
                moved.push(item.kind);
            }
        }
        assert!(moved.contains(&Kind::Owner) && moved.contains(&Kind::Segment));
    });
}

#[test]
fn a_dead_workers_channels_move_just_after_its_lease_and_nothing_else_does() {
    World::scenario(|world| {
        world.serve(4, 32, 0);
        let start = world.mark();
        world.kill("w2");
        world.run_for(LEASE - LEASE / 5);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.run_for(LEASE_AND_MARGIN - LEASE + LEASE / 5 + SLACK);
        assert_eq!(world.moves(start), [8, 0, 0]);
    });
}

#[test]
fn a_second_process_takes_over_as_soon_as_the_older_process_has_said_goodbye() {
    World::scenario(|world| {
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
    World::scenario(|world| {
        world.serve(1, 4, 0);
        let (start, first) = (world.mark(), world.process("w1"));
        world.start_worker_behind(NodeSpec::new(name("w1")), ms(3_600_000));
        world.run_for(2 * LEASE);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.kill_worker(first, false);
        world.run_for(2 * LEASE);
        assert_eq!(world.moves(start), [4, 0, 0]);
    });
}

#[test]
fn a_removed_node_that_is_cut_off_keeps_its_channels_until_its_lease_ends() {
    World::scenario(|world| {
        world.serve(2, 4, 0);
        let start = world.mark();
        world
            .network
            .link(&name("w1"), Direction::ToWorker)
            .lost_until = start + 2 * LEASE;
        world.act("w1", NodeAction::Remove);
        world.run_for(ms(1000));
        world.kill_leader(false);
        world.run_for(4 * LEASE);
        assert_eq!(world.moves(start), [2, 0, 2]);
        assert_eq!(world.workers.live().len(), 1);
    });
}

#[test]
fn the_last_workers_need_not_wait_out_their_drain() {
    World::scenario(|world| {
        world.serve(2, 4, 8);
        for node in ["w1", "w2"] {
            world.stop_worker(world.process(node));
        }
        assert!(world.run_until(LEASE, |world| world.workers.live().is_empty()));
        world.start("w1");
    });
}

#[test]
fn a_rolling_restart_of_every_worker_costs_no_read() {
    World::scenario(|world| {
        world.workers.load_ms = 500..1500;
        world.serve(3, 4, 20);
        let start = world.mark();
        for node in ["w1", "w2", "w3"] {
            world.stop_worker(world.process(node));
            world.run_for(ms(300));
            world.kill_leader(false);
            assert!(world.run_until(4 * LEASE, |world| world.workers.live().len() == 2));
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
    world.run_leader_effect(1, Effect::Send(stream, LeaderMessage::Drained));
    world.run_for(LEASE);
    let verdicts = checks::run_checks(&world.history, checks::PLACEMENT);
    let routes_served = verdicts.iter().find(|v| v.check == "routes-served");
    assert!(routes_served.unwrap().violation.is_some());
}
