//! How much the planner does at once. The simulator shrinks these limits.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// About how many items the solver is given at once, which takes it some milliseconds.
    pub batch_items: usize,
    /// About how many items one round (one call of `Planner::plan`) looks at.
    pub round_items: usize,
    /// About how many steps one decision has, so that it commits quickly.
    pub decision_steps: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            batch_items: 30_000,
            round_items: 60_000,
            decision_steps: 4_096,
        }
    }
}

impl Limits {
    /// A service with more items and nodes than this is large.
    pub(super) fn shared_items(&self) -> usize {
        self.batch_items.min(1_000)
    }
}

/// How many more items the current round may look at.
pub(super) struct Budget {
    pub left: usize,
    pub batch_items: usize,
}
