//! The solver's guarantees, on seeded random problems.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

const RULES: [Objective; 4] = [
    Objective::COUNTS,
    Objective::SCORE,
    Objective::ROW_COUNT,
    Objective::MULTI_TARGET,
];

fn equal_nodes(count: u32) -> Vec<Node> {
    vec![Node::with_capacity(1); count as usize]
}

fn family(nodes: u32, items: impl IntoIterator<Item = Item>) -> BalanceGroup {
    BalanceGroup {
        nodes: (0..nodes).collect(),
        items: items.into_iter().collect(),
        ..BalanceGroup::default()
    }
}

fn fresh(nodes: u32, count: usize) -> BalanceGroup {
    family(nodes, vec![Item::unplaced(1, None); count])
}

/// Carries the plan out, and returns how many items left a home that they had.
fn commit(families: &mut [BalanceGroup]) -> usize {
    let mut moves = 0;
    for item in families.iter_mut().flat_map(|family| &mut family.items) {
        moves += usize::from(item.mobility != Mobility::Unplaced && item.at != item.home);
        item.home = item.at;
        if item.at.is_some() && item.mobility == Mobility::Unplaced {
            item.mobility = Mobility::Movable;
        }
    }
    moves
}

fn sums(families: &[BalanceGroup], nodes: usize, of: impl Fn(&Item) -> u64) -> Vec<u64> {
    let mut sums = vec![0; nodes];
    for item in families.iter().flat_map(|family| &family.items) {
        if let Some(node) = item.at {
            sums[node as usize] += of(item);
        }
    }
    sums
}

fn spread(families: &[BalanceGroup], nodes: usize) -> u64 {
    let counts = sums(families, nodes, |_| 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

fn assert_within_one(families: &[BalanceGroup], nodes: usize, seed: u64) {
    assert!(spread(families, nodes) <= 1, "seed {seed}: overall");
    assert!(
        families.chunks(1).all(|one| spread(one, nodes) <= 1),
        "seed {seed}: in a family"
    );
}

/// The fewest moves to counts within one, by trying every choice of who keeps the odd items.
fn fewest_moves(held: &[Vec<u64>], totals: &mut [u64]) -> Option<u64> {
    let Some((counts, rest)) = held.split_first() else {
        return (totals.iter().max()? - totals.iter().min()? <= 1).then_some(0);
    };
    let (sum, nodes) = (counts.iter().sum::<u64>(), counts.len() as u64);
    let choices = (0u64..1 << nodes).filter(|odd| u64::from(odd.count_ones()) == sum % nodes);
    choices
        .filter_map(|odd| {
            let quota = |node: usize| sum / nodes + (odd >> node & 1);
            let mut totals: Vec<_> = (0..)
                .zip(&*totals)
                .map(|(node, total)| total + quota(node))
                .collect();
            let moves: u64 = (0..)
                .zip(counts)
                .map(|(node, count)| count.saturating_sub(quota(node)))
                .sum();
            Some(moves + fewest_moves(rest, &mut totals)?)
        })
        .min()
}

#[test]
fn counts_end_within_one_by_the_fewest_moves() {
    for seed in 0..400 {
        let mut rng = StdRng::seed_from_u64(seed);
        let nodes = rng.random_range(2..=5);
        let used = rng.random_range(1..=nodes);
        let mut families: Vec<_> = (0..rng.random_range(1..=4))
            .map(|_| {
                let items = (0..rng.random_range(1..12))
                    .map(|_| Item::placed(1, rng.random_range(0..used)));
                family(nodes, items.collect::<Vec<_>>())
            })
            .collect();
        let held: Vec<_> = families
            .chunks(1)
            .map(|one| sums(one, nodes as usize, |_| 1))
            .collect();
        solve(
            Objective::COUNTS,
            &equal_nodes(nodes),
            &mut families,
            Effort::Trade,
        );
        assert_within_one(&families, nodes as usize, seed);
        let fewest = fewest_moves(&held, &mut vec![0; nodes as usize]);
        assert_eq!(Some(commit(&mut families) as u64), fewest, "seed {seed}");
    }
}

#[test]
fn families_placed_one_by_one_need_no_move() {
    for seed in 0..100 {
        let mut rng = StdRng::seed_from_u64(seed);
        let nodes = rng.random_range(1..=9);
        let mut families = Vec::new();
        for _ in 0..12 {
            families.push(fresh(nodes, rng.random_range(1..20)));
            solve(
                Objective::COUNTS,
                &equal_nodes(nodes),
                &mut families,
                Effort::Place,
            );
            assert_eq!(commit(&mut families), 0);
            assert_within_one(&families, nodes as usize, seed);
        }
    }
}

#[test]
fn an_item_returns_to_its_last_holder_within_that_node_s_quota() {
    let last_holders = [0, 0, 0, 0, 0, 0, 1, 2, 2];
    let mut families = [family(
        3,
        last_holders.map(|node| Item::unplaced(1, Some(node))),
    )];
    solve(
        Objective::COUNTS,
        &equal_nodes(3),
        &mut families,
        Effort::Place,
    );
    assert_eq!(sums(&families, 3, |_| 1), [3, 3, 3]);
    assert_eq!(
        families[0]
            .items
            .iter()
            .filter(|item| item.at == item.home)
            .count(),
        6
    );
}

#[test]
fn small_families_follow_capacity_overall() {
    for rule in RULES {
        let nodes = [1, 3].map(Node::with_capacity);
        let mut families = vec![fresh(2, 1); 8];
        solve(rule, &nodes, &mut families, Effort::Place);
        assert_eq!(sums(&families, 2, |_| 1), [2, 6], "{rule:?}");
    }
}

fn random_problem(rng: &mut StdRng, settled: bool) -> (Vec<Node>, Vec<BalanceGroup>) {
    let count = rng.random_range(1..=8);
    let (mixed, tight) = (rng.random_bool(0.4), rng.random_bool(0.3));
    let nodes = (0..count).map(|_| Node {
        room: if tight && !settled {
            rng.random_range(0..4_000)
        } else {
            u64::MAX
        },
        ..Node::with_capacity(if mixed { rng.random_range(1..=4) } else { 1 })
    });
    let nodes: Vec<_> = nodes.collect();
    let families = (0..rng.random_range(1..6)).map(|_| {
        let first = rng.random_range(0..count) / 2;
        let largest = [1, 10, 1_000][rng.random_range(0..3)];
        let mut family = BalanceGroup {
            nodes: (first..count).collect(),
            ..BalanceGroup::default()
        };
        for index in 0..rng.random_range(0..40) {
            let (rows, node) = (
                rng.random_range(0..=largest),
                rng.random_range(first..count),
            );
            let mobility = if rng.random_bool(0.1) {
                Mobility::Fixed
            } else {
                Mobility::Movable
            };
            family.items.push(if settled {
                Item {
                    mobility,
                    ..Item::placed(rows, node)
                }
            } else {
                Item::unplaced(rows, None)
            });
            let excluded = rng.random_range(first..count);
            if rng.random_bool(0.1) && excluded != node {
                family.excluded.push((index, excluded));
            }
        }
        family
    });
    let families = families.collect();
    (nodes, families)
}

#[test]
fn solving_twice_changes_nothing_and_constraints_hold() {
    for seed in 0..1_200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (rule, settled) = (RULES[seed as usize % 4], seed % 8 < 4);
        let (mut nodes, mut families) = random_problem(&mut rng, settled);
        solve(
            rule,
            &nodes,
            &mut families,
            if settled {
                Effort::Trade
            } else {
                Effort::Place
            },
        );
        let held = sums(&families, nodes.len(), |item| item.rows);
        assert!(
            nodes
                .iter()
                .zip(&held)
                .all(|(node, &rows)| rows <= node.room),
            "seed {seed}"
        );
        for family in &families {
            for (index, item) in (0..).zip(&family.items) {
                assert!(
                    item.mobility != Mobility::Fixed || item.at == item.home,
                    "seed {seed}"
                );
                assert!(
                    item.at.is_none_or(
                        |node| family.nodes.contains(&node) && !family.bars(index, node)
                    ),
                    "seed {seed}"
                );
            }
        }
        commit(&mut families);
        for (node, rows) in nodes.iter_mut().zip(held) {
            node.room -= rows;
        }
        solve(rule, &nodes, &mut families, Effort::Trade);
        assert_eq!(commit(&mut families), 0, "seed {seed}");
    }
}

#[test]
fn rows_end_within_five_percent_with_little_moved() {
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let nodes: Vec<_> = (0..60)
            .map(|_| Node::with_capacity(1 + rng.random_range(0..=seed as u32 % 3)))
            .collect();
        let items = (0..4_500).map(|_| {
            Item::placed(
                100 + rng.random_range(0..44u64).pow(2),
                rng.random_range(0..60),
            )
        });
        let mut families = [family(60, items.collect::<Vec<_>>())];
        let before = sums(&families, 60, |item| item.rows);
        solve(Objective::SCORE, &nodes, &mut families, Effort::Trade);

        let (total, all) = (
            before.iter().sum(),
            nodes.iter().map(|node| u64::from(node.capacity)).sum(),
        );
        let (mut must_leave, mut must_arrive) = (0, 0);
        for ((node, before), after) in nodes
            .iter()
            .zip(&before)
            .zip(sums(&families, 60, |item| item.rows))
        {
            let fair = total as f64 * f64::from(node.capacity) / all as f64;
            assert!((after as f64 / fair - 1.0).abs() <= 0.05, "seed {seed}");
            let band = Band::around(total, node.capacity, all, true);
            must_leave += band.excess(*before);
            must_arrive += band.deficit(*before);
        }
        let moved: u64 = families[0]
            .items
            .iter()
            .filter(|item| item.at != item.home)
            .map(|item| item.rows)
            .sum();
        assert!(
            moved as f64 <= 1.02 * must_leave.max(must_arrive) as f64,
            "seed {seed}"
        );
    }
}

#[test]
fn a_swap_is_made_only_if_it_reaches_the_bounds() {
    let run = |sizes: [u64; 4]| {
        let items = sizes
            .into_iter()
            .zip([0, 0, 1, 1])
            .map(|(rows, node)| Item::placed(rows, node));
        let mut families = [family(2, items)];
        solve(
            Objective::SCORE,
            &equal_nodes(2),
            &mut families,
            Effort::Trade,
        );
        commit(&mut families)
    };
    assert_eq!(run([300, 300, 200, 200]), 2);
    assert_eq!(run([300, 300, 290, 200]), 0);
}

#[test]
fn multi_target_evens_rows_and_counts_together() {
    let items = [
        vec![Item::placed(500, 0); 2],
        vec![Item::placed(100, 1); 10],
    ]
    .concat();
    let mut families = [family(2, items)];
    solve(
        Objective::MULTI_TARGET,
        &equal_nodes(2),
        &mut families,
        Effort::Trade,
    );
    assert_eq!(sums(&families, 2, |_| 1), [6, 6]);
    assert_eq!(sums(&families, 2, |item| item.rows), [1_000, 1_000]);
}

#[test]
fn the_largest_rows_and_capacities_do_not_overflow() {
    let nodes = [1, 1_000_000_000, 1_000_000_000].map(Node::with_capacity);
    let mut families = [family(3, vec![Item::placed(1 << 52, 0); 1_000])];
    solve(Objective::SCORE, &nodes, &mut families, Effort::Trade);
    let counts = sums(&families, 3, |_| 1);
    assert!(
        counts[0] == 0 && counts[1].abs_diff(counts[2]) <= 50,
        "{counts:?}"
    );
}
