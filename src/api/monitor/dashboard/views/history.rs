//! The history of a page's subject, the newest first. It is this member's own, so it needs no leader.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::common::{LONG, SHORT};
use crate::api::Api;
use crate::api::monitor::dashboard::params::Params;
use crate::model::history::Query;
use crate::model::view::HistoryEvent;
use crate::model::{Error, Name, Scope};

/// A slow disk must not hold up the rest of the page.
const READ_TIMEOUT: Duration = Duration::from_millis(1500);

/// Null for a page that shows no history. `older` is the value of `before` for the next page, or null at the end.
pub(in crate::api::monitor::dashboard) async fn list(
    api: &Api,
    params: &Params,
    scope: Option<&Scope>,
) -> Result<Value, Error> {
    let size = match params.get("view").unwrap_or("overview") {
        "history" => LONG,
        "overview" | "node" | "collection" | "channel" => SHORT,
        _ => return Ok(Value::Null),
    };
    let (query, history) = (query(params, scope)?, api.consensus.history());
    let events = api
        .history_reads
        .run(move || history.newest(&query, size + 1));
    let Ok(events) = timeout(READ_TIMEOUT, events).await else {
        let error = json!({ "message": "This member's history did not answer in time." });
        return Ok(json!({ "items": [], "older": null, "error": error }));
    };
    let mut events = events?;
    events.reverse();
    let older = (events.len() > size).then(|| events[size - 1].cursor().to_string());
    let items = Vec::from_iter(events.iter().take(size).map(HistoryEvent::from));
    Ok(json!({ "items": items, "older": older }))
}

/// A credential that is limited to a service gets only that service's events.
fn query(params: &Params, scope: Option<&Scope>) -> Result<Query, Error> {
    let name = |what: &str| {
        params
            .get(what)
            .map(|text| Name::parse(what, text))
            .transpose()
    };
    let service = name("service")?;
    if let Some((scope, service)) = scope.zip(service.as_ref()) {
        scope.check_service("that history", service)?;
    }
    Ok(Query {
        collection: params.get("collection").map(str::parse).transpose()?,
        channel: params.parse("channel")?,
        node: name("node")?,
        actor: params.get("actor").map(str::to_owned),
        service: service.or_else(|| scope?.service.clone()),
        until_ms: params.parse("until")?,
        changes: params.text("show") == "changes",
        steps: params.text("show") == "steps",
        before: params.parse("before")?,
        ..Query::default()
    })
}
