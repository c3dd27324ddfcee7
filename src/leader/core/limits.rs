//! How much the core does at once. The simulator shrinks these, to test the code for large work under faults.

use crate::plan;

/// Each is at least 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The slots that one log entry tears down.
    pub teardown_step: u32,
    /// The reports, holdings and commands that are processed before heartbeats are handled again.
    pub work_budget: usize,
    /// The size of one batch of commands to a node.
    pub command_bytes: usize,
    /// The size of the facts in one log entry.
    pub fact_bytes: usize,
    pub plan: plan::Limits,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // With `fact_bytes`, about 3,000 edits of slots: `apply` delays other writes for some milliseconds.
            teardown_step: 1024,
            fact_bytes: 32 * 1024,
            work_budget: 8192,
            // A quarter of gRPC's usual limit on a message.
            command_bytes: 1 << 20,
            plan: plan::Limits::default(),
        }
    }
}
