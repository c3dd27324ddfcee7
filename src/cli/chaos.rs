//! `chaos`: runs real processes under faults, and checks the cluster's guarantees.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use super::failure::Usage;
use super::global::{Global, duration};
use super::output::{self, counted, table};
use super::signals::Stop;
use super::wait;
use crate::chaos::real::{self, Fault, Options, Progress, Raise, Report};

/// How often progress is printed when standard error is not a terminal.
const PRINT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Decides the order, targets and lengths of faults [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long to keep injecting faults
    #[arg(long, value_parser = duration, default_value = "60s")]
    duration: Duration,
    /// The faults to use. With --old-binary or --worker-cmd, those from `roll` on are left out of
    /// the default [default: all]
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Run some members and workers on this earlier release, upgrade them and roll them back, and
    /// raise the cluster version late in the run
    #[arg(long, value_name = "PATH")]
    old_binary: Option<PathBuf>,
    /// Run this shell command as each worker, with SHARDWRIGHT_NODE and SHARDWRIGHT_ENDPOINTS set;
    /// it must print events as `worker --json` does
    #[arg(long, value_name = "CMD")]
    worker_cmd: Option<String>,
    /// Where to write the history, the timeline and the logs [default: chaos-SEED]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many members
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=9))]
    members: u8,
    /// How many workers
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..=64))]
    workers: u8,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    ensure!(
        cfg!(target_os = "linux"),
        "chaos needs Linux, to identify the connections that it cuts; `simulate` runs anywhere"
    );
    let mut stop = Stop::listen()?;
    let options = options(args)?;
    let report = tokio::select! {
        report = real::run(&options, progress(&options)) => report?,
        () = stop.requested() => bail!("interrupted before the checks ran; the logs are in {}", options.out.display()),
    };
    let shown = global.show(&report, || text(&report));
    let mut failures = report
        .verdicts
        .iter()
        .filter_map(|v| Some((v.check, v.violation.as_ref()?)));
    match failures.next() {
        Some((check, violation)) => bail!(
            "seed {}: {check}: {}; see {}",
            report.seed,
            violation.message,
            report.timeline
        ),
        None => shown,
    }
}

fn options(args: Args) -> Result<Options, Usage> {
    let seed = args.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let is_possible = |fault: &Fault| args.old_binary.is_some() || !fault.changes_binary();
    if let Some(fault) = args.faults.iter().find(|fault| !is_possible(fault)) {
        return Err(Usage(format!(
            "the fault {fault} needs two binaries: name the earlier release with --old-binary"
        )));
    }
    let mut faults = Fault::value_variants().to_vec();
    let is_ours = args.old_binary.is_none() && args.worker_cmd.is_none();
    faults.retain(|fault| match args.faults.is_empty() {
        true => is_possible(fault) && (is_ours || !fault.needs_version_2()),
        false => args.faults.contains(fault),
    });
    let too_new = |fault: &&Fault| args.old_binary.is_some() && fault.needs_version_2();
    if let Some(fault) = faults.iter().find(too_new) {
        return Err(Usage(format!(
            "the fault {fault} needs cluster version 2 from the start: leave out --old-binary"
        )));
    }
    Ok(Options {
        seed,
        duration: args.duration,
        faults,
        members: args.members,
        workers: args.workers,
        old_binary: args.old_binary,
        worker_command: args.worker_cmd,
        out: args.out.unwrap_or_else(|| format!("chaos-{seed}").into()),
    })
}

fn progress(options: &Options) -> impl Fn(Progress) {
    let (bar, due) = (wait::bar("s"), Cell::new(PRINT_INTERVAL));
    let (seed, length) = (options.seed, options.duration.as_secs());
    bar.set_length(length);
    move |progress: Progress| {
        let faults = counted(progress.faults, "fault");
        let totals = format!("seed {seed}: {faults}, {}", counted(progress.calls, "call"));
        let Some(elapsed) = progress.elapsed else {
            return bar.set_message(format!("{totals}; settling"));
        };
        if bar.is_hidden() && elapsed >= due.get() {
            due.set(due.get() + PRINT_INTERVAL);
            output::note(format_args!(
                "{} of {length} s, {totals}",
                elapsed.as_secs()
            ));
        }
        bar.set_position(elapsed.as_secs().min(length));
        bar.set_message(totals);
    }
}

fn text(report: &Report) -> String {
    let rows = report.verdicts.iter().map(|verdict| {
        let outcome = verdict.violation.as_ref().map_or("held".into(), |v| {
            format!("FAILED at {:.3} s: {}", v.at_ms as f64 / 1000.0, v.message)
        });
        let cases = verdict.checked.map(|cases| cases.to_string());
        [verdict.check.to_owned(), outcome, cases.unwrap_or_default()]
    });
    let mut notes = String::new();
    if let Some(Raise { from, to, at_ms }) = report.raise {
        let at = at_ms as f64 / 1000.0;
        notes += &format!("The cluster version went from {from} to {to} at {at:.3} s.\n");
    }
    if report.stalls > 0 {
        let times = counted(report.stalls, "time");
        notes += &format!("The host stalled {times}, which counts as a fault of every process.\n");
    }
    format!(
        "{}\n\nSeed {}: {} and {}, with {} acknowledged.\n{notes}History:  {}\nTimeline: {}",
        table(["CHECK", "VERDICT", "CASES"], rows),
        report.seed,
        counted(report.totals.faults, "fault"),
        counted(report.totals.calls, "call"),
        counted(report.acknowledged_writes, "write"),
        report.history,
        report.timeline,
    )
}
