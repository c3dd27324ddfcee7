//! Deals the faults out in a seeded order, in lanes that run side by side so that faults overlap.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::RunContext;
use super::fault::Fault;
use super::injector::Injector;
use super::options::{CLUSTER_TIMEOUT, LEASE, Options};
use super::upgrade;
use crate::chaos::history::Event;

const SHORTEST: Duration = Duration::from_millis(300);
/// Some faults outlast the lease, and some do not.
const LONGEST: Duration = LEASE.saturating_mul(2);

/// Begins faults for the run's duration, and returns when the last has been undone. With two
/// binaries, the cluster version is raised after two thirds of it.
pub(super) async fn run(context: &RunContext, options: &Options, mut random: StdRng) -> Result<()> {
    let mut faults = options.faults.clone();
    for fault in &faults {
        let fault = fault.to_string().into();
        context.recorder.note(Event::FaultAsked { fault });
    }
    faults.shuffle(&mut random);
    if !context.cluster.has_two_binaries() {
        let whole = Phase::new(context, options.duration, false);
        return whole.run(&faults, &mut random).await;
    }
    let mixed = Phase::new(context, options.duration * 2 / 3, true);
    mixed.run(&faults, &mut random).await?;
    upgrade::compare_binaries(context).await?;

    // From here on only workers change their binary, and the user's own have none to change.
    faults.retain(|fault| !(fault.changes_binary() && context.cluster.has_custom_workers()));
    // The raise needs an answer from every member, which surgery would put off for long.
    let light = Vec::from_iter(
        faults
            .iter()
            .copied()
            .filter(|fault| !fault.needs_catch_up()),
    );
    let raising = Phase::new(context, CLUSTER_TIMEOUT, false);
    let raise = async {
        let _over = raising.over.clone().drop_guard();
        upgrade::raise_version(context).await
    };
    tokio::try_join!(raise, raising.run(&light, &mut random))?;

    let raised = Phase::new(context, options.duration / 3, false);
    raised.run(&faults, &mut random).await
}

/// A stretch of the run in which faults begin. Those that have yet to take effect at its end, as on
/// a busy machine, get as long again.
struct Phase<'a> {
    context: &'a RunContext,
    start: Instant,
    duration: Duration,
    /// Ends it early.
    over: CancellationToken,
    /// How many faults had taken effect before it.
    earlier_faults: usize,
    mixed_members: bool,
}

impl<'a> Phase<'a> {
    fn new(context: &'a RunContext, duration: Duration, mixed_members: bool) -> Self {
        Self {
            context,
            start: Instant::now(),
            duration,
            over: CancellationToken::new(),
            earlier_faults: context.recorder.with(|record| record.faults.len()),
            mixed_members,
        }
    }

    async fn run(&self, faults: &[Fault], random: &mut StdRng) -> Result<()> {
        let (surgery, first): (Vec<Fault>, Vec<_>) =
            faults.iter().copied().partition(|f| f.needs_catch_up());
        // These two start at opposite ends, so that every fault soon has a turn.
        let second = first.iter().rev().copied().collect();
        let lanes = [surgery, first, second];
        try_join_all(lanes.map(|deck| self.lane(deck.into(), StdRng::from_rng(random)))).await?;
        Ok(())
    }

    async fn lane(&self, mut deck: VecDeque<Fault>, mut random: StdRng) -> Result<()> {
        let mut dealt = 0;
        while let Some(fault) = self.draw(&mut deck) {
            let longest = match self.has_fired(fault) {
                true => LONGEST,
                // So that even a short run has time for them all.
                false => (self.duration / 12).clamp(SHORTEST, LONGEST),
            };
            // Surgery takes a member away for long, so the cluster gets more rest from it.
            let rest = if fault.needs_catch_up() {
                3 * longest
            } else {
                longest
            };
            let pause = random.random_range(SHORTEST..=rest);
            let mut injector = Injector {
                context: self.context,
                length: random.random_range(SHORTEST..=longest),
                random: StdRng::from_rng(&mut random),
                mixed_members: self.mixed_members,
            };
            injector.deal(fault).await?;
            dealt += 1;
            if dealt % deck.len() == 0 {
                deck.make_contiguous().shuffle(&mut random);
            }
            let left = self.duration.saturating_sub(self.start.elapsed());
            let pause = sleep(pause.min(left.max(SHORTEST)));
            self.over.run_until_cancelled(pause).await;
        }
        Ok(())
    }

    /// The next fault, which goes to the bottom of the deck.
    fn draw(&self, deck: &mut VecDeque<Fault>) -> Option<Fault> {
        let elapsed = self.start.elapsed();
        let is_due = |&fault: &Fault| {
            elapsed < self.duration || elapsed < 2 * self.duration && !self.has_fired(fault)
        };
        let place = deck.iter().position(is_due);
        deck.rotate_left(place.filter(|_| !self.over.is_cancelled())? + 1);
        deck.back().copied()
    }

    /// A change of binary must have met members and workers, where it can.
    fn has_fired(&self, fault: Fault) -> bool {
        let cluster = &self.context.cluster;
        let (mut members, mut workers) = (false, false);
        self.context.recorder.with(|record| {
            let ours = record.faults[self.earlier_faults..].iter();
            for injected in ours.filter(|injected| injected.fault == fault) {
                let on_worker = cluster.is_worker(&injected.harmed[0]);
                (members, workers) = (members || !on_worker, workers || on_worker);
            }
        });
        match fault.changes_binary() && self.mixed_members && !cluster.has_custom_workers() {
            true => members && workers,
            false => members || workers,
        }
    }
}
