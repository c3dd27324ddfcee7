//! When each of the store's leases runs out, in one term. It is handed events and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::kv::{Expiry, LeaseId};
use crate::state::kv::{Lease, LeaseChange};

/// The most that one gap between calls counts for. A leader that was paused or cut off could
/// renew nothing meanwhile, and the holders are not to pay for that.
const LONGEST_STEP: Duration = Duration::from_millis(500);
/// Waited beyond a lease, with a hundredth of its length, for holders whose clocks run slow.
const MARGIN: Duration = Duration::from_millis(100);
/// Leases in one command.
const BATCH: usize = 512;

/// A new term starts with new timers, so every lease starts afresh.
#[derive(Debug, Default)]
pub(super) struct Timers {
    /// The time last handed in.
    seen: Duration,
    /// How long this leader has been at work. All deadlines are on this clock.
    worked: Duration,
    timers: BTreeMap<LeaseId, Timer>,
    by_deadline: BTreeSet<(Duration, LeaseId)>,
    /// Leases whose expiry may be in the log. They are never renewed.
    doomed: BTreeSet<LeaseId>,
}

#[derive(Clone, Copy, Debug)]
struct Timer {
    lease: Lease,
    renewed: Duration,
}

impl Timer {
    fn ttl(self) -> Duration {
        Duration::from_secs(self.lease.ttl_secs)
    }

    fn deadline(self) -> Duration {
        self.renewed + self.ttl() + MARGIN + self.ttl() / 100
    }

    fn expiry(self, id: LeaseId) -> Expiry {
        Expiry {
            id,
            granted_at: self.lease.granted_at,
        }
    }
}

/// What the leader knows of a lease.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Live { ttl: Duration, remaining: Duration },
    Doomed(Expiry),
    Gone,
}

impl Timers {
    /// Takes in the time, from any fixed start, and the committed grants and ends of leases.
    pub(super) fn advance(
        &mut self,
        now: Duration,
        changes: impl IntoIterator<Item = LeaseChange>,
    ) {
        self.worked += now.saturating_sub(self.seen).min(LONGEST_STEP);
        self.seen = self.seen.max(now);
        for (id, lease) in changes {
            self.doomed.remove(&id);
            self.restart(id, lease);
        }
    }

    /// Renews a lease, unless its expiry has been proposed. A quorum check must have begun after
    /// the request arrived.
    pub(super) fn renew(&mut self, id: LeaseId) -> Verdict {
        if !self.doomed.contains(&id) {
            self.restart(id, self.timers.get(&id).map(|timer| timer.lease));
        }
        self.inspect(id)
    }

    pub(super) fn inspect(&self, id: LeaseId) -> Verdict {
        match self.timers.get(&id) {
            None => Verdict::Gone,
            Some(timer) if self.doomed.contains(&id) => Verdict::Doomed(timer.expiry(id)),
            Some(timer) => Verdict::Live {
                ttl: timer.ttl(),
                remaining: (timer.renewed + timer.ttl()).saturating_sub(self.worked),
            },
        }
    }

    /// The leases to propose for expiry. Each comes again until its end is committed.
    pub(super) fn due(&mut self) -> Vec<Expiry> {
        while self.doomed.len() < BATCH
            && let Some(&(deadline, id)) = self.by_deadline.first()
            && deadline <= self.worked
        {
            self.by_deadline.pop_first();
            self.doomed.insert(id);
        }
        self.doomed
            .iter()
            .map(|id| self.timers[id].expiry(*id))
            .collect()
    }

    fn restart(&mut self, id: LeaseId, lease: Option<Lease>) {
        if let Some(old) = self.timers.remove(&id) {
            self.by_deadline.remove(&(old.deadline(), id));
        }
        if let Some(lease) = lease {
            let timer = Timer {
                lease,
                renewed: self.worked,
            };
            self.timers.insert(id, timer);
            self.by_deadline.insert((timer.deadline(), id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(5);

    fn id() -> LeaseId {
        LeaseId::new(7).unwrap()
    }

    fn granted(at: u64) -> [LeaseChange; 1] {
        [(
            id(),
            Some(Lease {
                ttl_secs: TTL.as_secs(),
                granted_at: at,
            }),
        )]
    }

    fn with_lease() -> Timers {
        let mut timers = Timers::default();
        timers.advance(Duration::ZERO, granted(1));
        timers
    }

    /// Lets `ms` pass in ticks, and returns what is then due.
    fn run(timers: &mut Timers, ms: u64) -> Vec<Expiry> {
        for _ in 0..ms / 100 {
            timers.advance(timers.seen + Duration::from_millis(100), []);
        }
        timers.due()
    }

    #[test]
    fn a_lease_expires_a_margin_after_its_last_renewal() {
        let mut timers = with_lease();
        assert_eq!(run(&mut timers, 4000), []);
        assert_eq!(
            timers.inspect(id()),
            Verdict::Live {
                ttl: TTL,
                remaining: TTL / 5
            }
        );
        assert_eq!(
            timers.renew(id()),
            Verdict::Live {
                ttl: TTL,
                remaining: TTL
            }
        );
        assert_eq!(run(&mut timers, 5100), []);
        assert_eq!(
            run(&mut timers, 100),
            [Expiry {
                id: id(),
                granted_at: 1
            }]
        );
    }

    #[test]
    fn a_proposed_expiry_bars_renewal_and_is_repeated_until_committed() {
        let mut timers = with_lease();
        let due = run(&mut timers, 6000);
        assert_eq!(timers.renew(id()), Verdict::Doomed(due[0]));
        assert_eq!(run(&mut timers, 100), due);
        timers.advance(timers.seen, [(id(), None)]);
        assert_eq!(timers.due(), []);
        assert_eq!(timers.renew(id()), Verdict::Gone);
    }

    #[test]
    fn an_id_that_is_granted_again_is_a_new_lease() {
        let mut timers = with_lease();
        run(&mut timers, 6000);
        timers.advance(timers.seen, granted(9));
        assert_eq!(run(&mut timers, 5000), []);
        assert_eq!(
            run(&mut timers, 1000),
            [Expiry {
                id: id(),
                granted_at: 9
            }]
        );
    }

    /// F16, for the store's leases.
    #[test]
    fn a_leader_that_wakes_from_a_pause_expires_nothing() {
        let mut timers = with_lease();
        timers.advance(TTL * 3, []);
        assert_eq!(timers.due(), []);
    }
}
