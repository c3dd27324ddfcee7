//! The solver's guarantees where items use resources, on seeded random problems.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::plan::balance::*;

#[derive(Clone)]
struct Problem {
    resources: Resources,
    groups: Vec<BalanceGroup>,
}

impl Problem {
    /// Each node's amounts, and each item's node and uses.
    fn new(amounts: &[Vec<u128>], items: &[(Option<u32>, Vec<u128>)]) -> Self {
        let item = |node: Option<u32>| node.map_or(Item::unplaced(0, None), |n| Item::placed(0, n));
        let group = BalanceGroup {
            nodes: (0..amounts.len() as u32).collect(),
            items: items.iter().map(|&(node, _)| item(node)).collect(),
            uses: items.iter().flat_map(|(_, uses)| uses.clone()).collect(),
            ..BalanceGroup::default()
        };
        let amount = |node: usize, resource: usize| Some(amounts[node][resource]);
        Self {
            resources: Resources::new(amounts[0].len(), &vec![1; amounts.len()], amount),
            groups: vec![group],
        }
    }

    fn of_one_resource(amounts: &[u128], held: &[&[u128]]) -> Self {
        let amounts: Vec<_> = amounts.iter().map(|&amount| vec![amount]).collect();
        let nodes = (0..).zip(held);
        let items = nodes.flat_map(|(n, held)| held.iter().map(move |&u| (Some(n), vec![u])));
        Self::new(&amounts, &items.collect::<Vec<_>>())
    }

    /// Solves, carries the plan out, and returns how many items moved or were placed.
    fn solve(&mut self, effort: Effort) -> usize {
        let nodes = vec![Node::with_capacity(1); self.resources.due.len()];
        solve(
            Objective::SCORE,
            &nodes,
            &self.resources,
            &mut self.groups,
            effort,
        );
        let mut moves = 0;
        for item in self.groups.iter_mut().flat_map(|group| &mut group.items) {
            if item.at != item.home {
                assert_ne!(item.mobility, Mobility::Fixed);
                (moves, item.home, item.mobility) = (moves + 1, item.at, Mobility::Movable);
            }
        }
        moves
    }

    /// By node and resource.
    fn used(&self) -> Vec<u128> {
        let (count, mut used) = (self.resources.count, self.resources.background.clone());
        for group in &self.groups {
            for (item, uses) in group.items.iter().zip(group.uses.chunks(count)) {
                let cells = item.at.into_iter().flat_map(|node| node as usize * count..);
                cells.zip(uses).for_each(|(cell, uses)| used[cell] += uses);
            }
        }
        used
    }

    fn is_within_amounts(&self) -> bool {
        let mut cells = self.used().into_iter().zip(&self.resources.amounts);
        cells.all(|(used, &amount)| used <= amount)
    }
}

/// Nodes that are 70% to 105% full on average, with some items fixed, excluded or unplaced.
fn random_problem(rng: &mut StdRng, unit: u128) -> Problem {
    let (nodes, count) = (
        rng.random_range(1..=6),
        [1, 2, 3, 16][rng.random_range(0..4)],
    );
    let (size, full) = (rng.random_range(1..=18u128), rng.random_range(70..=105));
    let mean = size * 50 * 100 / full / u128::from(nodes);
    let amounts: Vec<Vec<_>> = (0..nodes)
        .map(|_| {
            (0..count)
                .map(|_| mean * rng.random_range(8..=12) / 10 * unit)
                .collect()
        })
        .collect();
    let items = (0..size).map(|_| {
        let node = Some(rng.random_range(0..nodes)).filter(|_| rng.random_bool(0.85));
        (
            node,
            (0..count)
                .map(|_| rng.random_range(1..100) * unit)
                .collect(),
        )
    });
    let mut problem = Problem::new(&amounts, &items.collect::<Vec<_>>());
    let group = &mut problem.groups[0];
    for (index, item) in (0..).zip(&mut group.items) {
        if item.at.is_some() && rng.random_bool(0.1) {
            item.mobility = Mobility::Fixed;
        }
        let excluded = rng.random_range(0..nodes);
        if rng.random_bool(0.1) && item.at != Some(excluded) {
            group.excluded.push((index, excluded));
        }
    }
    problem
}

#[test]
fn no_node_is_taken_past_an_amount_and_solving_twice_changes_nothing() {
    let mut moves = 0;
    for seed in 0..120 {
        let mut rng = StdRng::seed_from_u64(seed);
        // The largest amounts are just under 2^80.
        let mut problem = random_problem(&mut rng, [1, 1 << 68][seed as usize % 2]);
        problem.resources.live = seed % 3 == 0;
        let before = problem.used();
        moves += problem.solve(Effort::Trade);
        for (cell, used) in problem.used().into_iter().enumerate() {
            let limit = before[cell].max(problem.resources.amounts[cell]);
            assert!(used <= limit, "seed {seed}");
        }
        let group = &problem.groups[0];
        for (index, item) in (0..).zip(&group.items) {
            let excluded = item.at.is_some_and(|node| group.excludes(index, node));
            assert!(!excluded, "seed {seed}");
        }
        // A running cluster's plan moves an item only once, so another plan may follow it.
        let plans = if problem.resources.live { 8 } else { 1 };
        let ends = (0..plans).any(|_| problem.solve(Effort::Trade) == 0);
        assert!(ends, "seed {seed}");
    }
    assert!(moves > 200, "{moves}");
}

#[test]
fn the_most_unlike_amounts_and_uses_do_not_overflow() {
    let most = (1 << 80) - 1;
    let amounts = [0, 1, most, most].map(|amount| vec![amount; 16]);
    let mut items = vec![(Some(0), vec![most / 100; 16]); 150];
    items.extend(vec![(Some(1), vec![1; 16]); 5]);
    for live in [false, true] {
        let mut problem = Problem::new(&amounts, &items);
        problem.resources.live = live;
        problem.solve(Effort::Trade);
        assert!(problem.is_within_amounts());
    }
}

#[test]
fn an_overloaded_node_is_relieved_by_a_swap_or_a_chain() {
    type Case<'a> = (&'a [u128], &'a [&'a [u128]], usize);
    let cases: [Case; 4] = [
        (&[100, 100], &[&[55, 50], &[45, 45]], 2),
        (&[100, 100, 40], &[&[60, 55], &[35, 30], &[]], 2),
        // One large item for two small ones.
        (&[100, 100], &[&[60, 60], &[20, 20, 20, 20]], 3),
        (&[100, 60, 45, 30], &[&[60, 60], &[45], &[30], &[]], 3),
    ];
    for (amounts, held, moves) in cases {
        let mut problem = Problem::of_one_resource(amounts, held);
        assert_eq!(problem.solve(Effort::Trade), moves, "{held:?}");
        assert!(problem.is_within_amounts(), "{held:?}");
    }
}

#[test]
fn many_small_items_make_way_for_a_large_one() {
    for (live, placed) in [(true, true), (true, false), (false, true)] {
        // Only the second node is big enough, and each of the others has room for one small item.
        let amounts = [vec![50, 100], vec![11; 8]].concat();
        let held: [&[u128]; 2] = [&[80], &[10; 10]];
        let mut problem = Problem::of_one_resource(&amounts, &held);
        problem.resources.live = live;
        problem.groups[0].excluded = (1..=10).map(|item| (item, 0)).collect();
        if !placed {
            problem.groups[0].items[0] = Item::unplaced(0, None);
        }
        // Otherwise balancing alone would spread the small items.
        problem.resources.due[1..].fill(false);
        assert_eq!(problem.solve(Effort::Trade), 9);
        assert_eq!(problem.groups[0].items[0].at, Some(1));
        assert!(problem.is_within_amounts());
    }
}

#[test]
fn items_that_use_opposite_resources_are_swapped() {
    let items = [(0, [45, 10]), (0, [45, 10]), (1, [10, 45]), (1, [10, 45])];
    let items = items.map(|(node, uses)| (Some(node), uses.to_vec()));
    let mut problem = Problem::new(&[vec![95, 95], vec![95, 95]], &items);
    assert_eq!(problem.solve(Effort::Trade), 2);
    assert_eq!(problem.used(), [55; 4]);
}

#[test]
fn clusters_that_are_nine_tenths_full_end_within_their_amounts() {
    for seed in 0..30 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (nodes, count) = (12, 2 + seed as usize % 3);
        // The amounts are those of a hidden placement, so a solution exists.
        let (mut amounts, mut items) = (vec![vec![0; count]; nodes], Vec::new());
        for number in 0..nodes * 6 {
            let uses: Vec<u128> = (0..count).map(|_| rng.random_range(9..900)).collect();
            for (amount, uses) in amounts[number % nodes].iter_mut().zip(&uses) {
                *amount += uses * 10 / 9;
            }
            let node = rng.random_range(0..nodes as u32);
            items.push((Some(node).filter(|_| seed % 2 == 0), uses));
        }
        let mut problem = Problem::new(&amounts, &items);
        problem.solve(Effort::Trade);
        assert!(problem.is_within_amounts(), "seed {seed}");
        let items = &problem.groups[0].items;
        assert!(items.iter().all(|item| item.at.is_some()), "seed {seed}");
    }
}

#[test]
fn nothing_moves_within_five_percent_or_for_a_node_that_is_not_due() {
    let mut even = Problem::of_one_resource(&[200, 200], &[&[100, 5], &[95]]);
    assert_eq!(even.solve(Effort::Trade), 0);
    let mut uneven = Problem::of_one_resource(&[200, 200], &[&[100, 6], &[94]]);
    let mut waiting = uneven.clone();
    assert_eq!(uneven.solve(Effort::Trade), 1);
    waiting.resources.due.fill(false);
    assert_eq!(waiting.solve(Effort::Trade), 0);
}

#[test]
fn a_move_that_gains_less_than_it_costs_is_not_made() {
    for (small, moves) in [(1, 0), (100, 1)] {
        let mut problem = Problem::of_one_resource(&[9_000; 2], &[&[1_400, small], &[600]]);
        problem.resources.live = true;
        assert_eq!(problem.solve(Effort::Trade), moves);
    }
}

#[test]
fn a_first_placement_needs_no_move() {
    for seed in 0..100 {
        let mut rng = StdRng::seed_from_u64(seed);
        let count = rng.random_range(1..=4);
        let amounts = vec![vec![10_000; count]; rng.random_range(1..=6)];
        let items = (0..rng.random_range(1..40))
            .map(|_| (None, (0..count).map(|_| rng.random_range(1..100)).collect()));
        let mut problem = Problem::new(&amounts, &items.collect::<Vec<_>>());
        problem.resources.live = true;
        problem.solve(Effort::Place);
        assert_eq!(problem.solve(Effort::Trade), 0, "seed {seed}");
    }
}

#[test]
fn the_spread_over_zones_outranks_balance() {
    let in_zones = |mut problem: Problem| {
        problem.groups[0].zones = Some([0, 1].into());
        problem.resources.live = true;
        problem.solve(Effort::Trade);
        problem.used()
    };
    // Alone, the large item would be an even half.
    let bunched = Problem::of_one_resource(&[100, 100], &[&[30], &[10, 10, 10]]);
    assert_eq!(in_zones(bunched), [40, 20]);
    let uneven = Problem::of_one_resource(&[100, 100], &[&[30, 30], &[10, 10]]);
    assert_eq!(in_zones(uneven), [40, 40]);
}

#[test]
fn of_moves_that_gain_alike_those_to_a_node_that_has_the_item_prepared_are_made() {
    for prepared in [[(0, 1), (2, 2)], [(1, 2), (3, 1)]] {
        let mut problem = Problem::of_one_resource(&[100; 3], &[&[10; 4], &[10], &[10]]);
        problem.groups[0].prepared = prepared.to_vec();
        assert_eq!(problem.solve(Effort::Trade), 2);
        for (item, node) in prepared {
            assert_eq!(problem.groups[0].items[item as usize].at, Some(node));
        }
    }
}

#[test]
fn large_items_are_swapped_only_for_a_node_that_is_far_above_its_share() {
    for (large, moves) in [(56, 0), (65, 2)] {
        let held: [&[u128]; 2] = [&[large; 2], &[100 - large; 2]];
        let mut problem = Problem::of_one_resource(&[1_000; 2], &held);
        problem.resources.live = true;
        assert_eq!(problem.solve(Effort::Trade), moves, "{large}");
    }
}

#[test]
fn a_group_may_have_no_node_in_the_pools_last_zone() {
    let mut problem = Problem::of_one_resource(&[100, 100], &[&[10], &[60, 30]]);
    problem.groups[0].zones = Some([0, 1].into());
    problem.groups[0].nodes = [0].into();
    problem.solve(Effort::Trade);
    assert_eq!(problem.groups[0].items[0].at, Some(0));
}

#[test]
fn small_groups_that_are_even_over_zones_cost_no_pass_over_the_nodes_each() {
    let [few, many] = [10, 110].map(|groups: u32| {
        let mut problem = Problem::new(&vec![vec![100]; 300], &[]);
        let nodes = problem.groups[0].nodes.clone();
        let zones: std::rc::Rc<[u32]> = (0..300).map(|node| node % 3).collect();
        let group = |number: u32| BalanceGroup {
            nodes: nodes.clone(),
            zones: Some(zones.clone()),
            items: vec![Item::placed(0, 2 * number), Item::placed(0, 2 * number + 1)],
            uses: vec![1, 1],
            ..BalanceGroup::default()
        };
        problem.groups = (0..groups).map(group).collect();
        crate::work::count(|| assert_eq!(problem.solve(Effort::Group), 0))
    });
    assert!(few > 0 && many < few + 300, "{few} steps, and {many}");
}
