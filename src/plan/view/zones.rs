//! An index of the nodes by zone. It is empty while `spread-by` is not set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::nodes::{NodeIndex, Pool};
use crate::model::Kind;
use crate::state::Placement;
use crate::state::placement::{NodeId, NodeSet};

/// A zone's position in the order of the names. It changes when zones come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ZoneId(pub u32);

pub(crate) type ZoneSet = BTreeSet<ZoneId>;

/// The nodes that one pool has in one zone.
#[derive(Debug, Default)]
pub(crate) struct ZonePool {
    pub members: NodeSet,
    /// The members that are not cordoned.
    pub open: NodeSet,
    /// The capacity of `open`.
    pub capacity: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Zones {
    /// Each zone's name and nodes, including those that are down.
    zones: Vec<(Arc<str>, NodeSet)>,
    by_node: Vec<Option<ZoneId>>,
    pools: BTreeMap<Pool, BTreeMap<ZoneId, ZonePool>>,
    limited: NodeSet,
    no_zones: BTreeMap<ZoneId, ZonePool>,
}

impl Zones {
    pub(super) fn of(placement: &Placement, index: &NodeIndex) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for node in placement.nodes.values().filter(|node| !node.is_removed()) {
            let Some(name) = placement.zone_of(node) else {
                return Self::default();
            };
            by_name.entry(name).or_default().push(node);
        }
        let cordoned = index.staying().difference(index.working());
        let mut zones = Self {
            by_node: vec![None; index.id_bound()],
            ..Self::default()
        };
        for (zone, (name, nodes)) in (0..).map(ZoneId).zip(by_name) {
            let ids = nodes.iter().map(|node| node.id);
            zones.zones.push((name.into(), ids.collect()));
            for node in nodes {
                zones.by_node[node.id.0 as usize] = Some(zone);
                if node.spec.max_rows.is_some() || !node.spec.resources.is_empty() {
                    zones.limited.insert(node.id);
                }
                let pools = Pool::of(node).filter(|pool| index.members(pool).contains(node.id));
                for pool in
                    pools.filter(|pool| *pool == Pool::Streaming || pool.kind() == Kind::Segment)
                {
                    let part = zones
                        .pools
                        .entry(pool)
                        .or_default()
                        .entry(zone)
                        .or_default();
                    part.members.insert(node.id);
                    if !cordoned.contains(node.id) {
                        part.open.insert(node.id);
                        part.capacity += u64::from(index.capacity(node.id));
                    }
                }
            }
        }
        zones
    }

    pub(crate) fn len(&self) -> usize {
        self.zones.len()
    }

    /// Whether there is anything to spread over.
    pub(crate) fn are_several(&self) -> bool {
        self.zones.len() > 1
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ZoneId> + use<> {
        (0..self.zones.len() as u32).map(ZoneId)
    }

    /// Empty for the nodes without the label.
    pub(crate) fn name(&self, zone: ZoneId) -> &Arc<str> {
        &self.zones[zone.0 as usize].0
    }

    pub(crate) fn nodes(&self, zone: ZoneId) -> &NodeSet {
        &self.zones[zone.0 as usize].1
    }

    pub(crate) fn nodes_of(&self, zones: &ZoneSet) -> NodeSet {
        let nodes = zones.iter().map(|&zone| self.nodes(zone));
        nodes.fold(NodeSet::default(), |all, nodes| all.union(nodes))
    }

    pub(crate) fn zone_of(&self, node: NodeId) -> Option<ZoneId> {
        *self.by_node.get(node.0 as usize)?
    }

    /// The zones that have any of `nodes`.
    pub(crate) fn zones_of(&self, nodes: &NodeSet) -> ZoneSet {
        let has_any = |&zone: &ZoneId| self.nodes(zone).intersection_len(nodes) > 0;
        self.ids().filter(has_any).collect()
    }

    /// The zones in which a group's segments, or the streaming nodes' readers, can be placed.
    pub(crate) fn pool(&self, pool: &Pool) -> &BTreeMap<ZoneId, ZonePool> {
        self.pools.get(pool).unwrap_or(&self.no_zones)
    }

    /// The nodes that have a limit on rows or on a resource.
    pub(crate) fn limited(&self) -> &NodeSet {
        &self.limited
    }
}
