//! Deals the faults out in a seeded order, in lanes that run side by side so that faults overlap.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use super::faults::Strike;
use super::record::Episode;
use super::run::{LEASE, Scene};
use super::{Fault, Options};
use crate::chaos::history::Event;

const SHORTEST: Duration = Duration::from_millis(300);

/// Begins faults for the run's duration, and returns when the last has been undone.
pub(super) async fn run(scene: &Scene, options: &Options, mut random: StdRng) -> Result<()> {
    let mut faults = options.faults.clone();
    for fault in &faults {
        scene.recorder.note(Event::FaultAsked {
            fault: fault.to_string().into(),
        });
    }
    faults.shuffle(&mut random);
    let (surgery, first): (Vec<_>, Vec<_>) = faults.into_iter().partition(|f| f.is_surgery());
    let mut second = first.clone();
    // Both lanes have every fault, and start at opposite ends so that all soon have a turn.
    second.reverse();
    let first_round = first.len().div_ceil(2);
    let end = Instant::now() + options.duration;
    let lanes = [surgery, first, second].map(|deck| Lane {
        scene,
        deck: deck.into(),
        random: StdRng::from_rng(&mut random),
        first_round,
        hurried: options.duration / (3 * first_round.max(3) as u32),
    });
    try_join_all(lanes.map(|lane| lane.run(end))).await?;
    Ok(())
}

struct Lane<'a> {
    scene: &'a Scene,
    deck: VecDeque<Fault>,
    random: StdRng,
    /// After this many strikes of each lane, every fault has had a turn.
    first_round: usize,
    /// The longest that a fault of the first round lasts, so that even a short run has them all.
    hurried: Duration,
}

impl Lane<'_> {
    async fn run(mut self, end: Instant) -> Result<()> {
        let recorder = &self.scene.recorder;
        let (mut number, mut fired) = (0, 0);
        while let Some(fault) = self.deck.pop_front().filter(|_| Instant::now() < end) {
            // Some faults outlast the lease, and some do not.
            let longest = match fired < self.first_round {
                true => self.hurried.clamp(SHORTEST, 2 * LEASE),
                false => 2 * LEASE,
            };
            let length = self.random.random_range(SHORTEST..=longest);
            let pause = self.random.random_range(Duration::ZERO..=longest);
            let random = StdRng::from_rng(&mut self.random);
            let mut strike = Strike {
                scene: self.scene,
                random,
                length,
                number,
            };
            number += 1;
            let from_ms = recorder.now_ms();
            let Some(target) = strike.deal(fault).await? else {
                self.deck.insert(self.deck.len().min(1), fault);
                sleep(SHORTEST).await;
                continue;
            };
            let event = Event::Fault {
                fault: fault.to_string().into(),
                target: target.as_str().into(),
            };
            let episode = Episode {
                fault,
                target,
                from_ms,
                to_ms: recorder.now_ms(),
            };
            recorder.with(|record| {
                record.events.record(from_ms, event);
                record.faults.push(episode);
            });
            fired += 1;
            self.deck.push_back(fault);
            if fired % self.deck.len() == 0 {
                self.deck.make_contiguous().shuffle(&mut self.random);
            }
            sleep(pause.min(end.saturating_duration_since(Instant::now()))).await;
        }
        Ok(())
    }
}
