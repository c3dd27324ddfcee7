//! A replica's record.

use minicbor::{Decode, Encode};

use super::{NodeId, NodeSet};
use crate::model::{Name, ReplicaId};

/// Within a collection, a node is in one of the four sets of one replica at most.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Replica {
    #[n(0)]
    pub id: ReplicaId,
    #[n(1)]
    pub group: Name,
    #[n(2)]
    pub retiring: bool,
    #[n(3)]
    pub rw: NodeSet,
    #[n(4)]
    pub ro: NodeSet,
    #[n(5)]
    pub rw_streaming: NodeSet,
    #[n(6)]
    pub ro_streaming: NodeSet,
    /// Nodes that left the replica because they went down. One that returns may still hold the replica's readers and
    /// segments.
    #[n(7)]
    pub former: NodeSet,
}

impl Replica {
    pub(crate) fn new(id: ReplicaId, group: Name) -> Self {
        Self {
            id,
            group,
            retiring: false,
            rw: NodeSet::default(),
            ro: NodeSet::default(),
            rw_streaming: NodeSet::default(),
            ro_streaming: NodeSet::default(),
            former: NodeSet::default(),
        }
    }

    pub(crate) fn sets(&self) -> [&NodeSet; 4] {
        [&self.rw, &self.ro, &self.rw_streaming, &self.ro_streaming]
    }

    /// The nodes of all four sets.
    pub(crate) fn nodes(&self) -> NodeSet {
        self.rw
            .union(&self.ro)
            .union(&self.rw_streaming)
            .union(&self.ro_streaming)
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.sets().iter().any(|set| set.contains(node))
    }

    /// Takes `node` out of whichever set has it.
    pub(crate) fn remove(&mut self, node: NodeId) {
        for set in [
            &mut self.rw,
            &mut self.ro,
            &mut self.rw_streaming,
            &mut self.ro_streaming,
        ] {
            set.remove(node);
        }
    }
}
