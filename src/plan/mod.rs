//! Decides what goes where. Nothing here reads a clock or does any input or output.
//!
//! In each round, the [`Planner`] splits the placement by service (`partition`), and gives each
//! service's `planner` a turn. That updates its `view` of the service and marks what changed as
//! `dirty` (`invalidate`). It runs the checkers (`check`) on the dirty collections (`schedule`),
//! and then the `balancer`. The `rules` say which nodes an item may use, and the solver (`assign`,
//! `balance`) picks one. The move waits until that node can start another load (`dispatch`), and
//! then becomes a step of the round's `decision`. A [`PlannerState`] is a snapshot of all this,
//! from which `explain` answers users' questions. The leader runs a large service's turns apart
//! from the rounds (`separate`).

mod assign;
mod auto_split;
mod balance;
mod balancer;
mod check;
mod decision;
mod dirty;
mod dispatch;
mod dry_run;
mod explain;
mod exposure;
mod invalidate;
mod layout;
mod limits;
mod lingering;
mod load_monitor;
mod loss;
mod node_load;
mod observations;
mod partition;
mod pause;
mod planner;
mod planner_state;
mod questions;
mod readiness;
mod rules;
mod schedule;
mod separate;
mod services;
mod standbys;
mod sweep;
#[cfg(test)]
mod tests;
mod traffic;
mod unsettled;
mod view;
mod weights;

pub(crate) use dry_run::{DryRun, Move, dry_run};
pub(crate) use explain::{Subject, warnings, why_replica_waits, zone_warnings};
pub(crate) use exposure::{ZoneExposure, channels_at_risk};
pub(crate) use layout::{
    LayoutMove, LayoutNode, LayoutPlan, LayoutResource, LayoutSegment, plan_layout,
};
pub(crate) use limits::Limits;
pub(crate) use loss::loss;
pub(crate) use node_load::NodeLoad;
pub(crate) use observations::{Measurements, Observations};
pub(crate) use planner_state::Outage;
pub(crate) use questions::PlannerState;
pub(crate) use separate::{SeparatePlanner, SeparateTurn};
pub(crate) use services::{Plan, Planner};
