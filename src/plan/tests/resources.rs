//! Placing and moving items that use resources, on nodes that have little to spare.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::{Change, NewSegment, Selection};
use crate::model::{Amounts, Kind, NodeSpec};
use crate::plan::Subject;
use crate::state::placement::{Fact, Item, Phase, Reason};

/// Of `cpu` and `memory`.
type Pair = [u32; 2];

fn amounts(pair: Pair) -> Amounts {
    Amounts::parse(["cpu", "memory"].into_iter().zip(pair.map(f64::from))).unwrap()
}

fn join(cluster: &mut Cluster, number: usize, has: Pair) {
    cluster.join_as(&format!("w{number}"), |spec| spec.resources = amounts(has));
}

/// Each node has these amounts, and owners that report these uses. Nothing is planned yet.
fn owners(nodes: &[(Pair, &[Pair])]) -> Cluster {
    let mut cluster = Cluster::of(0);
    cluster.set("load-half-life", "1s");
    for (number, &(has, _)) in (1..).zip(nodes) {
        join(&mut cluster, number, has);
    }
    let counts: Vec<_> = nodes.iter().map(|(_, held)| held.len()).collect();
    cluster.create(C, counts.iter().sum::<usize>() as u32);
    cluster.arrange(C, Kind::Owner, &counts);
    for (channel, &uses) in (0..).zip(nodes.iter().flat_map(|(_, held)| held.iter())) {
        report(&mut cluster, C, channel, uses);
    }
    cluster.change(Change::ResumeBalance);
    cluster
}

fn report(cluster: &mut Cluster, collection: &str, channel: u32, uses: Pair) {
    let owner = (cluster.collection(collection).id(), Item::Owner { channel });
    let averages = &mut cluster.seen.measurements.averages;
    averages.insert(owner, amounts(uses));
}

fn load_segments(cluster: &mut Cluster, uses: &[Pair]) {
    cluster.create(C, 1);
    let add = uses.iter().enumerate().map(|(number, &uses)| NewSegment {
        name: name(&format!("s{number}")),
        channel: 0,
        rows: 1,
        uses: amounts(uses),
    });
    cluster.change(segments_change(C, add.collect(), &[]));
    cluster.load(C, 1, &[]);
}

/// What each node that is up holds in any phase, and what it has, resource after resource.
fn held(cluster: &Cluster) -> Vec<(u128, u128)> {
    let collection = cluster.collection(C);
    let of_node = cluster.nodes_up().flat_map(|node| {
        let mut sum = Amounts::NONE;
        for (_, held) in cluster.placement.held_by(node.id) {
            let averages = &cluster.seen.measurements.averages;
            let reported = averages.get(&(held.collection, held.item));
            sum.add(reported.unwrap_or(collection.expected_use(held.item)));
        }
        let amounts = node.spec.resources.iter();
        amounts.map(move |(name, has)| (sum.get(name).unwrap_or(0), has))
    });
    of_node.collect()
}

fn is_within_amounts(cluster: &Cluster) -> bool {
    held(cluster).into_iter().all(|(used, has)| used <= has)
}

/// Runs for 30 half-lives, and asserts that no decision takes a node past an amount.
fn run_within_amounts(cluster: &mut Cluster) -> Vec<Placed> {
    let (known, end) = (cluster.placed.len(), cluster.seen.now + 30 * SECOND);
    for _ in 0..5_000 {
        let before = held(cluster);
        cluster.decide_all();
        for ((before, has), (after, _)) in before.into_iter().zip(held(cluster)) {
            assert!(after <= has.max(before), "{}", cluster.dump());
        }
        if !cluster.report() && !cluster.advance_to_next_work(end) {
            return cluster.placed[known..].to_vec();
        }
    }
    panic!("the planner never rests: {:?}", cluster.blockers());
}

#[test]
fn a_chain_of_moves_starts_at_its_free_end() {
    let mut cluster = owners(&[
        ([100, 100], &[[60, 60], [55, 55]]),
        ([100, 100], &[[35, 35], [30, 30]]),
        ([40, 40], &[]),
    ]);
    let placed = run_within_amounts(&mut cluster);
    let targets: Vec<_> = placed.iter().map(|placed| placed.to.as_str()).collect();
    assert_eq!(targets, ["w3", "w2"]);
    assert!(is_within_amounts(&cluster));
}

#[test]
fn a_swap_between_full_nodes_goes_by_way_of_a_third() {
    let mut cluster = owners(&[
        ([100, 100], &[[48, 30], [48, 30]]),
        ([100, 100], &[[30, 48], [30, 48]]),
        ([400, 400], &[[325, 325]]),
    ]);
    let placed = run_within_amounts(&mut cluster);
    assert_eq!((placed.len(), placed[0].to.as_str()), (3, "w3"));
    assert_eq!(placed[0].item, placed[2].item);
    assert_eq!(held(&cluster)[..4], [(78_000_000, 100_000_000); 4]);
}

#[test]
fn a_swap_that_has_no_room_is_not_started_and_nothing_waits() {
    let mut cluster = owners(&[
        ([100, 100], &[[55, 30], [55, 30]]),
        ([100, 100], &[[30, 55], [30, 55]]),
    ]);
    assert!(run_within_amounts(&mut cluster).is_empty());
    assert_eq!(cluster.planner_state().moves_waiting(), 0);
    cluster.assert_explained(Subject::Node(name("w1")), "over its amount");
}

#[test]
fn an_owner_with_no_node_goes_to_the_least_overloaded() {
    let mut cluster = owners(&[
        ([100, 100], &[[90, 10]]),
        ([100, 100], &[[70, 10]]),
        ([100, 100], &[[80, 10]]),
    ]);
    cluster.kill("w3");
    let placed = cluster.run_until_idle();
    assert_eq!((placed.len(), placed[0].to.as_str()), (1, "w2"));
    cluster.assert_explained(Subject::Collection(named(C)), "have only 200");
}

#[test]
fn a_failover_goes_to_standbys_only_as_far_as_their_nodes_have_room() {
    for (room_on_w2, granted_on_w2) in [(2, 0), (5, 1), (8, 2), (9, 3)] {
        let mut cluster = Cluster::of(0);
        for (number, has) in [(1, 9), (2, room_on_w2)] {
            join(&mut cluster, number, [has, has]);
        }
        cluster.create(C, 3);
        cluster.arrange(C, Kind::Owner, &[3, 0]);
        cluster.change(super::standbys::set_standbys(C, 1));
        cluster.settle();
        let id = cluster.collection(C).id();
        let weights = (0..3).map(|channel| (id, Item::Owner { channel }, amounts([3, 3])));
        let weights = weights.collect();
        cluster.observe(Fact::Weights { weights });
        join(&mut cluster, 3, [9, 9]);
        cluster.settle();
        assert_eq!(cluster.placement.totals(cluster.id("w2")).standbys, 3);

        cluster.kill("w1");
        cluster.decide();
        let granted = cluster.slots().filter_map(|slot| slot.active());
        let granted = Vec::from_iter(granted.map(|owner| cluster.name_of(owner.node)));
        assert_eq!(granted, vec!["w2"; granted_on_w2]);
        cluster.settle();
        let on_w2 = granted_on_w2 as u64;
        assert_eq!(cluster.counts(Kind::Owner), [on_w2, 3 - on_w2]);
    }
}

#[test]
fn a_failover_goes_to_the_standby_if_no_node_has_room() {
    let mut cluster = Cluster::of(0);
    join(&mut cluster, 1, [9, 9]);
    join(&mut cluster, 2, [3, 3]);
    cluster.create(C, 1);
    cluster.arrange(C, Kind::Owner, &[1, 0]);
    cluster.change(super::standbys::set_standbys(C, 1));
    cluster.settle();
    let id = cluster.collection(C).id();
    let weights = vec![(id, Item::Owner { channel: 0 }, amounts([5, 5]))];
    cluster.observe(Fact::Weights { weights });
    join(&mut cluster, 3, [4, 4]);
    cluster.settle();
    assert_eq!(cluster.placement.totals(cluster.id("w2")).standbys, 1);

    cluster.kill("w1");
    cluster.decide();
    let granted = cluster.slots().filter_map(|slot| slot.active());
    let granted = Vec::from_iter(granted.map(|owner| cluster.name_of(owner.node)));
    assert_eq!(granted, vec!["w2"]);
}

#[test]
fn a_drain_moves_other_items_to_make_room() {
    let mut cluster = owners(&[
        ([100, 100], &[[60, 10]]),
        ([100, 100], &[[45, 10]]),
        ([100, 100], &[[45, 10]]),
    ]);
    cluster.drain("w1");
    let placed = run_within_amounts(&mut cluster);
    let reasons: Vec<_> = placed.iter().map(|placed| placed.reason).collect();
    assert_eq!(reasons, [Reason::Balance, Reason::Drain]);
    assert!(cluster.holds_nothing("w1"));
}

#[test]
fn a_drain_waits_for_many_small_items_to_make_way_for_a_large_one() {
    let mut nodes: [(Pair, &[Pair]); 9] = [([100, 100], &[[88, 0]]); 9];
    nodes[0].1 = &[[80, 0]];
    nodes[1].1 = &[[10, 0]; 9];
    let mut cluster = owners(&nodes);
    cluster.drain("w1");
    assert_eq!(run_within_amounts(&mut cluster).len(), 8);
    assert!(cluster.holds_nothing("w1"));
}

#[test]
fn a_drain_or_a_pin_with_no_room_waits_and_says_why() {
    let nodes: [(Pair, &[Pair]); 2] = [([100, 100], &[[10, 60]]), ([100, 100], &[[10, 55]])];
    let mut cluster = owners(&nodes);
    cluster.drain("w1");
    assert!(run_within_amounts(&mut cluster).is_empty());
    cluster
        .assert_blocked_by("no other node: it needs 60 memory, and there is at most 45 left on w2");

    let mut cluster = owners(&nodes);
    cluster.pin(C, Selection::All, "w1", Some("w2"));
    assert!(run_within_amounts(&mut cluster).is_empty());
    cluster.assert_blocked_by("pinned to w2, whose amount of memory leaves no room");
}

#[test]
fn segments_of_opposite_uses_are_paired_and_one_that_fits_nowhere_is_named() {
    let mut cluster = Cluster::of(0);
    (1..=3).for_each(|number| join(&mut cluster, number, [100, 100]));
    let uses = [vec![[80, 15]; 3], vec![[15, 80]; 3], vec![[120, 1]]];
    load_segments(&mut cluster, &uses.concat());
    let placed = run_within_amounts(&mut cluster);
    assert!(moves(&placed, Kind::Segment).is_empty());
    assert_eq!(cluster.counts(Kind::Segment), [2, 2, 2]);
    cluster.assert_blocked_by("it needs 120 cpu, and there is at most 100 in all on w1, w2, w3");

    join(&mut cluster, 4, [130, 130]);
    run_within_amounts(&mut cluster);
    assert_eq!(cluster.blockers(), [""; 0]);
}

#[test]
fn a_new_node_is_filled_a_little_at_a_time() {
    let held = [[5, 5]; 16];
    let mut cluster = owners(&[([100, 100], &held), ([100, 100], &[])]);
    cluster.stall_loads(|_, _| true);
    cluster.run_for(10 * SECOND);
    let arriving = cluster.placement.held_by(cluster.id("w2"));
    assert_eq!(
        arriving.filter(|(_, h)| h.phase == Phase::Loading).count(),
        4
    );
    cluster.stall_loads(|_, _| false);
    run_within_amounts(&mut cluster);
    assert_eq!(cluster.counts(Kind::Owner), [8, 8]);
}

#[test]
fn explain_gives_the_bound_when_balance_is_out_of_reach() {
    let has = [1_000, 1_000];
    let mut cluster = owners(&[(has, &[[70, 1]]), (has, &[[15, 1], [15, 0]])]);
    assert!(run_within_amounts(&mut cluster).is_empty());
    let subjects = [
        Subject::Collection(named(C)),
        Subject::Channel(named(C), 0),
        Subject::Node(name("w1")),
    ];
    for subject in subjects {
        cluster.assert_explained(subject, "channel 0 alone is 1.4 shares of cpu");
    }

    let mut cluster = owners(&[(has, &[[30, 0], [30, 0]]), (has, &[[30, 0]])]);
    assert!(run_within_amounts(&mut cluster).is_empty());
    let words = "must hold 2 of the 3 largest owners, which are at least 1.3 shares of cpu";
    cluster.assert_explained(Subject::Collection(named(C)), words);
}

#[test]
fn nearly_full_clusters_come_to_rest_without_passing_an_amount() {
    let mut relieved = 0;
    for seed in 0..24 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut pair = || [rng.random_range(5..40), rng.random_range(5..40)];
        let held: Vec<_> = (0..5).map(|_| [pair(), pair(), pair(), pair()]).collect();
        let total = |resource: usize| held.iter().flatten().map(|u| u[resource]).sum::<u32>();
        let has = [0, 1].map(|resource| total(resource) * 100 / 85 / 5);
        let nodes: Vec<_> = held.iter().map(|held| (has, &held[..])).collect();
        let mut cluster = owners(&nodes);
        let was_over = !is_within_amounts(&cluster);
        run_within_amounts(&mut cluster);
        cluster.new_leader();
        run_within_amounts(&mut cluster);
        assert!(run_within_amounts(&mut cluster).is_empty(), "seed {seed}");
        assert_eq!(cluster.planner_state().moves_waiting(), 0, "seed {seed}");
        relieved += usize::from(was_over && is_within_amounts(&cluster));
    }
    assert!(relieved >= 12, "{relieved}");
}

#[test]
fn a_dry_run_ends_though_the_load_cannot_be_evened_out() {
    let has = [5_000, 5_000];
    let mut cluster = owners(&[
        (has, &[[18, 0], [12, 0]]),
        (has, &[[6, 0], [12, 0]]),
        (has, &[[44, 0], [12, 0]]),
        (has, &[[8, 0], [6, 0]]),
    ]);
    let averages = cluster.seen.measurements.averages.iter();
    let weights = averages.map(|(&(id, item), uses)| (id, item, uses.clone()));
    let weights = weights.collect();
    cluster
        .placement
        .observe(0, vec![Fact::Weights { weights }]);
    assert!(cluster.dry_run(Change::ResumeBalance).moves.is_empty());
}

#[test]
fn a_node_that_is_due_among_the_owners_keeps_segments_that_are_near_their_share() {
    for (excess, expected) in [(7, 0), (14, 1)] {
        let mut cluster = Cluster::of(0);
        cluster.set("load-half-life", "1s");
        (1..=2).for_each(|number| join(&mut cluster, number, [1_000; 2]));
        cluster.join_as("w3", |spec| {
            (spec.resources, spec.roles.query) = (amounts([1_000; 2]), false);
        });
        load_segments(&mut cluster, &[[100, 0], [excess, 0], [100 - excess, 0]]);
        cluster.arrange(C, Kind::Owner, &[0, 0, 1]);
        cluster.arrange(C, Kind::Segment, &[2, 1]);
        report(&mut cluster, C, 0, [500, 0]);
        cluster.change(Change::ResumeBalance);
        let placed = run_within_amounts(&mut cluster);
        assert_eq!(moves(&placed, Kind::Segment).len(), expected, "{excess}");
    }
}

#[test]
fn a_last_change_of_load_is_acted_on_though_the_balancer_has_just_looked() {
    let has = [1_000, 1_000];
    let mut cluster = owners(&[(has, &[[100, 0], [0, 0]]), (has, &[[20, 0]])]);
    let known = cluster.placed.len();
    // The nodes are due after three half-lives, and then no move helps.
    cluster.run_for(SECOND * 7 / 2);
    assert_eq!(cluster.placed.len(), known);
    report(&mut cluster, C, 1, [20, 0]);
    cluster.run_for(SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [1, 2]);
}

#[test]
fn checking_one_collection_again_starts_no_move_in_a_pool_that_has_settled() {
    let has = [5_000, 5_000];
    let mut cluster = owners(&[(has, &[[0, 0]]), (has, &[])]);
    cluster.create("small", 2);
    cluster.arrange("small", Kind::Owner, &[2]);
    report(&mut cluster, C, 0, [1_000, 0]);
    // These are worth a move only if their price ignores the large item.
    (0..2).for_each(|channel| report(&mut cluster, "small", channel, [2, 0]));
    cluster.change(Change::ResumeBalance);
    cluster.run_for(4 * SECOND);
    let known = cluster.placed.len();
    // Each step lets the sweep check another collection.
    (0..4).for_each(|_| cluster.run_for(10 * SECOND));
    assert_eq!(cluster.placed.len(), known, "{:?}", cluster.placed);
}

#[test]
fn a_returning_node_is_given_nothing_that_needs_the_room_of_its_orphans() {
    let limits: [fn(&mut NodeSpec); 2] = [
        |spec| spec.resources = amounts([8, 8]),
        |spec| spec.max_rows = Some(8),
    ];
    let add_segments = |cluster: &mut Cluster, collection: &str, sizes: &[u32]| {
        let add = sizes.iter().enumerate().map(|(number, &size)| NewSegment {
            name: name(&format!("s{number}")),
            channel: 0,
            rows: size.into(),
            uses: amounts([size; 2]),
        });
        cluster.change(segments_change(collection, add.collect(), &[]));
    };
    for limit in limits {
        let mut cluster = Cluster::of(0);
        cluster.join_as("w1", limit);
        for collection in [C, "d"] {
            cluster.create(collection, 1);
            cluster.load(collection, 1, &[]);
        }
        add_segments(&mut cluster, C, &[5]);
        cluster.settle();
        let node = cluster.id("w1");
        let held = cluster.placement.held_by(node);
        let copies = held.filter(|(_, held)| !held.item.is_owner());
        let copies = Arc::new(copies.map(|(id, _)| id).collect());
        cluster.kill("w1");
        add_segments(&mut cluster, "d", &[3, 3]);
        cluster.run_until_idle();

        cluster.join_as("w1", limit);
        cluster.seen.orphans.insert(node, copies);
        cluster.decide_all();
        let rows = cluster.placement.totals(node).held_rows;
        assert_eq!(rows, 5 + 3, "{}", cluster.dump());
    }
}

#[test]
fn owners_that_were_resting_are_spread_over_zones_as_soon_as_their_rest_ends() {
    let mut cluster = Cluster::in_zones(&[1, 1]);
    cluster.set("load-half-life", "1s");
    cluster.create(C, 2);
    cluster.create("heavy", 2);
    cluster.settle();
    // Wherever the light owners are, no node is due.
    for (collection, uses) in [(C, [1, 1]), ("heavy", [100, 100])] {
        (0..2).for_each(|channel| report(&mut cluster, collection, channel, uses));
    }
    cluster.settle();
    let move_owners = |cluster: &mut Cluster, from, to| {
        cluster.pin(C, Selection::All, from, Some(to));
        cluster.run_for(SECOND / 10);
    };
    // The other owner makes way for the first move, so both rest.
    move_owners(&mut cluster, "a1", "b1");
    move_owners(&mut cluster, "b1", "a1");
    let collection = named(C);
    cluster.change(Change::Unpin { collection });
    cluster.run_for(7 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [3, 1]);
    cluster.run_for(SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [2, 2]);
}
