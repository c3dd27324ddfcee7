//! `/dashboard/view`: what one page shows, under a head that says how old it is and what is not known.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use futures::TryStreamExt;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Request;

use super::params::Params;
use super::snapshot::{Snapshot, ask_leader};
use super::views::channels::Loads;
use super::views::{
    self, channels, collections, history, moves, nodes, overview, search, services,
};
use crate::api::Api;
use crate::api::monitor::Monitor;
use crate::api::monitor::state::HttpError;
use crate::api::security::Credential;
use crate::model::{Error, ErrorKind};
use crate::wire::v1 as pb;

/// A view that cannot be made, such as that of a node that does not exist, has an `error`.
pub(super) async fn serve(
    State(monitor): State<Monitor>,
    credential: Option<Extension<Credential>>,
    Query(params): Query<BTreeMap<String, String>>,
) -> Result<Json<Value>, HttpError> {
    let (arrived, api) = (Instant::now(), monitor.api.clone());
    let params = Params::new(params).map_err(|e| (StatusCode::BAD_REQUEST, format!("{e}\n")))?;
    let scope = credential.and_then(|Extension(credential)| credential.scope);
    let (snapshot, events, explanation, loads) = tokio::join!(
        monitor.snapshots.recent(&monitor),
        history::list(&api, &params, scope.as_deref()),
        ask_leader(explanation(&api, &params)),
        ask_leader(loads(&api, &params))
    );
    let snapshot = snapshot?;
    let render = move || {
        let mut page = json!({ "head": head(&snapshot, arrived) });
        let (mut body, mut error) = match body(&snapshot, &params, &loads.unwrap_or_default()) {
            Ok(body) => (body, None),
            Err(error) => (json!({}), Some(error)),
        };
        // What no longer exists still has a history.
        match events {
            Ok(events) => body["history"] = events,
            Err(cause) => error = error.or(Some(cause)),
        }
        page["body"] = body;
        page["error"] = json!(error.map(|error| {
            json!({ "message": error.to_string(), "missing": error.kind() == ErrorKind::NotFound })
        }));
        page["explanation"] = match explanation {
            Ok(findings) => json!({ "findings": findings }),
            Err(error) => json!({ "error": error.to_string() }),
        };
        page
    };
    monitor.scan(render).await.map(Json)
}

fn head(snapshot: &Snapshot, arrived: Instant) -> Value {
    let ms_between =
        |from: Instant, to: Instant| to.saturating_duration_since(from).as_millis() as i64;
    let reachable = snapshot
        .nodes
        .iter()
        .filter(|node| nodes::is_reachable(node));
    let out_of_touch = snapshot.nodes.iter().filter(|node| node.info.out_of_touch);
    json!({
        // At the request's arrival, and negative if the data is newer than that. The page adds the time since it
        // asked, so that no clocks are compared.
        "age_ms": ms_between(snapshot.began, arrived) - ms_between(arrived, snapshot.began),
        "member": snapshot.member,
        "trouble": snapshot.trouble,
        "unknown": snapshot.unknown,
        "status": snapshot.status,
        "health": views::health(snapshot, snapshot.health),
        "nodes_reachable": snapshot.if_known(reachable.count()),
        "nodes_out_of_touch": snapshot.if_known(out_of_touch.count()),
        "lease_ms": snapshot.placement.meta.longest_lease_ms(),
    })
}

fn body(snapshot: &Snapshot, params: &Params, loads: &Loads) -> Result<Value, Error> {
    let view = params.get("view").unwrap_or("overview");
    Ok(match view {
        "overview" => overview::page(snapshot, params),
        "nodes" => nodes::page(snapshot, params),
        "node" => nodes::detail(snapshot, params)?,
        "collections" => collections::page(snapshot, params),
        "collection" => collections::detail(snapshot, params, loads)?,
        "channel" => channels::detail(snapshot, params, loads)?,
        "services" => services::page(snapshot, params),
        "zones" => services::zones(snapshot, params),
        "permits" => services::permits(snapshot, params),
        "moves" => moves::page(snapshot, params),
        "search" => search::page(snapshot, params),
        "history" => json!({}),
        _ => return Err(Error::not_found(format!("no page {view:?}"))),
    })
}

/// What `explain` says of the page's subject. Empty if it has none.
async fn explanation(api: &Api, params: &Params) -> Result<Vec<String>, Error> {
    let mut request = pb::ExplainRequest::default();
    match params.text("view") {
        "node" => request.node = Some(params.text("node").to_owned()),
        view @ ("collection" | "channel") => {
            request.collection = Some(params.text("collection").to_owned());
            request.channel = params.parse("channel")?.filter(|_| view == "channel");
        }
        _ => return Ok(Vec::new()),
    }
    let findings = api.explanation(Request::new(request)).await?.findings;
    Ok(findings.into_iter().map(|found| found.message).collect())
}

/// The fine figures of load are only in the leader's memory.
async fn loads(api: &Api, params: &Params) -> Result<Loads, Error> {
    let mut loads = Loads::new();
    if matches!(params.text("view"), "collection" | "channel") {
        let collection = params.text("collection").to_owned();
        let request = Request::new(pb::ListChannelsRequest { collection });
        let mut pages = api.channels(request).await?;
        while let Some(page) = pages.try_next().await? {
            loads.extend(page.channels.into_iter().map(|c| (c.channel, c.load)));
        }
    }
    Ok(loads)
}
