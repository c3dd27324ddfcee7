//! What each item uses, and the sums of that for each node.

use imbl::OrdMap;

use crate::model::{Amounts, Kind};
use crate::plan::observations::Measurements;
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Item, NodeId};

/// A clone is cheap. Items without a use take no room here.
#[derive(Clone, Debug, Default)]
pub(crate) struct UsageIndex {
    measurements: Measurements,
    counted: OrdMap<(CollectionId, Item), Counted>,
    nodes: OrdMap<NodeId, NodeUsage>,
}

/// What one item adds to the nodes' sums.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Counted {
    uses: Amounts,
    measured: bool,
    target: Option<NodeId>,
    holders: Vec<NodeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeUsage {
    /// Counts each item at `Slot::target`: a move in flight counts as done.
    pub used: Amounts,
    /// Counts assignments in any phase: a move in flight counts on both nodes.
    pub held: Amounts,
    /// The owners' part of `used`.
    pub owned: Amounts,
    pub weighed: Weighed,
}

/// The part of a node's `Totals` that has a use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Weighed {
    pub owners: u64,
    pub readers: u64,
    pub segments: u64,
    /// The items whose use was reported, and not only declared.
    pub measured: u64,
}

impl Weighed {
    pub(crate) fn of(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Owner => self.owners,
            Kind::Reader => self.readers,
            Kind::Segment => self.segments,
        }
    }

    fn count(&mut self, item: Item, counted: &Counted, op: fn(u64, u64) -> u64) {
        let count = match item.kind() {
            Kind::Owner => &mut self.owners,
            Kind::Reader => &mut self.readers,
            Kind::Segment => &mut self.segments,
        };
        *count = op(*count, 1);
        self.measured = op(self.measured, u64::from(counted.measured));
    }
}

static IDLE: NodeUsage = NodeUsage {
    used: Amounts::NONE,
    held: Amounts::NONE,
    owned: Amounts::NONE,
    weighed: Weighed {
        owners: 0,
        readers: 0,
        segments: 0,
        measured: 0,
    },
};

impl UsageIndex {
    pub(crate) fn measurements(&self) -> &Measurements {
        &self.measurements
    }

    /// Returns the previous ones. The items that differ must then be recounted.
    pub(crate) fn set_measurements(&mut self, new: &Measurements) -> Measurements {
        std::mem::replace(&mut self.measurements, new.clone())
    }

    /// The nodes that hold an item with a use.
    pub(crate) fn nodes(&self) -> &OrdMap<NodeId, NodeUsage> {
        &self.nodes
    }

    pub(crate) fn node(&self, node: NodeId) -> &NodeUsage {
        self.nodes.get(&node).unwrap_or(&IDLE)
    }

    /// Whether some of the node's figures were reported, and it is not reporting now.
    pub(crate) fn is_old(&self, node: NodeId) -> bool {
        self.node(node).weighed.measured > 0 && !self.measurements.reporting.contains(node)
    }

    /// The leader's average, or else the weight in the log.
    pub(crate) fn measured<'a>(
        &'a self,
        collection: &'a Collection,
        item: Item,
    ) -> Option<&'a Amounts> {
        let logged = || collection.slots.get(&item).map(|slot| &slot.weight);
        let average = self.measurements.averages.get(&(collection.id(), item));
        average.or_else(logged).filter(|uses| !uses.is_empty())
    }

    /// For each resource, what was measured, or else what was declared.
    pub(crate) fn uses(&self, collection: &Collection, item: Item) -> Option<Amounts> {
        let expected = collection.expected_use(item);
        match self.measured(collection, item) {
            Some(measured) => Some(measured.or(expected)),
            None => (!expected.is_empty()).then(|| expected.clone()),
        }
    }

    /// Call when an item's slot or its use may have changed.
    pub(super) fn recount(&mut self, placement: &Placement, id: CollectionId, item: Item) {
        let new = placement.collection(id).and_then(|c| self.measure(c, item));
        if self.counted.get(&(id, item)) == new.as_ref() {
            return;
        }
        if let Some(old) = self.counted.remove(&(id, item)) {
            self.count(item, &old, Amounts::subtract, u64::wrapping_sub);
        }
        if let Some(new) = new {
            self.count(item, &new, Amounts::add, u64::wrapping_add);
            self.counted.insert((id, item), new);
        }
    }

    fn measure(&self, collection: &Collection, item: Item) -> Option<Counted> {
        let uses = self.uses(collection, item)?;
        let slot = collection.slots.get(&item)?;
        Some(Counted {
            uses,
            measured: self.measured(collection, item).is_some(),
            target: slot.target().map(|target| target.node),
            // A standby does not act, so it is not counted at its owner's use.
            holders: slot
                .assignments
                .iter()
                .filter(|a| !a.phase.is_standby())
                .map(|a| a.node)
                .collect(),
        })
    }

    fn count(
        &mut self,
        item: Item,
        counted: &Counted,
        sum: fn(&mut Amounts, &Amounts),
        op: fn(u64, u64) -> u64,
    ) {
        if let Some(target) = counted.target {
            let usage = self.nodes.entry(target).or_default();
            sum(&mut usage.used, &counted.uses);
            if item.is_owner() {
                sum(&mut usage.owned, &counted.uses);
            }
            usage.weighed.count(item, counted, op);
        }
        for &node in &counted.holders {
            let usage = self.nodes.entry(node).or_default();
            sum(&mut usage.held, &counted.uses);
            if *usage == IDLE {
                self.nodes.remove(&node);
            }
        }
    }
}
