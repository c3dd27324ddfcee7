//! Times permits and grace periods on the leader's monotonic clock. The time left is logged now and then, so a
//! failover lengthens a period by one interval at most, and by the time without a leader.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::state::Placement;
use crate::state::placement::{Countdown, Fact};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The time left is logged at most about this many times by one leader.
const INTERVALS: u32 = 20;

#[derive(Default)]
pub(super) struct Countdowns {
    /// By `Countdown::id`.
    timers: BTreeMap<u64, Timer>,
}

struct Timer {
    end: Duration,
    interval: Duration,
    next_fact: Duration,
}

impl Countdowns {
    /// Starts a timer for each new countdown. Returns the facts that are due.
    pub fn tick(&mut self, placement: &Placement, now: Duration) -> Vec<Fact> {
        let (mut known, mut facts) = (std::mem::take(&mut self.timers), Vec::new());
        for (node, Countdown { id, left_ms }) in placement.countdowns() {
            let mut timer = known.remove(&id).unwrap_or_else(|| {
                let length = Duration::from_millis(left_ms);
                let interval = (length / INTERVALS).max(SHORTEST_INTERVAL);
                Timer {
                    end: now + length,
                    interval,
                    next_fact: now + interval.min(length),
                }
            });
            if timer.next_fact <= now {
                let left_ms = timer.end.saturating_sub(now).as_millis() as u64;
                timer.next_fact = match left_ms {
                    0 => Duration::MAX,
                    _ => timer.end.min(now + timer.interval),
                };
                let countdown = Countdown { id, left_ms };
                facts.push(Fact::TimeLeft { node, countdown });
            }
            self.timers.insert(id, timer);
        }
        facts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::change::Change;
    use crate::model::{ClusterVersion, Incarnation, Name, NodeSpec};

    #[test]
    fn a_permit_expires_although_no_leader_lasts_as_long() {
        let mut placement = Placement::new(ClusterVersion::V2);
        let name = Name::parse("node", "w1").unwrap();
        let registered = Fact::Registered {
            spec: Box::new(NodeSpec::new(name.clone())),
            incarnation: Incarnation(1),
            stopping: false,
            opens_window: false,
        };
        placement.observe(0, vec![registered]);
        let (nodes, ttl_ms) = (vec![name], 10_000);
        placement
            .change(0, Change::Permit { nodes, ttl_ms })
            .unwrap();

        // Each leader counts 3 s, on a clock with an origin of its own.
        let mut held = Vec::new();
        for origin in [500, 20, 9_000, 7] {
            let mut countdowns = Countdowns::default();
            for second in origin..=origin + 3 {
                let facts = countdowns.tick(&placement, Duration::from_secs(second));
                placement.observe(0, facts);
            }
            held.push(placement.meta.permits.len());
        }
        assert_eq!(held, [1, 1, 1, 0]);
    }
}
