//! Events, the newest first.

use serde_json::{Value, json};

use super::common::{LONG, SHORT};
use crate::api::Api;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::model::Error;

/// `older` is the value of `before` that gives the next page, or null at the end.
pub(in crate::api::monitor::dashboard) fn list(
    _api: &Api,
    snapshot: &Snapshot,
    params: &Params,
) -> Result<Value, Error> {
    let size = if params.text("view") == "history" {
        LONG
    } else {
        SHORT
    };
    let before = params.parse("before")?.unwrap_or(u64::MAX);
    let events = snapshot.placement.events.range(..before).rev();
    let events = Vec::from_iter(events.take(size).map(|(id, event)| {
        json!({
            "index": id,
            "seq": 0,
            "at_ms": event.at_ms,
            "kind": "change",
            "collection": event.collection.as_ref().map(ToString::to_string),
            "node": event.node.as_ref().map(ToString::to_string),
            "message": event.what,
            "cause": { "kind": "change", "message": event.reason },
        })
    }));
    let last = events.last().filter(|_| events.len() == size);
    Ok(json!({ "older": last.map(|event| event["index"].to_string()), "items": events }))
}
