//! How much the planner does at once. The simulator shrinks these.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// About how many items the solver is given at once, which takes it some milliseconds.
    pub batch_items: usize,
    /// About how many items one call looks at.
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
