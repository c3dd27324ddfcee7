//! Warnings about `spread-by`, and about the nodes' labels that it reads.

use std::collections::BTreeSet;

use super::text::MAX_LISTED;
use crate::model::{ClusterVersion, Setting, nearest};
use crate::state::Placement;
use crate::state::placement::Node;

/// Nodes with this label are likely meant to be spread by it.
const USUAL_LABEL: &str = "zone";

/// For `status`.
pub(crate) fn zone_warnings(placement: &Placement) -> Vec<String> {
    if let Some(label) = &placement.meta.settings.spread_by {
        return Vec::from_iter(why_not_spread(placement, label));
    }
    let upgrade = match placement.version() < ClusterVersion::V2 {
        true => "`cluster upgrade` and then ",
        false => "",
    };
    let is_used = known(placement).any(|node| node.labels().contains_key(USUAL_LABEL));
    Vec::from_iter(is_used.then(|| {
        format!(
            "nodes have the label {USUAL_LABEL}, but replicas and owners are not spread by it: to be able to lose a zone, run {upgrade}`config set spread-by {USUAL_LABEL}`"
        )
    }))
}

/// For a change of the settings.
pub(super) fn setting_warning(placement: &Placement, settings: &[Setting]) -> Option<String> {
    let label = settings.iter().rev().find_map(|setting| match setting {
        Setting::SpreadBy(label) => Some(label),
        _ => None,
    });
    let delays = |setting: &Setting| matches!(setting, Setting::RebuildDelayMs(1..));
    match label {
        Some(Some(label)) => why_not_spread(placement, label),
        None if placement.meta.settings.spread_by.is_some() => None,
        _ => (settings.iter().any(delays))
            .then(|| "rebuild-delay has no effect until spread-by is set".to_owned()),
    }
}

/// For a drain that would leave a service with one zone.
pub(super) fn drain_warning(placement: &Placement, node: &Node) -> Option<String> {
    let zone = placement.zone_of(node)?;
    let others = known(placement).filter(|other| {
        other.id != node.id
            && other.service() == node.service()
            && other.is_up()
            && !other.is_draining()
    });
    let left = BTreeSet::from_iter(others.filter_map(|other| placement.zone_of(other)));
    let only = left
        .first()
        .filter(|&&only| left.len() == 1 && only != zone)?;
    Some(format!(
        "node {} is the last of its zone: without it, reads cannot outlast the loss of zone {only:?}",
        node.name()
    ))
}

/// `None` if some node has the label.
pub(in crate::plan) fn why_no_label(placement: &Placement, label: &str) -> Option<String> {
    let keys = known(placement).flat_map(|node| node.labels().keys());
    let keys = BTreeSet::from_iter(keys.map(String::as_str));
    (!keys.contains(label)).then(|| match nearest(label, keys) {
        Some(nearest) => format!("no node has the label {label}; the nearest is {nearest}"),
        None => format!("no node has the label {label}, or any other"),
    })
}

fn why_not_spread(placement: &Placement, label: &str) -> Option<String> {
    known(placement).next()?;
    if let Some(cause) = why_no_label(placement, label) {
        return Some(format!("spread-by has no effect yet: {cause}"));
    }
    let lacks_label =
        |node: &&Node| node.is_up() && node.labels().get(label).is_none_or(String::is_empty);
    let without = Vec::from_iter(known(placement).filter(lacks_label));
    let names = without
        .iter()
        .take(MAX_LISTED)
        .map(|node| node.name().as_str());
    let names = Vec::from_iter(names).join(", ");
    let more = if without.len() > MAX_LISTED {
        " and more"
    } else {
        ""
    };
    (!without.is_empty()).then(|| {
        format!("the nodes without the label {label} ({names}{more}) form one zone of their own: `node label` gives them one")
    })
}

fn known(placement: &Placement) -> impl Iterator<Item = &Node> {
    let nodes = placement.nodes.values().map(|node| &**node);
    nodes.filter(|node| !node.is_removed())
}
