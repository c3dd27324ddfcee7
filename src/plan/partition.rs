//! Splits the placement and the observations by service, so that each service's planner sees only its own nodes and
//! collections. The parts follow the differences between rounds, so their cost is that of the change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;

use super::observations::{Measurements, Observations};
use crate::model::{Amounts, Group, Name};
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Holdings, Item, Node, NodeId, NodeSet};
use crate::state::record::differences;

type Averages = OrdMap<(CollectionId, Item), Amounts>;

/// One service's share of the large maps.
#[derive(Debug, Default)]
struct Part {
    nodes: OrdMap<NodeId, Arc<Node>>,
    /// The keys of `nodes`.
    ids: NodeSet,
    holdings: OrdMap<NodeId, Holdings>,
    collections: OrdMap<CollectionId, Arc<Collection>>,
    averages: Averages,
    /// How many of its replicas each group has. Never zero.
    replicas: BTreeMap<Name, usize>,
    /// The groups, of which those that take none of its nodes have no requests and no room.
    groups: OrdMap<Name, Group>,
}

impl Part {
    fn only_own<T: Clone>(&self, by_node: &OrdMap<NodeId, T>) -> OrdMap<NodeId, T> {
        let own = by_node.iter().filter(|&(&node, _)| self.ids.contains(node));
        own.map(|(&node, value)| (node, value.clone())).collect()
    }
}

/// Empty while the cluster has only the service `default`, whose part is then the whole.
#[derive(Debug, Default)]
pub(super) struct Partition {
    whole: Placement,
    averages: Averages,
    parts: BTreeMap<Name, Part>,
}

impl Partition {
    pub(super) fn update(&mut self, new: &Placement, seen: &Observations) {
        if !new.has_several_services() {
            if !self.parts.is_empty() {
                *self = Self::default();
            }
            return;
        }
        let old = std::mem::replace(&mut self.whole, new.clone());
        let known = self.parts.len();
        self.part(&Name::default_name());
        self.update_nodes(&old, new);
        let regrouped = self.update_collections(&old, new);
        self.update_averages(&seen.measurements.averages);
        if regrouped || self.parts.len() != known || !old.groups.ptr_eq(&new.groups) {
            self.update_groups();
        }
        self.parts.retain(|name, part| {
            name.is_default() || !part.nodes.is_empty() || !part.collections.is_empty()
        });
    }

    /// The services that have a node or a collection, and `default`.
    pub(super) fn services(&self) -> BTreeSet<Name> {
        let names = self.parts.keys().cloned();
        names.chain([Name::default_name()]).collect()
    }

    /// Whether one of several services has more than `limit` items and nodes. It looks at no more collections than that.
    pub(super) fn is_larger(&self, service: &Name, limit: usize) -> bool {
        self.parts.get(service).is_some_and(|part| {
            let mut size = part.nodes.len();
            size > limit
                || part.collections.values().any(|c| {
                    let channels = c.ranges.len().max(c.info.channels as usize);
                    size += channels + c.replicas.len() * (channels + c.segments.len());
                    size > limit
                })
        })
    }

    /// What the service's planner sees, or `None` if that is everything. It may look up another service's name, and
    /// then finds no record.
    pub(super) fn of(
        &self,
        service: &Name,
        seen: &Observations,
    ) -> Option<(Placement, Observations)> {
        let (part, whole) = (self.parts.get(service)?, &self.whole);
        let mut placement = Placement {
            nodes: part.nodes.clone(),
            holdings: part.holdings.clone(),
            collections: part.collections.clone(),
            groups: part.groups.clone(),
            ..whole.clone()
        };
        let is_own = |node: &NodeId| part.ids.contains(*node);
        placement.meta.teardowns = part.only_own(&whole.meta.teardowns);
        placement.meta.restarts = part.only_own(&whole.meta.restarts);
        placement.meta.permits = part.only_own(&whole.meta.permits);
        placement.meta.topology = whole.topology_of(service);
        placement.meta.window_open = whole.window_open(service);

        let orphans = seen.orphans.iter().filter(|(node, _)| is_own(node));
        let seen = Observations {
            now: seen.now,
            wall_ms: seen.wall_ms,
            unreachable: seen.unreachable.iter().copied().filter(is_own).collect(),
            release_1: seen.release_1.clone(),
            orphans: orphans.map(|(&node, ids)| (node, ids.clone())).collect(),
            measurements: Measurements {
                averages: part.averages.clone(),
                keys: seen.measurements.keys.clone(),
                reporting: seen.measurements.reporting.intersection(&part.ids),
                provisional: seen.measurements.provisional.intersection(&part.ids),
                awaited_until: seen.measurements.awaited_until,
            },
        };
        Some((placement, seen))
    }

    fn part(&mut self, service: &Name) -> &mut Part {
        self.parts.entry(service.clone()).or_default()
    }

    /// A node id can pass to another service between two rounds.
    fn update_nodes(&mut self, old: &Placement, new: &Placement) {
        for (&id, before, after) in differences(&old.nodes, &new.nodes) {
            if let Some(before) = before {
                let part = self.part(before.service());
                part.nodes.remove(&id);
                part.ids.remove(id);
            }
            if let Some(after) = after {
                let part = self.part(after.service());
                part.nodes.insert(id, after.clone());
                part.ids.insert(id);
            }
        }
        for (&id, before, after) in differences(&old.holdings, &new.holdings) {
            if before.is_some() {
                self.part(old.service_of_node(id)).holdings.remove(&id);
            }
            if let Some(after) = after {
                let part = self.part(new.service_of_node(id));
                part.holdings.insert(id, after.clone());
            }
        }
    }

    /// Returns whether some service has begun or ceased to use a group.
    fn update_collections(&mut self, old: &Placement, new: &Placement) -> bool {
        let mut regrouped = false;
        for (&id, before, after) in differences(&old.collections, &new.collections) {
            let Some(either) = after.or(before) else {
                continue;
            };
            let part = self.part(either.info.service());
            match after {
                Some(after) => part.collections.insert(id, after.clone()),
                None => part.collections.remove(&id),
            };
            if before
                .zip(after)
                .is_some_and(|(a, b)| a.replicas.ptr_eq(&b.replicas))
            {
                continue;
            }
            for replica in after.iter().flat_map(|c| c.replicas.values()) {
                let count = part.replicas.entry(replica.group.clone()).or_default();
                regrouped |= *count == 0;
                *count += 1;
            }
            for replica in before.iter().flat_map(|c| c.replicas.values()) {
                match part.replicas.get_mut(&replica.group) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => regrouped |= part.replicas.remove(&replica.group).is_some(),
                }
            }
        }
        regrouped
    }

    fn update_averages(&mut self, new: &Averages) {
        let old = std::mem::replace(&mut self.averages, new.clone());
        for (&key, _, after) in differences(&old, new) {
            let collection = self.whole.collection(key.0);
            let part = collection.and_then(|c| self.parts.get_mut(c.info.service()));
            match (part, after) {
                (Some(part), Some(after)) => _ = part.averages.insert(key, after.clone()),
                (Some(part), None) => _ = part.averages.remove(&key),
                (None, _) => {
                    for part in self.parts.values_mut() {
                        part.averages.remove(&key);
                    }
                }
            }
        }
    }

    /// A group must not take a service's nodes away from its replicas, to leave them idle. So it takes nodes in the
    /// services that use it, in those with no replicas at all, and in `default` while no service uses it.
    fn update_groups(&mut self) {
        let used = self.parts.values().flat_map(|part| part.replicas.keys());
        let used: BTreeSet<Name> = used.cloned().collect();
        for (service, part) in &mut self.parts {
            let takes_nodes = |group: &Name| {
                group.is_default()
                    || part.replicas.is_empty()
                    || part.replicas.contains_key(group)
                    || (service.is_default() && !used.contains(group))
            };
            let mut groups = self.whole.groups.clone();
            for name in self.whole.groups.keys().filter(|name| !takes_nodes(name)) {
                groups.insert(name.clone(), Group::default());
            }
            if groups != part.groups {
                part.groups = groups;
            }
        }
    }
}
