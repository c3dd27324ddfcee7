//! What follows a planner's job: its decision is proposed, and is applied or refused. The shared rounds keep this
//! state once, and so does each service that has jobs of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use super::context::Context;
use super::reconciler::Orphans;
use super::refusals::Refusals;
use super::sessions::Sessions;
use crate::plan::Outage;
use crate::state::placement::NodeId;

/// `apply` skips a decision whose inputs have changed since. This many in a row, with no change of
/// nodes or settings, count as a refusal.
const MAX_SKIPPED_DECISIONS: u32 = 16;

/// What became of a proposed decision.
#[derive(Clone, Copy)]
pub(super) enum Decided<'a> {
    Applied,
    Refused(&'a str),
    /// `apply` skipped every step.
    Skipped,
}

#[derive(Default)]
pub(super) struct Decisions {
    /// One has yet to be applied or refused, and the planner must not run until then.
    pub pending: bool,
    /// Orphans that the planner has considered. They are kept until its decision has been applied.
    pub considered: BTreeMap<NodeId, Orphans>,
    refusals: Refusals,
    skipped: u32,
    /// The stopping nodes that the last job found stranded.
    stranded: BTreeSet<NodeId>,
}

impl Decisions {
    pub fn retry_at(&self) -> Duration {
        self.refusals.retry_at()
    }

    pub fn refusal(&self) -> Option<String> {
        self.refusals.describe("the planner's decision")
    }

    /// The next decision will differ, and may be a failover, so it skips the back-off.
    pub fn topology_changed(&mut self) {
        self.refusals.retry_now();
        self.skipped = 0;
    }

    pub fn clear_refusals(&mut self) {
        (self.refusals, self.skipped) = (Refusals::default(), 0);
    }

    /// Ends the pending decision. Returns whether it counts as refused.
    pub fn end(&mut self, decided: Decided, sessions: &mut Sessions, cx: &mut Context) -> bool {
        self.pending = false;
        let cause = match decided {
            Decided::Applied => {
                self.clear_refusals();
                self.release_orphans(sessions);
                None
            }
            Decided::Refused(cause) => Some(cause),
            Decided::Skipped => {
                self.skipped = self.skipped.saturating_add(1);
                (self.skipped >= MAX_SKIPPED_DECISIONS)
                    .then_some("none of its steps could be taken")
            }
        };
        // A decision that had no effect adopted nothing, so its orphans are not released.
        self.considered.clear();
        if let Some(cause) = cause {
            cx.metrics.refusals_total += 1;
            self.refusals.add(cause, cx.now);
        }
        cause.is_some()
    }

    /// Returns whether that has changed what the planner reads.
    pub fn release_orphans(&mut self, sessions: &mut Sessions) -> bool {
        let mut changed = false;
        for (node, orphans) in mem::take(&mut self.considered) {
            changed |= sessions.release_orphans(node, orphans);
        }
        changed
    }

    /// A stopping process exits whatever it is told, so making it wait would only delay the outage.
    pub fn end_stranded_drains(
        &mut self,
        stranded: BTreeMap<NodeId, Outage>,
        sessions: &mut Sessions,
        cx: &mut Context,
    ) {
        let known = mem::replace(&mut self.stranded, stranded.keys().copied().collect());
        for (node, outage) in stranded {
            if !known.contains(&node) {
                tracing::warn!(
                    node = cx.placement.node(node).map(|node| node.name().as_str()),
                    channels_losing_their_owner = outage.owners,
                    channels_losing_their_last_complete_route = outage.routes,
                    "a node is stopping, and no other node can take over its work"
                );
            }
            sessions.end_drain(node, cx);
        }
    }
}
