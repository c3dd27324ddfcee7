//! Clients that fill a range of keys and delete it, again and again, and one that reads meanwhile.

use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::caller::Caller;
use crate::chaos::history::store::{Request, Response};

/// More keys than the store deletes in one step.
const LARGE_RANGE: u32 = 1500;
const COUNT_EVERY: Duration = Duration::from_millis(50);

/// How many keys to put into a range or under a lease.
pub(super) fn size(random: &mut StdRng) -> u32 {
    match random.random_ratio(1, 10) {
        true => LARGE_RANGE,
        false => random.random_range(2..40),
    }
}

fn prefix(caller: u32) -> String {
    format!("range/{caller}/")
}

/// The range is filled again as soon as it is deleted, while the store may still be clearing it.
pub(super) async fn fill_and_delete(mut caller: Caller<'_>, mut random: StdRng) {
    let (ctx, range) = (caller.ctx, prefix(caller.number));
    loop {
        caller.fill(&range, size(&mut random)).await;
        sleep(Duration::from_millis(random.random_range(200..1500))).await;
        let go_on = ctx.may_write().await;
        if let Response::Deleted { revision, .. } = caller.call(&range, Request::DeleteRange).await
        {
            for at in [Some(revision - 1).filter(|&before| before > 0), None] {
                caller.call(&range, Request::Count { at }).await;
            }
        }
        if !go_on {
            return;
        }
    }
}

/// Counts the ranges of the callers `writers`.
pub(super) async fn count(mut caller: Caller<'_>, writers: Vec<u32>) {
    for range in writers.into_iter().map(prefix).cycle() {
        if caller.ctx.faults_ended.is_cancelled() {
            return;
        }
        caller.call(&range, Request::Count { at: None }).await;
        sleep(COUNT_EVERY).await;
    }
}
