//! `replay`: how well the balancer would have spread a recorded load, on simulated time.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::files::Text;
use super::global::Global;
use super::output::fields;
use crate::chaos::sim;
use crate::model::{hash_of, limits};

const LIMIT_MIB: u64 = 512;
const MAX_WINDOWS: usize = 10_000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// CSV with the columns window,key,requests, where windows are numbered from 0; `-` reads standard input
    trace: PathBuf,
    /// The number of nodes
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=1000))]
    nodes: u32,
    /// The number of channels that the keys are hashed to
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=limits::CHANNELS_PER_COLLECTION as i64))]
    channels: u32,
    /// The setting load-half-life, in windows
    #[arg(long, value_name = "WINDOWS", default_value_t = 2.0, value_parser = windows)]
    half_life: f64,
    /// Make the collection elastic, and let its channels split and merge by their load
    #[arg(long)]
    auto_split: bool,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let requests = parse(&Text::read(&args.trace, LIMIT_MIB)?)?;
    let trace = sim::Trace::new(requests, args.channels);
    let replay = move || sim::replay(trace, args.nodes, args.half_life, args.auto_split);
    let replay = tokio::task::spawn_blocking(replay).await??;
    global.show(&replay, || {
        fields([
            (
                "Windows measured",
                format!("the last {} of {}", replay.measured_windows, replay.windows),
            ),
            ("Busiest over mean", format!("{:.3}", replay.busiest)),
            (
                "With equal counts",
                format!("{:.3}", replay.busiest_unbalanced),
            ),
            ("Moves", replay.moves.to_string()),
            ("Moves before", replay.warm_up_moves.to_string()),
            ("Channels at the end", replay.channels.to_string()),
        ])
    })
}

fn windows(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (0.1..=1000.0).contains(number));
    number.ok_or("write a number from 0.1 to 1000")
}

/// Each window's keys, as their hashes and their requests.
fn parse(text: &Text) -> Result<Vec<Vec<(u64, u64)>>> {
    let mut requests = Vec::new();
    for (number, line) in (1..).zip(text.as_str().lines().map(str::trim)) {
        if line.is_empty() || (number == 1 && line == "window,key,requests") {
            continue;
        }
        let form = || {
            format!(
                "write window,key,requests, with a window below {MAX_WINDOWS}, such as 0,alice,17"
            )
        };
        let (window, key, count) = row(line).ok_or_else(|| text.on_line(number, form()))?;
        if requests.len() <= window {
            requests.resize(window + 1, Vec::new());
        }
        requests[window].push((hash_of(key.as_bytes()), count));
    }
    ensure!(!requests.is_empty(), "{} lists no requests", text.name());
    Ok(requests)
}

fn row(line: &str) -> Option<(usize, &str, u64)> {
    let (window, rest) = line.split_once(',')?;
    let (key, count) = rest.rsplit_once(',')?;
    let window = window.parse().ok().filter(|&window| window < MAX_WINDOWS)?;
    Some((window, key, count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_grouped_by_window_and_a_bad_line_is_named() {
        let trace = Text::of("window,key,requests\r\n0,a,2\r\n0,b,c,3\r\n2,a,7\r\n");
        let (a, other) = (hash_of(b"a"), hash_of(b"b,c"));
        assert_eq!(
            parse(&trace).unwrap(),
            [vec![(a, 2), (other, 3)], vec![], vec![(a, 7)]]
        );
        let error = parse(&Text::of("0,a,2\n1,a,-2")).unwrap_err();
        assert!(error.to_string().contains("line 2"), "{error}");
    }
}
