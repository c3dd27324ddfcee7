//! Times `shardwright plan` on made-up layouts, and scores its moves independently of the planner.
//!
//! Each layout and its plan are left in `target/tmp`, for other solvers. docs/performance.md has the results.

mod resources;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Every segment is on a random node.
    Scattered,
    /// Nine tenths of the nodes are even, and the rest are empty.
    Grown,
    /// Scattered, over capacities of 1, 2 and 4.
    Mixed,
}

struct Layout {
    capacities: Vec<u32>,
    /// Each segment's rows and node.
    segments: Vec<(u64, usize)>,
}

#[derive(Deserialize)]
struct Plan {
    moves: Vec<Move>,
    seconds: f64,
}

#[derive(Deserialize)]
struct Move {
    segment: String,
    from: String,
    to: String,
}

fn main() {
    several_resources();
    rows();
}

fn several_resources() {
    println!(
        "layout                     seconds  over   excess  moves  greedy: over   excess  moves"
    );
    for case @ (kind, segments, nodes, count) in resources::CASES {
        let name = format!("{kind:?}-{segments}-{nodes}-{count}").to_lowercase();
        let layout = resources::Layout::random(case, resources::numbers());
        let stem = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name);
        fs::write(stem.with_extension("json"), to_json(&layout).to_string()).unwrap();
        let (plan, mut homes) = (run_planner(&stem), layout.homes.clone());
        for step in &plan.moves {
            let home = &mut homes[number(&step.segment)];
            assert_eq!(*home, number(&step.from));
            *home = number(&step.to);
        }
        let [ours, greedy] = [homes, layout.greedy()].map(|homes| {
            let score = layout.score(&homes);
            format!(
                "{:>6}{:>9.5}{:>7}",
                score.nodes_over, score.excess, score.moves
            )
        });
        println!("{name:<25}{:>9.3}{ours}        {greedy}", plan.seconds);
    }
}

fn to_json(layout: &resources::Layout) -> Value {
    let table = |amounts: &[f64]| -> Value {
        let entries = amounts.iter().enumerate();
        entries
            .map(|(r, &amount)| (format!("r{r}"), amount))
            .collect()
    };
    let nodes = layout.amounts.iter().enumerate();
    let nodes = nodes.map(|(n, has)| json!({"id": format!("n{n}"), "resources": table(has)}));
    let segments = layout.uses.iter().zip(&layout.homes).enumerate();
    let segments = segments.map(|(n, (uses, node))| {
        json!({"id": format!("s{n}"), "uses": table(uses), "node": format!("n{node}")})
    });
    json!({"nodes": nodes.collect::<Value>(), "segments": segments.collect::<Value>()})
}

/// Plans the layout in `stem.json`, and leaves the result in `stem.plan`.
fn run_planner(stem: &Path) -> Plan {
    let (layout, plan) = (stem.with_extension("json"), stem.with_extension("plan"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardwright"));
    command.args(["plan", "--json", "--file"]).arg(layout);
    command.stdout(File::create(&plan).unwrap());
    assert!(command.status().unwrap().success());
    serde_json::from_slice(&fs::read(plan).unwrap()).unwrap()
}

/// The number in an id such as `n7`.
fn number(id: &str) -> usize {
    id[1..].parse().unwrap()
}

fn rows() {
    println!("layout                        seconds   fullest  emptiest  moved over least");
    for (segments, nodes) in [(75_000, 1_000), (375_000, 5_000), (10_000_000, 10_000)] {
        for kind in [Kind::Scattered, Kind::Grown, Kind::Mixed] {
            let name = format!("{kind:?}-{segments}-{nodes}").to_lowercase();
            let layout = Layout::random(kind, segments, nodes);
            let plan = layout.plan(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name));
            let (seconds, [fullest, emptiest, moved]) = (plan.seconds, layout.score(&plan));
            println!("{name:<28}{seconds:>9.3}{fullest:>10.4}{emptiest:>10.4}{moved:>18.3}");
        }
    }
}

/// Log-normal, between 100,000 and 2,000,000.
fn random_rows(rng: &mut StdRng) -> u64 {
    let normal = (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
    (13.0 + 0.7 * normal).exp().clamp(1e5, 2e6) as u64
}

impl Layout {
    fn random(kind: Kind, segments: usize, nodes: usize) -> Self {
        let mut rng = StdRng::seed_from_u64(1);
        let doublings = if kind == Kind::Mixed { 3 } else { 1 };
        let capacities = (0..nodes).map(|_| 1 << rng.random_range(0..doublings));
        let capacities = capacities.collect();
        let mut rows: Vec<u64> = (0..segments).map(|_| random_rows(&mut rng)).collect();
        let hosts: Vec<usize> = if kind == Kind::Grown {
            // Assigned round-robin in order of size, reversing direction after each pass.
            rows.sort_unstable();
            let old = 0..nodes / 10 * 9;
            let order = old.clone().chain(old.rev()).cycle();
            order.take(segments).collect()
        } else {
            rows.iter().map(|_| rng.random_range(0..nodes)).collect()
        };
        Self {
            capacities,
            segments: rows.into_iter().zip(hosts).collect(),
        }
    }

    fn write(&self, path: &Path) -> std::io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        let comma = |n: usize| if n == 0 { "" } else { "," };
        write!(file, r#"{{"nodes":["#)?;
        for (n, capacity) in self.capacities.iter().enumerate() {
            write!(file, r#"{}{{"id":"n{n}","capacity":{capacity}}}"#, comma(n))?;
        }
        write!(file, r#"],"segments":["#)?;
        for (n, (rows, node)) in self.segments.iter().enumerate() {
            let comma = comma(n);
            write!(
                file,
                r#"{comma}{{"id":"s{n}","rows":{rows},"node":"n{node}"}}"#
            )?;
        }
        write!(file, "]}}")?;
        file.flush()
    }

    fn plan(&self, stem: &Path) -> Plan {
        self.write(&stem.with_extension("json")).unwrap();
        run_planner(stem)
    }

    /// The highest and lowest load over the fair share, and the rows moved over the fewest that could reach those two.
    fn score(&self, plan: &Plan) -> [f64; 3] {
        let mut before = vec![0.0; self.capacities.len()];
        for &(rows, node) in &self.segments {
            before[node] += rows as f64;
        }
        let (mut after, mut moved, mut segments) = (before.clone(), 0.0, self.segments.clone());
        for step in &plan.moves {
            let (rows, node) = &mut segments[number(&step.segment)];
            assert_eq!(*node, number(&step.from));
            after[*node] -= *rows as f64;
            *node = number(&step.to);
            after[*node] += *rows as f64;
            moved += *rows as f64;
        }
        let unit = before.iter().sum::<f64>() / f64::from(self.capacities.iter().sum::<u32>());
        let fair = || self.capacities.iter().map(|&c| f64::from(c) * unit);
        let shares = || after.iter().zip(fair()).map(|(load, fair)| load / fair);
        let fullest = shares().fold(0.0, f64::max);
        let emptiest = shares().fold(f64::MAX, f64::min);
        let (mut must_leave, mut must_arrive) = (0.0, 0.0);
        for (load, fair) in before.iter().zip(fair()) {
            must_leave += (load - fullest * fair).max(0.0);
            must_arrive += (emptiest * fair - load).max(0.0);
        }
        [fullest, emptiest, moved / f64::max(must_leave, must_arrive)]
    }
}
