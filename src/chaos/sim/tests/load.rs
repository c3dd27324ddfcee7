//! Balancing on reported load, from the workers' reports to the moves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::chaos::checks::{assert_passes, load_settles, within_amounts};
use crate::chaos::history::Event;
use crate::chaos::sim::operator::{collection, name};
use crate::chaos::sim::traffic::fraction;
use crate::chaos::sim::world::{World, ms};
use crate::model::change::{Change, NodeAction};
use crate::model::protocol::Load;
use crate::model::{Amounts, ClusterVersion, NodeSpec, Properties, Setting};
use crate::state::Command;
use crate::state::placement::{CollectionPlan, Decision, Item, Phase, Reason, Step};

const HALF_LIFE: Duration = ms(2000);
const INTERVAL: Duration = ms(500);

fn start_node(world: &mut World, node: &str, cpu: f64) {
    world.start_worker(NodeSpec {
        resources: Amounts::parse([("cpu", cpu)]).unwrap(),
        ..NodeSpec::new(name(node))
    });
}

/// Four nodes with this much `cpu`, and eight channels on each.
fn cluster(cpu: f64) -> World {
    let mut world = World::new(1, ClusterVersion::LATEST);
    world.elect();
    world.configure(Setting::LoadHalfLifeMs(HALF_LIFE.as_millis() as u64));
    for node in ["w1", "w2", "w3", "w4"] {
        start_node(&mut world, node, cpu);
    }
    world.create("books", 32, 0);
    world.settled();
    world
}

fn channels_on(world: &World, node: &str) -> BTreeSet<u32> {
    let id = world.placement().node_record(node).unwrap().id;
    let held = world.placement().held_by(id);
    held.map(|(_, held)| held.item.channel()).collect()
}

/// Every channel uses 1. From `at` on, those that are now on `w1` use 2.
fn double_first_node(world: &mut World, at: Duration) -> impl Fn(&World) -> f64 + use<> {
    let hot = channels_on(world, "w1");
    let cpu = move |channel: u32| if hot.contains(&channel) { 2.0 } else { 1.0 };
    let demand = cpu.clone();
    world.start_traffic(INTERVAL, move |load, now| {
        Some(if now < at { 1.0 } else { demand(load.channel) })
    });
    move |world| {
        let loads = ["w1", "w2", "w3", "w4"]
            .map(|node| channels_on(world, node).into_iter().map(&cpu).sum());
        loads.into_iter().fold(0.0, f64::max)
    }
}

fn noisy(load: &Load, now: Duration) -> Option<f64> {
    Some(0.92 + 0.16 * fraction(load, now.as_millis() as u64))
}

#[test]
fn the_random_load_has_wild_reports_only_until_the_faults_end() {
    let mut world = cluster(100.0);
    let served = world
        .traffic
        .serving
        .values()
        .flat_map(|loads| loads.values());
    let loads = Vec::from_iter(served.cloned());
    let (end, mut wild_at) = (ms(100_000), BTreeSet::new());
    for _ in 0..8 {
        world.start_random_traffic(end);
        let demand = world.traffic.demand.clone().unwrap();
        let is_wild = |&time: &Duration| loads.iter().any(|load| demand(load, time) > Some(500.0));
        wild_at.extend((0..200).map(Duration::from_secs).filter(is_wild));
    }
    assert!(
        wild_at.last().is_some_and(|&time| time < end),
        "{wild_at:?}"
    );
}

#[test]
fn steady_load_with_noise_moves_nothing_and_adds_no_log_entry() {
    let mut world = cluster(100.0);
    let start = world.mark();
    world.start_traffic(INTERVAL, noisy);
    world.run_for(HALF_LIFE * 5);
    let books = world.placement().collections.values().next().unwrap();
    assert!(books.slots.values().all(|slot| !slot.weight.is_empty()));
    let index = world.log.index();
    world.run_for(HALF_LIFE * 40);
    assert_eq!(world.log.index(), index, "log entries");
    assert_eq!(world.moves(start), [0; 3]);
}

#[test]
fn a_node_whose_load_doubles_is_back_near_its_share_in_six_half_lives_and_no_item_moves_twice() {
    let mut world = cluster(100.0);
    let doubled = world.mark() + HALF_LIFE * 5;
    let busiest = double_first_node(&mut world, doubled);
    world.run_for(HALF_LIFE * 8);
    assert_eq!(world.moves(doubled), [0; 3], "it acted too soon");
    world.run_for(HALF_LIFE * 3);
    assert!(busiest(&world) <= 11.5, "{}", busiest(&world));

    world.wait_for_balance();
    assert_passes(&world.history, [load_settles::CHECK]);
    let mut moves = BTreeMap::<_, u32>::new();
    for entry in world.since(doubled) {
        if let Event::Acquired { item, .. } = &entry.event {
            *moves.entry(item.to_string()).or_default() += 1;
        }
    }
    assert!(
        moves.len() <= 4 && moves.values().all(|&count| count == 1),
        "{moves:?}"
    );
}

#[test]
fn balancing_ends_under_a_load_that_cannot_be_even() {
    let mut world = cluster(1000.0);
    world.start_traffic(INTERVAL, |load, now| {
        Some(noisy(load, now)? * 100.0 / f64::from(1 + load.channel).powf(1.3))
    });
    world.wait_for_balance();
    assert_passes(&world.history, [load_settles::CHECK]);
    assert!(world.traffic.acquisitions > 32);
}

fn memory(amount: f64) -> Amounts {
    Amounts::parse([("memory", amount)]).unwrap()
}

fn two_nodes_with_memory(amount: f64) -> World {
    let mut world = World::new(1, ClusterVersion::LATEST);
    world.elect();
    world.traffic.uses_memory = true;
    for node in ["w1", "w2"] {
        world.start_worker(NodeSpec {
            resources: memory(amount),
            ..NodeSpec::new(name(node))
        });
    }
    world
}

#[test]
fn a_drain_waits_for_room_and_fills_no_node_past_its_amount() {
    let mut world = two_nodes_with_memory(4.0);
    let properties = Properties {
        uses: Some(memory(1.0)),
        ..Properties::default()
    };
    world
        .change(Change::CreateCollection {
            name: collection("books"),
            channels: 6,
            properties,
        })
        .unwrap();
    world.settled();
    world.act("w1", NodeAction::Drain);
    world.run_for(ms(10_000));
    assert_passes(&world.history, [within_amounts::CHECK]);
    assert_eq!(world.owners(), [("w1", 2), ("w2", 4)]);
}

#[test]
fn a_node_that_joins_gets_its_share_at_once_and_a_shorter_half_life_ends_a_wait() {
    let mut world = cluster(100.0);
    world.configure(Setting::LoadHalfLifeMs(3_600_000));
    let start = world.mark();
    let busiest = double_first_node(&mut world, start);
    world.run_for(HALF_LIFE * 4);
    assert_eq!(world.moves(start), [0; 3]);
    world.configure(Setting::LoadHalfLifeMs(HALF_LIFE.as_millis() as u64));
    world.run_for(HALF_LIFE);
    assert!(busiest(&world) <= 11.0, "{}", busiest(&world));

    world.configure(Setting::LoadHalfLifeMs(3_600_000));
    start_node(&mut world, "w5", 100.0);
    world.settled();
    assert!(busiest(&world) <= 9.0, "{}", busiest(&world));
}

#[test]
fn a_restart_under_a_load_that_is_inside_its_band_ends_with_everything_where_it_was() {
    let (mut world, nodes) = (
        World::new(1, ClusterVersion::LATEST),
        ["w1", "w2", "w3", "w4"],
    );
    world.elect();
    world.workers.restart_grace = Some(ms(60_000));
    world.configure(Setting::LoadHalfLifeMs(HALF_LIFE.as_millis() as u64));
    world.serve(4, 64, 0);
    let (before, light) = (
        nodes.map(|node| channels_on(&world, node)),
        channels_on(&world, "w1"),
    );
    world.start_traffic(INTERVAL, move |load, _| {
        Some(if light.contains(&load.channel) {
            0.89
        } else {
            1.0
        })
    });
    world.run_for(HALF_LIFE * 5);
    world.stop_worker(world.process("w1"));
    world.run_for(HALF_LIFE * 5);
    world.start("w1");
    world.run_for(HALF_LIFE * 15);
    assert_eq!(nodes.map(|node| channels_on(&world, node)), before);
}

#[test]
fn a_node_over_its_amount_is_relieved_at_once() {
    let mut world = cluster(13.0);
    let start = world.mark();
    let busiest = double_first_node(&mut world, start);
    world.run_for(HALF_LIFE);
    assert!(busiest(&world) <= 13.0, "{}", busiest(&world));
}

#[test]
fn one_wild_report_moves_nothing_even_if_it_is_the_first() {
    for wild in [0, 1, 2, 20] {
        let mut world = cluster(12.0);
        let start = world.mark();
        world.start_traffic(INTERVAL, move |load, now| {
            let is_wild = load.channel == 0 && now == start + INTERVAL * wild;
            Some(if is_wild { 1e6 } else { 1.0 })
        });
        world.run_for(HALF_LIFE * 20);
        assert_eq!(world.moves(start), [0; 3], "with report {wild}");
    }
}

#[test]
fn a_new_leader_places_by_the_logged_weights_and_balances_only_on_fresh_reports() {
    let mut world = cluster(100.0);
    let (start, hot) = (world.mark(), channels_on(&world, "w1"));
    world.change(Change::PauseBalance { for_ms: None }).unwrap();
    let silent = start + HALF_LIFE * 5;
    world.start_traffic(INTERVAL, move |load, now| {
        (now < silent).then(|| {
            if hot.contains(&load.channel) {
                5.0
            } else {
                1.0
            }
        })
    });
    world.run_for(HALF_LIFE * 5);
    world.kill_leader(false);
    world.run_for(ms(1500));
    world.change(Change::ResumeBalance).unwrap();

    let id = world.placement().node_record("w1").unwrap().id;
    let load = world.leader_view().unwrap().node_load(id);
    assert!(
        load.old && Amounts::to_number(load.resources()[0].1) == 40.0,
        "{load:?}"
    );
    let before = channels_on(&world, "w1");
    world.stop_worker(world.process("w4"));
    world.run_for(ms(2000));
    assert_eq!(world.owners(), [("w1", 8), ("w2", 12), ("w3", 12)]);
    assert_eq!(channels_on(&world, "w1"), before);
}

#[test]
fn a_failover_under_a_balanced_load_moves_and_logs_nothing() {
    let mut world = cluster(9.0);
    world.start_traffic(INTERVAL, noisy);
    world.run_for(HALF_LIFE * 5);
    let (start, books) = (world.mark(), world.placement().collections.clone());
    world.kill_leader(false);
    world.run_for(HALF_LIFE * 10);
    assert_eq!(world.moves(start), [0; 3]);
    assert!(world.placement().collections == books);
}

#[test]
fn amounts_that_were_declared_under_version_1_take_effect_when_it_is_raised() {
    let mut world = World::new(1, ClusterVersion::V1);
    world.elect();
    start_node(&mut world, "w1", 4.0);
    world.create("books", 2, 0);
    world.start_traffic(INTERVAL, |_, _| Some(1.5));
    world.settled();
    world.run_for(ms(2000));
    let id = world.placement().node_record("w1").unwrap().id;
    assert!(world.leader_view().unwrap().node_load(id).is_empty());

    world.upgrade();
    world.run_for(ms(2000));
    let load = world.leader_view().unwrap().node_load(id);
    assert_eq!(
        load.resources(),
        [(name("cpu"), 3_000_000, Some(4_000_000))]
    );
}

#[test]
fn a_standby_that_is_discarded_as_an_item_arrives_does_not_fill_its_node() {
    let mut world = two_nodes_with_memory(4.0);
    let properties = |standbys| Properties {
        uses: Some(memory(3.0)),
        standbys: Some(standbys),
        ..Properties::default()
    };
    let create = |called, standbys| Change::CreateCollection {
        name: collection(called),
        channels: 1,
        properties: properties(standbys),
    };
    world.change(create("books", 1)).unwrap();
    world.settled();
    world.run_for(ms(5000));

    let start = world.mark();
    let alter = Change::AlterCollection {
        name: collection("books"),
        edit: Default::default(),
        properties: properties(0),
    };
    world.change(alter).unwrap();
    world.change(create("films", 0)).unwrap();
    let filled = |world: &World| {
        world.since(start).find_map(|entry| match &entry.event {
            Event::Filled { node, held, .. } => Some((node.to_string(), *held)),
            _ => None,
        })
    };
    assert!(world.run_until(ms(5000), |world| filled(world).is_some()));
    let (node, held) = filled(&world).unwrap();
    let id = world.placement().node_record(&node).unwrap().id;
    let phases = world.placement().held_by(id).map(|(_, held)| held.phase);
    assert_eq!(Vec::from_iter(phases), [Phase::Releasing, Phase::Loading]);
    assert_eq!(held, 3.0);
}

#[test]
fn an_owner_whose_lost_node_is_yet_to_be_torn_down_may_go_where_there_is_no_room() {
    let mut world = two_nodes_with_memory(4.0);
    let create = Change::CreateCollection {
        name: collection("books"),
        channels: 2,
        properties: Properties {
            uses: Some(memory(3.0)),
            ..Properties::default()
        },
    };
    world.change(create).unwrap();
    world.settled();
    let channel = channels_on(&world, "w1").pop_first().unwrap();
    world.act("w1", NodeAction::Remove);

    let before = world.placement().clone();
    let (books, item) = (
        before.collections.values().next().unwrap(),
        Item::Owner { channel },
    );
    assert!(books.slots[&item].active().is_some());
    let plan = CollectionPlan {
        collection: books.id(),
        version: books.info.version,
        steps: vec![Step::Place {
            item,
            node: before.node_record("w2").unwrap().id,
            reason: Reason::Recovery,
        }],
    };
    let decision = Decision {
        term: world.log.term(),
        topology: before.meta.topology,
        collections: vec![plan],
        ..Decision::default()
    };
    world.commit(Command::Decide(decision)).unwrap();
    world.record_room(&before);
    let last = &world.history.entries().last().unwrap().event;
    assert!(
        matches!(last, Event::Filled { held, .. } if *held == 6.0),
        "{last:?}"
    );
    assert_passes(&world.history, [within_amounts::CHECK]);
}
