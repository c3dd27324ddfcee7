//! Periods that are recorded in the state and timed by the leader. `apply` reads no clock, so the
//! leader proposes the end of each as a fact.

use std::time::Duration;

use super::countdowns::Countdowns;
use super::fact_queue::FactQueue;
use super::leases::with_margin;
use crate::state::Placement;
use crate::state::placement::Fact;

#[derive(Default)]
pub(super) struct ExpiryTimers {
    /// For the leases from before a restore, or before the setting was lowered: the generation that
    /// replaced them, and when all have expired. The time is `None` once that has been proposed.
    old_leases: Option<(u64, Option<Duration>)>,
    countdowns: Countdowns,
}

impl ExpiryTimers {
    /// Starts a timer for each new period, and proposes each expiry once.
    pub fn propose_expired(&mut self, placement: &Placement, facts: &mut FactQueue, now: Duration) {
        for fact in self.countdowns.tick(placement, now) {
            facts.push(fact);
        }
        let meta = &placement.meta;
        if meta.former_lease_ms.is_some() {
            let generation = meta.lease_generation;
            self.old_leases.take_if(|(timed, _)| *timed != generation);
            let timer = (generation, Some(now + with_margin(meta.longest_lease_ms())));
            let (_, expires_at) = self.old_leases.get_or_insert(timer);
            if expires_at.take_if(|at| *at <= now).is_some() {
                facts.push(Fact::OldLeasesExpired { generation });
            }
        }
    }
}
