//! Warnings for a change that is accepted but cannot take full effect. They are computed outside
//! `apply`, so they are not part of the stored response.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::{drain_warning, setting_warning};
use super::standbys::too_few_nodes;
use super::text::{MAX_LISTED, counted};
use crate::model::change::{Change, Manifest, NodeAction};
use crate::model::{Checker, Group, Name, limits};
use crate::plan::check;
use crate::state::Placement;
use crate::state::placement::{Decision, Node};

/// `placement` is the one before the change. This looks at nodes and groups, never at assignments.
pub(crate) fn warnings(placement: &Placement, change: &Change) -> Vec<String> {
    match change {
        Change::Node { name, action } => {
            let node = placement.node_named(name).ok();
            Vec::from_iter(node.and_then(|node| match action {
                NodeAction::Drain => {
                    why_not_emptied(placement, node).or_else(|| drain_warning(placement, node))
                }
                NodeAction::Undrain => why_no_work(placement, node, false, node.cordoned),
                NodeAction::Uncordon => why_no_work(placement, node, node.drained, false),
                NodeAction::Cordon | NodeAction::Remove | NodeAction::Label(_) => None,
            }))
        }
        Change::ResumeBalance if !placement.meta.runs(Checker::Balance) => {
            vec!["nothing is balanced until `checker enable balance`".to_owned()]
        }
        Change::SetChecker {
            checker: Checker::Balance,
            enabled: true,
        } if placement.meta.balance_paused.is_some() => {
            vec!["nothing is balanced until the pause ends, or `balance resume`".to_owned()]
        }
        Change::Configure { settings } => Vec::from_iter(setting_warning(placement, settings)),
        Change::SetGroup { name, group } => {
            short_groups(placement, &BTreeMap::from([(name.clone(), group.clone())]))
        }
        Change::CreateCollection { properties, .. } => {
            let empty = placement.why_service_has_no_nodes(properties.service());
            Vec::from_iter(empty.or_else(|| too_few_nodes(placement, properties)))
        }
        Change::AlterCollection {
            name, properties, ..
        } if properties.standbys.is_some() => {
            let known = placement.collection_named(name).ok();
            let edited = known.map(|c| c.info.properties.clone().edited(properties.clone()));
            Vec::from_iter(edited.and_then(|edited| too_few_nodes(placement, &edited)))
        }
        Change::Apply { manifest } => {
            let specs = manifest.collections.values();
            let services = BTreeSet::from_iter(specs.map(|spec| spec.properties.service()));
            let services = services.into_iter().take(limits::SERVICES);
            let empty = services.filter_map(|name| placement.why_service_has_no_nodes(name));
            let short = short_groups(placement, &manifest.groups);
            empty
                .take(MAX_LISTED)
                .chain(short)
                .chain(setting_warning(placement, &manifest.settings))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn why_no_work(
    placement: &Placement,
    node: &Node,
    drained: bool,
    cordoned: bool,
) -> Option<String> {
    let meta = &placement.meta;
    let why = if !node.is_up() {
        "is down, and gets no work until it is started"
    } else if node.stopping {
        "is stopping, and gets no work until it is started again"
    } else if drained {
        "is drained, and gets no work until `node undrain`"
    } else if cordoned {
        "is cordoned, and gets no work until `node uncordon`"
    } else if meta.balance_paused.is_some() {
        "gets no share of what is already placed while balancing is paused"
    } else if !meta.runs(Checker::Balance) {
        "gets no share of what is already placed until `checker enable balance`"
    } else {
        return None;
    };
    Some(format!("node {} {why}", node.name()))
}

fn why_not_emptied(placement: &Placement, node: &Node) -> Option<String> {
    let (name, totals) = (node.name(), placement.totals(node.id));
    let others = || {
        let nodes = placement.nodes.values();
        nodes.filter(|other| {
            other.id != node.id && other.service() == node.service() && other.takes_work()
        })
    };
    let why = if totals.owners + totals.readers + totals.segments == 0 {
        return None;
    } else if !placement.meta.runs(Checker::Node) {
        "the node checker is disabled".to_owned()
    } else if totals.owners > 0 && !others().any(|other| other.spec.roles.data) {
        format!(
            "it owns {}, and no other node with the role data takes work",
            counted(totals.owners, "channel")
        )
    } else {
        return None;
    };
    Some(format!("node {name} can't be emptied for now: {why}"))
}

/// Those of `groups` that stay below their requests, in every service, once the group checker has done what it can.
fn short_groups(placement: &Placement, groups: &BTreeMap<Name, Group>) -> Vec<String> {
    let mut after = placement.clone();
    // Collections do not affect the result, and validating them would take time.
    after.collection_ids.clear();
    let manifest = Manifest {
        groups: groups.clone(),
        ..Manifest::default()
    };
    if groups.is_empty() || after.change(0, Change::Apply { manifest }).is_err() {
        return Vec::new();
    }
    let why = if after.meta.runs(Checker::Group) {
        let services = after.service_names().into_iter();
        let steps = services.flat_map(|name| check::group::check(&after.with_only_nodes_of(name)));
        let decision = Decision {
            topology: after.meta.topology,
            cluster: steps.collect(),
            ..Decision::default()
        };
        after.decide(0, decision);
        "no other node that it admits can be spared"
    } else {
        "the group checker is disabled"
    };
    let short = groups.iter().filter_map(|(name, group)| {
        let members = after.group_members(name).filter(|node| !node.is_draining());
        let services = after.split_by_service(members, |node| after.service_of_node(node.id));
        let size = services.last().map_or(0, Vec::len);
        (size < group.requests as usize).then(|| {
            let requested = counted(group.requests.into(), "node");
            format!("group {name} gets {size} of the {requested} that it requests: {why}")
        })
    });
    short.take(MAX_LISTED).collect()
}
