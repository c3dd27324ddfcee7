//! The processes that have held a node's lock, as its state directory records them.

use serde::{Deserialize, Serialize};

use crate::model::protocol::Predecessor;
use crate::model::{Incarnation, limits};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Holder {
    cluster_id: String,
    epoch: u64,
    incarnation: u64,
    /// If false, the cluster and the epoch are those of the holder before it.
    welcomed: bool,
}

/// Oldest first. Only the process that holds the lock edits it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Holders(Vec<Holder>);

impl Holders {
    /// What a process that has just taken the lock has proved to be gone.
    pub(crate) fn predecessors(&self) -> Vec<Predecessor> {
        let newest = self.0.iter().rev().take(limits::PREDECESSORS);
        let predecessor = |holder: &Holder| Predecessor {
            cluster_id: holder.cluster_id.clone(),
            epoch: holder.epoch,
            incarnation: Incarnation(holder.incarnation),
        };
        newest.map(predecessor).collect()
    }

    /// Records the present holder, with the cluster and the epoch of its last welcome if it has had one.
    ///
    /// Earlier holders stay, since the leader may never have heard this one's proof. Those that were not welcomed had no
    /// lease, and are dropped so that a crash loop can't push out the one that did.
    pub(crate) fn record(&mut self, incarnation: Incarnation, welcome: Option<(String, u64)>) {
        let welcomed = welcome.is_some();
        let last = self.0.last();
        let last = last.map(|holder| (holder.cluster_id.clone(), holder.epoch));
        let Some((cluster_id, epoch)) = welcome.or(last) else {
            return;
        };
        let incarnation = incarnation.0;
        (self.0).retain(|holder| holder.welcomed && holder.incarnation != incarnation);
        self.0.push(Holder {
            cluster_id,
            epoch,
            incarnation,
            welcomed,
        });
        let excess = self.0.len().saturating_sub(limits::PREDECESSORS);
        self.0.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(holders: &Holders) -> Vec<u64> {
        let predecessors = holders.predecessors();
        predecessors.iter().map(|p| p.incarnation.0).collect()
    }

    #[test]
    fn processes_that_crash_before_their_welcome_keep_the_proof_about_the_one_before() {
        let mut holders = Holders::default();
        holders.record(Incarnation(1), None);
        assert!(holders.predecessors().is_empty());
        holders.record(Incarnation(1), Some(("c".into(), 3)));
        (2..100).for_each(|n| holders.record(Incarnation(n), None));
        assert_eq!(named(&holders), [99, 1]);
        assert!(holders.predecessors().iter().all(|p| p.epoch == 3));
    }

    #[test]
    fn only_the_newest_holders_are_kept_and_each_once() {
        let mut holders = Holders::default();
        for n in 1..=20 {
            holders.record(Incarnation(n), None);
            holders.record(Incarnation(n), Some(("c".into(), 1)));
            holders.record(Incarnation(n), Some(("c".into(), 2)));
        }
        assert_eq!(named(&holders), Vec::from_iter((13..=20).rev()));
        assert_eq!(holders.0.len(), limits::PREDECESSORS);
    }
}
