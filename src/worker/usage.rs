//! The reports of load that user code has made, until the driver sends them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::key_sample::KeySample;
use crate::model::protocol::Usage;
use crate::model::{Amount, Amounts, AssignmentId, Error, KeyHistogram, Name, limits};

/// Only the median of the last three reports counts, so no more are kept.
const KEPT: usize = 3;
const ASSIGNMENTS_PER_MESSAGE: usize = limits::LOAD_REPORTS_PER_MESSAGE / KEPT;

/// Holds a few numbers for each assignment, however often user code reports.
#[derive(Debug, Default)]
pub(super) struct UsageBuffer {
    waiting: Mutex<Waiting>,
    filled: Notify,
}

#[derive(Debug, Default)]
struct Waiting {
    reports: BTreeMap<AssignmentId, BTreeMap<Name, VecDeque<Amount>>>,
    refused: u32,
    /// Assignments take turns, when one message can't hold them all.
    last_sent: Option<AssignmentId>,
    /// The latest of each owner, and the order in which to send them.
    histograms: BTreeMap<AssignmentId, KeyHistogram>,
    histogram_order: VecDeque<AssignmentId>,
}

/// Reports for one assignment.
#[derive(Clone, Debug)]
pub(super) struct Reporter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    id: AssignmentId,
    buffer: Arc<UsageBuffer>,
    ended: AtomicBool,
    keys: Mutex<Option<Box<KeySample>>>,
}

impl Reporter {
    pub fn new(id: AssignmentId, buffer: Arc<UsageBuffer>) -> Self {
        let ended = AtomicBool::new(false);
        Self(Arc::new(Inner {
            id,
            buffer,
            ended,
            keys: Mutex::default(),
        }))
    }

    /// The node no longer holds the assignment.
    pub fn end(&self) {
        self.0.ended.store(true, Ordering::Relaxed);
    }

    pub fn report(&self, uses: &[(&str, f64)]) -> Result<(), Error> {
        let Inner {
            id, buffer, ended, ..
        } = &*self.0;
        if ended.load(Ordering::Relaxed) {
            return Err(self.refuse(Error::not_found(
                "the node no longer holds this assignment: stop reporting for it",
            )));
        }
        let uses = Usage::parse(uses.iter().copied());
        let added = uses.and_then(|uses| buffer.waiting.lock().add(*id, &uses));
        buffer.filled.notify_one();
        added.map_err(|error| self.refuse(error))
    }

    pub fn report_key(&self, key: &[u8], hash: u64) {
        let (
            Inner {
                id,
                buffer,
                ended,
                keys,
            },
            now,
        ) = (&*self.0, Instant::now());
        let histogram = keys
            .lock()
            .get_or_insert_with(|| Box::new(KeySample::new(now)))
            .add(key, hash, now, &mut rand::rng());
        if let Some(histogram) = histogram.filter(|_| !ended.load(Ordering::Relaxed)) {
            let mut waiting = buffer.waiting.lock();
            if waiting.histograms.insert(*id, histogram).is_none() {
                waiting.histogram_order.push_back(*id);
            }
            buffer.filled.notify_one();
        }
    }

    /// Counts a report that is refused for this reason.
    pub fn refuse(&self, error: Error) -> Error {
        let mut waiting = self.0.buffer.waiting.lock();
        waiting.refused = waiting.refused.saturating_add(1);
        self.0.buffer.filled.notify_one();
        error
    }
}

impl Waiting {
    fn add(&mut self, id: AssignmentId, uses: &Amounts) -> Result<(), Error> {
        let known = self.reports.entry(id).or_default();
        let new = uses.iter().filter(|(name, _)| !known.contains_key(*name));
        limits::check("resources", known.len() + new.count(), limits::RESOURCES)?;
        for (name, amount) in uses.iter() {
            let recent = known.entry(name.clone()).or_default();
            if recent.len() == KEPT {
                recent.pop_front();
            }
            recent.push_back(amount);
        }
        Ok(())
    }
}

impl UsageBuffer {
    /// Resolves when there may be something to take. Safe to cancel.
    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    /// As much as fits in one message.
    pub fn take(&self) -> Usage {
        let waiting = &mut *self.waiting.lock();
        let mut reports = Vec::new();
        for _ in 0..ASSIGNMENTS_PER_MESSAGE {
            let later = (waiting.last_sent.map_or(Unbounded, Excluded), Unbounded);
            let Some((&id, _)) = waiting.reports.range(later).chain(&waiting.reports).next() else {
                break;
            };
            waiting.last_sent = Some(id);
            let recent = waiting.reports.remove(&id).unwrap_or_default();
            let nth = |n: usize| -> Amounts {
                let amounts = recent
                    .iter()
                    .filter_map(|(name, all)| Some((name.clone(), *all.get(n)?)));
                amounts.collect()
            };
            reports.extend(
                (0..KEPT)
                    .map(nth)
                    .filter(|uses| !uses.is_empty())
                    .map(|uses| (id, uses)),
            );
        }
        let count = waiting
            .histogram_order
            .len()
            .min(limits::HISTOGRAMS_PER_MESSAGE);
        let due = waiting.histogram_order.drain(..count);
        let histograms = due
            .filter_map(|id| waiting.histograms.remove_entry(&id))
            .collect();
        if !waiting.reports.is_empty() || !waiting.histograms.is_empty() {
            self.filled.notify_one();
        }
        let refused = std::mem::take(&mut waiting.refused);
        Usage {
            reports,
            histograms,
            refused,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_three_reports_of_each_resource_are_kept_and_bad_ones_counted() {
        let (id, buffer) = (AssignmentId(1), Arc::<UsageBuffer>::default());
        let reporter = Reporter::new(id, buffer.clone());
        reporter.report(&[("memory", 9.0)]).unwrap();
        (0..1000).for_each(|n| reporter.report(&[("cpu", f64::from(n))]).unwrap());
        assert!(reporter.report(&[("cpu", -1.0)]).is_err());
        reporter.end();
        assert!(reporter.report(&[("cpu", 1.0)]).is_err());
        let usage = buffer.take();
        let sent: Vec<_> = usage
            .reports
            .iter()
            .map(|(_, uses)| uses.to_string())
            .collect();
        assert_eq!(sent, ["cpu=997 memory=9", "cpu=998", "cpu=999"]);
        assert_eq!(usage.refused, 2);
        assert_eq!(buffer.take(), Usage::default());
    }

    #[test]
    fn assignments_take_turns_when_a_message_cannot_hold_them_all() {
        let buffer = Arc::<UsageBuffer>::default();
        let count = ASSIGNMENTS_PER_MESSAGE as u64 + 1;
        let first_sent = || {
            for id in (0..count).map(AssignmentId) {
                let buffer = buffer.clone();
                Reporter::new(id, buffer).report(&[("cpu", 1.0)]).unwrap();
            }
            buffer.take().reports[0].0
        };
        assert_eq!(
            [first_sent(), first_sent()],
            [0, count - 1].map(AssignmentId)
        );
    }
}
