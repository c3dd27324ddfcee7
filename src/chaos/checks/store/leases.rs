//! A lease of the store never ends early, its keys all go with it in one revision, and it does end.

use super::observed::{self, Ranges};
use super::range_deletes::check_counts;
use crate::chaos::checks::verdict::{Check, Checked, violation};
use crate::chaos::history::store::{Call, Request, Response, StoreEvent};
use crate::chaos::history::{Event, History, Scope};

pub(super) const CHECK: Check = Check {
    name: "leases",
    needs: "lease with keys that expired",
    run: check,
};

/// Allowed on top of twice the TTL: the leader's margin, and the commit of the expiry.
const SLACK_MS: u64 = 2000;
/// No time counts against a lease while a leader is being elected.
const ELECTION_MS: u64 = 1000;

fn check(history: &History) -> Checked {
    let (ranges, delays, mut expired) = (Ranges::of(history), Delays::of(history), 0);
    for (range, calls) in observed::calls(history) {
        let Request::Grant { ttl_ms } = calls[0].request else {
            continue;
        };
        let lease = Lease {
            range,
            ttl_ms,
            calls: &calls,
            ranges: &ranges,
        };
        expired += lease.is_not_early()?;
        lease.deletes_its_keys()?;
        lease.ends(&delays)?;
    }
    Ok(expired)
}

struct Lease<'a> {
    range: &'a str,
    ttl_ms: u64,
    calls: &'a [&'a Call],
    ranges: &'a Ranges<'a>,
}

fn starts_ttl(call: &Call) -> bool {
    matches!(call.request, Request::Grant { .. } | Request::Renew)
}

impl Lease<'_> {
    /// When a caller was first told that it has ended.
    fn end_reported_us(&self) -> Option<u64> {
        let reports_end = |call: &&&Call| {
            call.response == Response::NoLease
                || call.request == Request::Revoke && call.response == Response::Done
        };
        self.calls
            .iter()
            .find(reports_end)
            .map(|call| call.answered_us)
    }

    fn keys_gone_us(&self) -> Option<u64> {
        let mut steps = self.ranges.steps(self.range).iter();
        steps.find(|step| step.deleted > 0).map(|step| step.seen_us)
    }

    /// Returns 1 if it expired with keys.
    fn is_not_early(&self) -> Checked {
        let (range, gone_us) = (self.range, self.keys_gone_us());
        let Some(end_us) = gone_us.into_iter().chain(self.end_reported_us()).min() else {
            return Ok(0);
        };
        let revoked = self.calls.iter().any(|call| {
            call.request == Request::Revoke
                && call.sent_us < end_us
                && matches!(call.response, Response::Done | Response::Unknown)
        });
        let renewals = self.calls.iter().filter(|call| starts_ttl(call));
        let last = renewals.filter(|call| call.response == Response::Done);
        let last_us = last.map(|call| call.sent_us).max().unwrap_or(0);
        let early_us = (last_us + self.ttl_ms * 1000).saturating_sub(end_us);
        let message = if last_us > end_us {
            format!("the lease on {range} was renewed after it had ended")
        } else if early_us > 0 && !revoked {
            let early_ms = early_us.div_ceil(1000);
            format!("the lease on {range} ended {early_ms} ms early")
        } else {
            return Ok(usize::from(!revoked && gone_us.is_some()));
        };
        violation(end_us / 1000, message)
    }

    fn deletes_its_keys(&self) -> Checked {
        let (range, steps) = (self.range, self.ranges.steps(self.range));
        let mut from_the_end = steps.iter().skip_while(|step| step.deleted == 0);
        if let Some(step) = from_the_end.find(|step| step.left > 0) {
            let (left, revision) = (step.left, step.revision);
            let message =
                format!("{left} keys of {range} outlasted their lease at revision {revision}");
            return violation(step.seen_us / 1000, message);
        }
        if let Some(reported_us) = self.end_reported_us()
            && let Some(call) = self.showing_keys().find(|call| call.sent_us > reported_us)
        {
            let message = format!("keys of {range} were there after their lease had ended");
            return violation(call.sent_ms(), message);
        }
        check_counts(self.ranges, self.calls)
    }

    fn showing_keys(&self) -> impl Iterator<Item = &Call> {
        self.calls
            .iter()
            .copied()
            .filter(|call| match call.response {
                Response::Counted { count: 1.., .. } => call.request == Request::Count { at: None },
                other => matches!(other, Response::Written { .. }),
            })
    }

    fn ends(&self, delays: &Delays) -> Checked {
        // A renewal may have taken effect whatever its response was, but not before it was sent.
        let renewed_ms = |seen: &Call| {
            let calls = self.calls.iter();
            let earlier = calls.filter(|call| starts_ttl(call) && call.sent_us <= seen.answered_us);
            let arrivals = earlier.map(|call| match call.request {
                Request::Renew => delays.latest_arrival_ms(call),
                _ => call.answered_ms(),
            });
            arrivals.max().unwrap_or(0)
        };
        let allowed_ms = 2 * self.ttl_ms + SLACK_MS;
        let is_late =
            |call: &&Call| delays.counted_ms(renewed_ms(call), call.sent_ms()) > allowed_ms;
        let Some(call) = self.showing_keys().find(is_late) else {
            return Ok(1);
        };
        let (range, ttl_ms, after_ms) =
            (self.range, self.ttl_ms, call.sent_ms() - renewed_ms(call));
        let lease = format!("the lease on {range}, with a TTL of {ttl_ms} ms");
        let message = format!("{lease}, had not ended {after_ms} ms after its last renewal");
        violation(call.sent_ms(), message)
    }
}

/// Everything that may delay a lease's expiry. Spans are sorted by start time.
#[derive(Default)]
struct Delays {
    without_leader: Vec<(u64, u64)>,
    requests_held: Vec<(u64, u64)>,
    restarts: Vec<u64>,
}

impl Delays {
    fn of(history: &History) -> Self {
        let mut delays = Self::default();
        for entry in history.entries() {
            let at_ms = entry.at_ms;
            match entry.event {
                Event::Impaired {
                    scope: Scope::Leader | Scope::All,
                    until_ms,
                    ..
                } => delays.without_leader.push((at_ms, until_ms)),
                Event::Elected { .. } => {
                    let began_ms = at_ms.saturating_sub(ELECTION_MS);
                    delays.without_leader.push((began_ms, at_ms));
                }
                Event::Store(StoreEvent::RequestsHeld { until_ms, .. }) => {
                    delays.requests_held.push((at_ms, until_ms));
                }
                Event::Store(StoreEvent::LeasesRestarted { .. }) => delays.restarts.push(at_ms),
                _ => {}
            }
        }
        delays.without_leader.sort_unstable();
        delays
    }

    fn latest_arrival_ms(&self, call: &Call) -> u64 {
        let mut latest_ms = call.answered_ms();
        for &(from_ms, until_ms) in &self.requests_held {
            if from_ms <= latest_ms {
                latest_ms = latest_ms.max(until_ms);
            }
        }
        latest_ms
    }

    /// How much of the time between the two has counted against a lease.
    fn counted_ms(&self, from_ms: u64, to_ms: u64) -> u64 {
        let restart_ms = self.restarts.iter().rfind(|&&at_ms| at_ms <= to_ms);
        let (mut now_ms, mut counted_ms) = (from_ms.max(*restart_ms.unwrap_or(&0)), 0);
        for &(start_ms, end_ms) in self.without_leader.iter().take_while(|span| span.0 < to_ms) {
            counted_ms += start_ms.saturating_sub(now_ms);
            now_ms = now_ms.max(end_ms);
        }
        counted_ms + to_ms.saturating_sub(now_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::chaos::checks::fixtures::{elected, impaired};

    /// A lease of 10 s with three keys.
    fn granted() -> Fixture {
        let grant = Request::Grant { ttl_ms: 10_000 };
        fixture().call(grant, Response::Done).filled()
    }

    fn then_gone(fixture: Fixture) -> Fixture {
        fixture.watched(changes(3, 0..3, None))
    }

    #[test]
    fn a_lease_that_ends_before_its_ttl_fails_unless_it_was_revoked() {
        let ends = |fixture| check(&then_gone(fixture).history);
        assert_eq!(ends(granted().wait(10_000)), Ok(1));
        assert!(ends(granted().wait(9000)).is_err());
        let renewed = |response| granted().wait(5000).call(Request::Renew, response);
        assert!(ends(renewed(Response::Done).wait(9000)).is_err());
        assert!(ends(renewed(Response::Unknown).wait(9000)).is_ok());
        assert!(check(&renewed(Response::NoLease).history).is_err());
        let maybe_revoked = granted().call(Request::Revoke, Response::Unknown);
        assert_eq!(ends(maybe_revoked), Ok(0));
        assert!(ends(granted().call(Request::Revoke, Response::NotApplied)).is_err());
    }

    #[test]
    fn keys_that_outlast_their_lease_and_a_lease_that_comes_back_fail() {
        let revoked = || granted().call(Request::Revoke, Response::Done);
        assert!(check(&then_gone(revoked()).counted(3, 0).history).is_ok());
        assert!(check(&revoked().counted(2, 3).history).is_err());
        assert!(check(&revoked().watched(changes(3, 0..2, None)).history).is_err());
        assert!(check(&revoked().call(Request::Renew, Response::Done).history).is_err());
    }

    #[test]
    fn a_lease_that_outlives_changes_of_leader_fails_unless_they_are_known_to_restart_it() {
        let after_changes = |count: u64, event: &dyn Fn(u64) -> Event| {
            let fixture = (0..count).fold(granted(), |fixture, term| {
                fixture.wait(5000).event(event(term))
            });
            check(&fixture.counted(2, 3).history)
        };
        let member = || "m1".into();
        let elected = |term| elected("m1", term);
        assert!(after_changes(5, &elected).is_ok());
        assert!(after_changes(6, &elected).is_err());
        let restarted = |_| Event::Store(StoreEvent::LeasesRestarted { leader: member() });
        assert!(after_changes(20, &restarted).is_ok());
    }

    #[test]
    fn a_later_renewal_does_not_excuse_a_lease_that_was_overdue() {
        let overdue = granted().wait(30_000).counted(2, 3);
        assert!(check(&overdue.call(Request::Renew, Response::NoLease).history).is_err());
    }

    #[test]
    fn a_fault_puts_the_end_off_by_its_span_and_only_if_it_impairs_the_leader() {
        let alive_at = |ms, scope| {
            let fault = impaired(scope, 5000);
            check(&granted().event(fault).wait(ms).counted(2, 3).history)
        };
        assert!(alive_at(26_000, Scope::Leader).is_ok());
        assert!(alive_at(28_000, Scope::Leader).is_err());
        assert!(alive_at(26_000, Scope::Node("w1".into())).is_err());
    }

    #[test]
    fn a_renewal_that_a_fault_held_up_counts_from_the_end_of_that_fault() {
        let held = || {
            let fault = "partition".into();
            granted().store(StoreEvent::RequestsHeld {
                fault,
                until_ms: 5000,
            })
        };
        let alive_at = |fixture: Fixture, ms| check(&fixture.wait(ms).counted(2, 3).history);
        let renewed = || held().call(Request::Renew, Response::Unknown);
        assert!(alive_at(renewed(), 26_000).is_ok());
        assert!(alive_at(renewed(), 28_000).is_err());
        assert!(alive_at(held(), 26_000).is_err());
    }
}
