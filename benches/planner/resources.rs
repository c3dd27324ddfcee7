//! Layouts in several resources, a judge of their plans, and a greedy baseline to compare with.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Unlike nodes that are 62% to 99% full in each resource.
    Uneven,
    /// Nodes that some placement fills to 90%. The segments start on random nodes, so many are over an amount.
    Tight,
    /// As `Tight`, but each segment uses one resource ten times as much as the others.
    Opposite,
}

pub struct Layout {
    /// By node and resource.
    pub amounts: Vec<Vec<f64>>,
    /// By segment and resource.
    pub uses: Vec<Vec<f64>>,
    pub homes: Vec<usize>,
}

pub struct Score {
    pub nodes_over: usize,
    /// The part of all use that is more than 5% above a node's share, averaged over the resources.
    pub excess: f64,
    pub moves: usize,
}

/// The kind, and the numbers of segments, nodes and resources.
pub const CASES: [(Kind, usize, usize, usize); 10] = [
    (Kind::Uneven, 5_000, 100, 2),
    (Kind::Uneven, 5_000, 100, 4),
    (Kind::Uneven, 5_000, 100, 8),
    (Kind::Uneven, 5_000, 100, 12),
    (Kind::Uneven, 1_000, 100, 4),
    (Kind::Uneven, 1_000, 100, 12),
    (Kind::Uneven, 75_000, 1_000, 4),
    (Kind::Tight, 1_000, 100, 4),
    (Kind::Tight, 75_000, 1_000, 4),
    (Kind::Opposite, 1_000, 100, 2),
];

/// The same numbers from 0 to 1 in every run and with every version of the dependencies (SplitMix64).
pub fn numbers() -> impl FnMut() -> f64 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (state ^ (state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((z ^ (z >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }
}

impl Layout {
    /// `random` gives numbers from 0 to 1. Sizes are log-normal, and so is each use for its size.
    pub fn random(
        (kind, segments, nodes, resources): (Kind, usize, usize, usize),
        mut random: impl FnMut() -> f64,
    ) -> Self {
        // Nodes appear once, twice or four times, and get segments in that proportion.
        let mut lots = Vec::new();
        for node in 0..nodes {
            lots.extend(vec![node; 1 << (random() * 3.0) as u32]);
        }
        let mut draw = || lots[(random() * lots.len() as f64) as usize];
        let mut placement = || (0..segments).map(|_| draw()).collect::<Vec<_>>();
        let (fitting, scattered) = (placement(), placement());
        let mut normal = || (0..12).map(|_| random()).sum::<f64>() - 6.0;
        let uses = (0..segments).map(|segment| {
            let size = 7.0 + 0.8 * normal();
            let uses = (0..resources).map(|resource| {
                let minor = kind == Kind::Opposite && segment % resources != resource;
                ((size + 0.7 * normal()).exp() / if minor { 10.0 } else { 1.0 }).floor()
            });
            uses.collect()
        });
        let mut layout = Self {
            uses: uses.collect(),
            amounts: vec![vec![0.0; resources]; nodes],
            homes: Vec::new(),
        };
        layout.amounts = layout.used(&fitting);
        for amount in layout.amounts.iter_mut().flatten() {
            let full = match kind {
                Kind::Uneven => 0.62 + 0.37 * random(),
                Kind::Tight | Kind::Opposite => 0.9,
            };
            *amount = 1.0 + (*amount / full).floor();
        }
        layout.homes = if kind == Kind::Uneven {
            fitting
        } else {
            scattered
        };
        layout
    }

    fn used(&self, homes: &[usize]) -> Vec<Vec<f64>> {
        let mut used = vec![vec![0.0; self.amounts[0].len()]; self.amounts.len()];
        for (uses, &node) in self.uses.iter().zip(homes) {
            add(&mut used[node], uses, 1.0);
        }
        used
    }

    /// Gives a node's excess, from its number, its use, and a sign and uses to add to that.
    fn excess(&self) -> impl Fn(usize, &[f64], f64, &[f64]) -> f64 {
        let count = self.amounts[0].len();
        let sums = |rows: &[Vec<f64>]| -> Vec<f64> {
            (0..count)
                .map(|r| rows.iter().map(|row| row[r]).sum())
                .collect()
        };
        let (totals, all) = (sums(&self.uses), sums(&self.amounts));
        move |node, used, sign, uses| {
            let parts = (0..count).map(|r| {
                let part = (used[r] + sign * uses[r]) / totals[r];
                (part - 1.05 * self.amounts[node][r] / all[r]).max(0.0)
            });
            parts.sum::<f64>() / count as f64
        }
    }

    /// Judges the placement that has each segment on the node that `homes` gives.
    pub fn score(&self, homes: &[usize]) -> Score {
        let (used, excess) = (self.used(homes), self.excess());
        let nodes = || used.iter().enumerate();
        let is_over =
            |node: usize, used: &[f64]| used.iter().zip(&self.amounts[node]).any(|(u, a)| u > a);
        Score {
            nodes_over: nodes().filter(|&(node, used)| is_over(node, used)).count(),
            excess: nodes()
                .map(|(node, used)| excess(node, used, 0.0, used))
                .sum(),
            moves: homes
                .iter()
                .zip(&self.homes)
                .filter(|(a, b)| a != b)
                .count(),
        }
    }

    /// Moves single segments, largest first, each to the node where it fits and removes most excess,
    /// until a pass finds none.
    pub fn greedy(&self) -> Vec<usize> {
        let (mut homes, mut used, excess) =
            (self.homes.clone(), self.used(&self.homes), self.excess());
        let size = |segment: usize| self.uses[segment].iter().sum::<f64>();
        let mut order: Vec<_> = (0..homes.len()).collect();
        order.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for &segment in &order {
                let (uses, from) = (&self.uses[segment], homes[segment]);
                let change = |node: usize, sign| {
                    excess(node, &used[node], sign, uses) - excess(node, &used[node], 0.0, uses)
                };
                let relief = -change(from, -1.0);
                let fits =
                    |n: usize| (0..uses.len()).all(|r| used[n][r] + uses[r] <= self.amounts[n][r]);
                let targets = (0..used.len()).take_while(|_| relief > 0.0);
                let targets = targets.filter(|&node| node != from && fits(node));
                let harms = targets.map(|node| (change(node, 1.0), node));
                let best = harms.min_by(|a, b| a.0.total_cmp(&b.0));
                if let Some((_, to)) = best.filter(|&(harm, _)| harm < relief - 1e-10) {
                    add(&mut used[from], uses, -1.0);
                    add(&mut used[to], uses, 1.0);
                    (homes[segment], moved) = (to, true);
                }
            }
        }
        homes
    }
}

fn add(sum: &mut [f64], uses: &[f64], sign: f64) {
    for (sum, uses) in sum.iter_mut().zip(uses) {
        *sum += sign * uses;
    }
}
