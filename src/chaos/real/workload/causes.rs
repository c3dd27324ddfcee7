//! Notes who asks for what, and at the end reads the cluster's history from every member.

use crate::Error;
use crate::chaos::history::Event;
use crate::chaos::history::causes::{Move, Request};
use crate::chaos::real::context::RunContext;
use crate::chaos::real::options::CLUSTER_TIMEOUT;
use crate::client::{Client, ClientOptions, HistoryEvent, HistoryFilter, HistoryKind};
use crate::model::{ClusterVersion, Kind};

/// The actor of the run's own client.
pub(in crate::chaos::real) const ACTOR: &str = "chaos";
/// The actor of the changes that take owners off their nodes.
const OPERATOR: &str = "operator";

/// The run's own client may create and change collections at any time.
pub(in crate::chaos::real) fn begin(ctx: &RunContext) {
    ctx.recorder.note(Event::Asked {
        actor: Some(ACTOR.into()),
        request: Request::Other,
        answered: false,
    });
}

/// Makes a change as the operator, and notes when.
pub(in crate::chaos::real) async fn ask<T>(
    ctx: &RunContext,
    request: Request,
    change: impl AsyncFnOnce(&Client) -> Result<T, Error>,
) -> Result<T, Error> {
    let options = ClientOptions::new(ctx.cluster.endpoints()).actor(OPERATOR);
    let (client, sent_ms) = (
        Client::with_options(options.timeout(CLUSTER_TIMEOUT))?,
        ctx.recorder.now_ms(),
    );
    let result = change(&client).await;
    let asked = Event::Asked {
        actor: Some(OPERATOR.into()),
        request,
        answered: result.is_ok(),
    };
    ctx.recorder.note_since(sent_ms, asked);
    result
}

/// Every member must come to have the same history, with no gap. Members of release 1 keep none.
pub(in crate::chaos::real) async fn read_history(ctx: &RunContext) {
    if ctx.recorder.with(|record| record.first_version) < ClusterVersion::V2.0 {
        return;
    }
    ctx.recorder.note(Event::HistoryRead);
    let mut outcome = Ok(Vec::new());
    let agree = async || {
        outcome = common_history(ctx).await;
        outcome.is_ok()
    };
    ctx.until(agree).await;
    let events = outcome.unwrap_or_else(|why| {
        ctx.recorder.fail(why);
        Vec::new()
    });
    let run_ms = |unix_ms| ctx.recorder.since_start(unix_ms);
    for event in &events {
        if let Some(moved) = Move::of(event, run_ms).filter(|moved| moved.item.kind == Kind::Owner)
        {
            ctx.recorder
                .note_at(run_ms(event.at_ms), Event::Moved(Box::new(moved)));
        }
    }
}

async fn common_history(ctx: &RunContext) -> Result<Vec<HistoryEvent>, String> {
    let mut first: Option<Vec<HistoryEvent>> = None;
    for (member, address) in ctx
        .cluster
        .initial_members()
        .iter()
        .zip(ctx.cluster.endpoints())
    {
        let unread = |error: Error| format!("the history of {member} cannot be read: {error}");
        let client =
            Client::with_options(ClientOptions::new([address]).discover(false)).map_err(unread)?;
        let events = client.history(HistoryFilter::all()).await.map_err(unread)?;
        if let Some(gap) = events.iter().find(|event| event.kind == HistoryKind::Gap) {
            return Err(format!(
                "the history of {member} has a gap: {}",
                gap.message
            ));
        }
        match &first {
            Some(first) if !events.starts_with(first) => {
                return Err(format!(
                    "the history of {member} differs from the first member's"
                ));
            }
            Some(_) => {}
            None => first = Some(events),
        }
    }
    Ok(first.unwrap_or_default())
}
