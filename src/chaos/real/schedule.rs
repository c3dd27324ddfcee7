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
/// Some faults outlast the lease, and some do not.
const LONGEST: Duration = LEASE.saturating_mul(2);

/// Begins faults for the run's duration, and returns when the last has been undone. Faults that
/// have yet to take effect by then, as on a busy machine, get as long again.
pub(super) async fn run(scene: &Scene, options: &Options, mut random: StdRng) -> Result<()> {
    let mut faults = options.faults.clone();
    for fault in &faults {
        let fault = fault.to_string().into();
        scene.recorder.note(Event::FaultAsked { fault });
    }
    faults.shuffle(&mut random);
    let (surgery, first): (Vec<_>, Vec<_>) = faults.into_iter().partition(|f| f.is_surgery());
    // These two start at opposite ends, so that every fault soon has a turn.
    let second = first.iter().rev().copied().collect();
    let lanes = [surgery, first, second].map(|deck| Lane {
        scene,
        deck: deck.into(),
        random: StdRng::from_rng(&mut random),
        start: Instant::now(),
        duration: options.duration,
    });
    try_join_all(lanes.map(Lane::run)).await?;
    Ok(())
}

struct Lane<'a> {
    scene: &'a Scene,
    deck: VecDeque<Fault>,
    random: StdRng,
    start: Instant,
    duration: Duration,
}

impl Lane<'_> {
    async fn run(mut self) -> Result<()> {
        let mut number = 0;
        while let Some(fault) = self.draw() {
            let longest = match self.has_fired(fault) {
                true => LONGEST,
                // So that even a short run has time for them all.
                false => (self.duration / 12).clamp(SHORTEST, LONGEST),
            };
            // Surgery takes a member away for long, so the cluster gets more rest from it.
            let rest = if fault.is_surgery() {
                3 * longest
            } else {
                longest
            };
            let pause = self.random.random_range(SHORTEST..=rest);
            let mut strike = Strike {
                scene: self.scene,
                length: self.random.random_range(SHORTEST..=longest),
                random: StdRng::from_rng(&mut self.random),
                number,
            };
            let from_ms = self.scene.recorder.now_ms();
            if let Some(target) = strike.deal(fault).await? {
                self.note(fault, target, from_ms);
            }
            number += 1;
            if number % self.deck.len() == 0 {
                self.deck.make_contiguous().shuffle(&mut self.random);
            }
            let left = self.duration.saturating_sub(self.start.elapsed());
            sleep(pause.min(left.max(SHORTEST))).await;
        }
        Ok(())
    }

    /// The next fault, which goes to the bottom of the deck.
    fn draw(&mut self) -> Option<Fault> {
        let elapsed = self.start.elapsed();
        let is_due = |&fault: &Fault| {
            elapsed < self.duration || elapsed < 2 * self.duration && !self.has_fired(fault)
        };
        let place = self.deck.iter().position(is_due)?;
        self.deck.rotate_left(place + 1);
        self.deck.back().copied()
    }

    fn has_fired(&self, fault: Fault) -> bool {
        let recorder = &self.scene.recorder;
        recorder.with(|record| record.faults.iter().any(|episode| episode.fault == fault))
    }

    fn note(&self, fault: Fault, target: String, from_ms: u64) {
        let event = Event::Fault {
            fault: fault.to_string().into(),
            target: target.as_str().into(),
        };
        let to_ms = self.scene.recorder.now_ms();
        self.scene.recorder.with(|record| {
            record.events.record(from_ms, event);
            record.faults.push(Episode {
                fault,
                target,
                from_ms,
                to_ms,
            });
        });
    }
}
