//! Decides what goes where. Nothing here reads a clock or does any input or output.
//!
//! The [`Planner`] compares the placement with the one it saw last (`wake`), runs the checkers on
//! what changed (`check`), and has every choice of a node made by one solver (`batch`, `balance`).
//! Those choices wait on the `agenda` until their nodes have room for another load (`issue`). What it knows
//! is its [`PlannerState`], which also answers users' questions (`blockers`, `explain`).

mod agenda;
mod backoff;
mod balance;
mod batch;
mod blockers;
mod check;
mod crashes;
mod draft;
mod dry_run;
mod explain;
mod issue;
mod layout;
mod limits;
mod observations;
mod pause;
mod placing;
mod planner;
mod planner_state;
mod roster;
mod spread;
mod sweep;
#[cfg(test)]
mod tests;
mod waiting;
mod wake;
mod warnings;

pub(crate) use dry_run::{DryRun, Move, dry_run};
pub(crate) use explain::Subject;
pub(crate) use layout::{LayoutMove, LayoutNode, LayoutPlan, LayoutSegment, plan_layout};
pub(crate) use limits::Limits;
pub(crate) use observations::Observations;
pub(crate) use planner::{Plan, Planner};
pub(crate) use planner_state::{Outage, PlannerState};
pub(crate) use waiting::why_replica_waits;
pub(crate) use warnings::warnings;
