//! The part of the `channel` checker that looks after standbys.
//!
//! The `scheduler` finds the collections that need a check. A `check` keeps the standbys that suit, chooses nodes for
//! the missing ones, and evens out the `tally`, among the nodes that the placement rules allow. `handovers` steers the
//! balancer's moves of owners to their standbys.

mod backoff;
mod check;
mod handovers;
mod scheduler;
mod tally;

pub(super) use handovers::{instead_of_full_standby, prefer_standbys, standby_if_all_are_full};
pub(super) use scheduler::StandbyScheduler;
