//! Times `balance pause --for` on the leader's monotonic clock. The end that the state holds is by
//! the clock of whichever member took the request, so it is only for display.

use std::time::Duration;

use super::observations::Observations;
use crate::model::ClusterVersion;
use crate::state::Placement;
use crate::state::placement::ClusterStep;

/// The time left is logged at most this often. A new leader goes on from the last such entry.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The interval doubles, up to this fraction of the time left when the leader began to count.
const INTERVALS: u32 = 50;

#[derive(Debug, Default)]
pub(super) struct PauseTimer {
    running: Option<TimedPause>,
    /// False until the first call, whose pause may have begun under an earlier leader.
    started: bool,
}

#[derive(Clone, Copy, Debug)]
struct TimedPause {
    /// Identifies the pause.
    until_ms: u64,
    began: Duration,
    length: Duration,
    next_record: Duration,
}

impl TimedPause {
    fn end(&self) -> Duration {
        self.began.saturating_add(self.length)
    }
}

impl PauseTimer {
    /// Returns the step that ends the pause, or that records how much of it is left.
    pub(super) fn tick(
        &mut self,
        placement: &Placement,
        seen: &Observations,
    ) -> Option<ClusterStep> {
        let inherited = !std::mem::replace(&mut self.started, true);
        let earlier = self.running.take();
        let pause = placement.meta.balance_paused?;
        let (until_ms, now) = (pause.until_ms?, seen.now);
        let running = earlier.filter(|running| running.until_ms == until_ms);
        let running = self.running.insert(running.unwrap_or_else(|| {
            let left_ms = pause
                .left_ms
                .unwrap_or_else(|| left_in_version_1(placement, until_ms, seen, inherited));
            TimedPause {
                until_ms,
                began: now,
                length: Duration::from_millis(left_ms),
                next_record: now + SHORTEST_INTERVAL,
            }
        }));
        if running.end() <= now {
            return Some(ClusterStep::ResumeBalance);
        }
        if running.next_record > now {
            return None;
        }
        let interval = (now - running.began).min(running.length / INTERVALS);
        running.next_record = now + interval.max(SHORTEST_INTERVAL);
        (placement.version() >= ClusterVersion::V2).then(|| ClusterStep::PauseLeft {
            left_ms: (running.end() - now).as_millis() as u64,
        })
    }

    pub(super) fn next_tick(&self) -> Option<Duration> {
        self.running
            .map(|running| running.end().min(running.next_record))
    }
}

/// Version 1 stores only the end, but the pause's event has its start by the same clock. For a pause
/// that began under an earlier leader, only this member's wall clock says how much has passed.
fn left_in_version_1(
    placement: &Placement,
    until_ms: u64,
    seen: &Observations,
    inherited: bool,
) -> u64 {
    let by_own_clock = until_ms.saturating_sub(seen.wall_ms);
    let mut events = placement.events.values().rev();
    let start = events.find(|event| event.what == "pause balancing");
    match start.map(|event| until_ms.saturating_sub(event.at_ms)) {
        Some(length) if inherited => length.min(by_own_clock),
        Some(length) => length,
        None => by_own_clock,
    }
}
