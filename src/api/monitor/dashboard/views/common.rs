//! What several views share.

use serde_json::{Value, json};

use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::dashboard::summaries::Health;
use crate::model::Error;
use crate::wire::FromWire;

/// Rows of a list that has a page to itself.
pub(super) const LONG: usize = 50;
/// Rows of a list that shares its page.
pub(super) const SHORT: usize = 10;
/// Rows of the main list on the page of a collection, a channel or a node.
pub(super) const MEDIUM: usize = 20;

/// What depends on reaching the nodes is null while that is unknown.
pub(in crate::api::monitor::dashboard) fn health(snapshot: &Snapshot, health: Health) -> Value {
    json!({
        "channels": health.channels,
        "wanted": health.wanted,
        "served": snapshot.if_known(health.served),
        "moving": health.moving,
        "failing": health.failing,
        "without_owner": snapshot.if_known(health.without_owner),
        "without_route": snapshot.if_known(health.without_route),
        "standbys_wanted": health.standbys_wanted,
        "standbys_warm": snapshot.if_known(health.standbys_warm),
    })
}

pub(in crate::api::monitor::dashboard) fn decode_all<T: FromWire>(
    messages: impl IntoIterator<Item = T::Wire>,
) -> Result<Vec<T>, Error> {
    messages.into_iter().map(T::from_wire).collect()
}
