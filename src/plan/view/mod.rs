//! What the planner knows about the cluster. The rules, the checkers and `explain` all read it.

mod backoff;
mod cluster;
mod crashes;
mod health;
mod moves;
mod nodes;
mod slow_loads;

pub(super) use backoff::Attempts;
pub(super) use cluster::ClusterView;
pub(super) use moves::{PlannedMove, Priority};
pub(super) use nodes::Pool;
