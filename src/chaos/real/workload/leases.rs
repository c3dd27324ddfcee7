//! Clients that put keys under a lease, renew it for a while, and then revoke it or let it expire.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::caller::Caller;
use super::ranges;
use crate::chaos::history::store::{Request, Response};

const COUNT_EVERY: Duration = Duration::from_millis(100);
/// Once the faults are over, a longer lease is revoked, so that the run need not wait for it.
const SHORT_TTL: Duration = Duration::from_secs(3);
/// How long after the faults a holder waits for its lease to end. The check allows less.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LATE_TRIES: u32 = 10;

/// Holds one lease after another, until the faults are over. The first is left to expire. If no
/// grant succeeded during the faults, it tries a few more times after them.
pub(super) async fn run(mut caller: Caller<'_>, ttl_secs: RangeInclusive<u64>, mut random: StdRng) {
    let (mut granted, mut late_tries) = (0, 0);
    for round in 0.. {
        late_tries += u32::from(!caller.ctx.may_write().await);
        if late_tries > if granted > 0 { 0 } else { LATE_TRIES } {
            return;
        }
        let range = format!("lease/{}-{round}/", caller.number);
        let ttl = Duration::from_secs(random.random_range(ttl_secs.clone()));
        let ttl_ms = ttl.as_millis() as u64;
        if caller.call(&range, Request::Grant { ttl_ms }).await == Response::Done {
            let filled = caller.fill(&range, ranges::size(&mut random)).await;
            let revoke = !filled || granted > 0 && random.random_ratio(1, 3);
            hold(&mut caller, &range, ttl, revoke, &mut random).await;
            granted += u32::from(filled);
        }
        sleep(COUNT_EVERY).await;
    }
}

/// Counts the lease's keys until they are gone, and renews or revokes it along the way.
async fn hold(
    caller: &mut Caller<'_>,
    range: &str,
    ttl: Duration,
    revoke: bool,
    random: &mut StdRng,
) {
    let mut renewals = random.random_range(0..6_u32).saturating_sub(2);
    // Some renewals and revocations fall close to the expiry, and race with it.
    let mut next_action_time = || Instant::now() + ttl.mul_f64(random.random_range(0.1..1.15));
    let (mut due_at, mut faults_ended_at) = (next_action_time(), None);
    loop {
        let count = caller.call(range, Request::Count { at: None }).await;
        if let Response::Counted { count: 0, .. } = count {
            // The lease must not come back.
            let last = if revoke {
                Request::Revoke
            } else {
                Request::Renew
            };
            caller.call(range, last).await;
            return;
        }
        let faults_ended = caller.ctx.faults_ended.is_cancelled();
        if faults_ended && faults_ended_at.get_or_insert_with(Instant::now).elapsed() > LONGEST_WAIT
        {
            return;
        }
        let is_due = due_at <= Instant::now();
        let response = if is_due && renewals > 0 && !faults_ended {
            (renewals, due_at) = (renewals - 1, next_action_time());
            Some(caller.call(range, Request::Renew).await)
        } else if is_due && revoke || faults_ended && ttl > SHORT_TTL {
            Some(caller.call(range, Request::Revoke).await)
        } else {
            None
        };
        // After a successful call the keys are counted at once.
        if response.is_none_or(Response::is_failure) || count.is_failure() {
            sleep(COUNT_EVERY).await;
        }
    }
}
