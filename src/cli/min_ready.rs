//! `wait --node --min-ready`: waits until a node has stayed ready for a while.
//!
//! Asking for readiness again and again would miss a quick restart, and would count new work or an election against a
//! healthy node. So the node must be ready at both ends of the period, and the history must show no fault in between.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use humantime::format_duration;
use tokio::time::{Instant, sleep};

use crate::client::{CauseKind, Client, HistoryEvent, HistoryFilter, HistoryKind};
use crate::{Error, ErrorKind};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The last read of the history needs time for its response to arrive.
const LEAST_CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn wait(
    client: &Client,
    node: &str,
    period: Duration,
    timeout: Duration,
) -> Result<()> {
    stays_ready(client, node, period, Instant::now() + timeout)
        .await
        .with_context(|| {
            format!(
                "node {node} has not stayed ready for {}",
                format_duration(period)
            )
        })
}

async fn stays_ready(client: &Client, node: &str, period: Duration, end: Instant) -> Result<()> {
    let mut filter = HistoryFilter::all().node(node);
    if let Some(newest) = history(client, HistoryFilter::all().last(1), end)
        .await?
        .pop()
    {
        filter = filter.after(newest.index, newest.seq);
    }
    let mut ready_since: Option<Instant> = None;
    loop {
        let is_over = ready_since.is_some_and(|since| since.elapsed() >= period);
        if is_over || ready_since.is_none() {
            client.wait_for_node(node, time_left(end)).await?;
        }
        let since = *ready_since.get_or_insert_with(Instant::now);

        let events = history(client, filter.clone(), end).await?;
        if let Some(last) = events.last() {
            filter = filter.after(last.index, last.seq);
        }
        // Its work goes elsewhere for a back-off that doubles, so in the end it would outlast any period by idling.
        if let Some(event) = events.iter().find(|event| has_failed_to_serve(event)) {
            bail!("{}; cause: {}", event.message, event.cause.message);
        }
        if events.iter().any(interrupts) {
            ready_since = None;
        } else if is_over {
            return Ok(());
        } else if Instant::now() >= end {
            let ready_for = format_duration(in_whole_millis(since.elapsed()));
            bail!("at the time-out it had been ready for {ready_for}; see `history --node {node}`");
        } else {
            let rest = period.saturating_sub(since.elapsed());
            sleep(POLL_INTERVAL.min(rest).min(time_left(end))).await;
        }
    }
}

fn has_failed_to_serve(event: &HistoryEvent) -> bool {
    event.kind == HistoryKind::Lost && event.cause.kind == CauseKind::LoadFailed
}

/// Whether the period must begin again. A gap may hide any event.
fn interrupts(event: &HistoryEvent) -> bool {
    use HistoryKind::{Gap, Lost, NodeDown, NodeStopping, NodeUp};
    matches!(event.kind, NodeUp | NodeStopping | NodeDown | Lost | Gap)
}

/// Outlasts an outage that ends before `end`.
async fn history(
    client: &Client,
    filter: HistoryFilter,
    end: Instant,
) -> Result<Vec<HistoryEvent>, Error> {
    loop {
        let client = client.with_timeout(time_left(end).max(LEAST_CALL_TIMEOUT));
        match client.history(filter.clone()).await {
            Err(error) if error.kind() == ErrorKind::Unavailable && Instant::now() < end => {
                sleep(POLL_INTERVAL).await;
            }
            result => return result,
        }
    }
}

fn time_left(end: Instant) -> Duration {
    in_whole_millis(end.saturating_duration_since(Instant::now()))
}

/// Messages show these durations.
fn in_whole_millis(duration: Duration) -> Duration {
    Duration::from_millis(duration.as_millis() as u64)
}
