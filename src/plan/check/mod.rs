//! The checkers. Each looks at an [`PlannerState`](super::PlannerState), and says what should change.

pub(super) mod balance;
pub(super) mod channel;
pub(super) mod group;
pub(super) mod node;
pub(super) mod replica;
pub(super) mod route;
pub(super) mod segment;
pub(super) mod sets;

use super::planner_state::PlannerState;
use super::spread::Findings;
use crate::model::{Checker, Kind};
use crate::state::placement::Collection;

/// What the items of one kind need.
pub(super) fn items(planner_state: &PlannerState, collection: &Collection, kind: Kind) -> Findings {
    match kind {
        Kind::Owner => channel::owners(planner_state, collection),
        Kind::Reader => channel::readers(planner_state, collection),
        Kind::Segment => segment::segments(planner_state, collection),
    }
}

/// Why no item of one kind can be placed now, whatever the nodes.
pub(super) fn embargo(
    planner_state: &PlannerState,
    collection: &Collection,
    kind: Kind,
) -> Option<&'static str> {
    let placement = &planner_state.placement;
    if kind != Kind::Segment && !placement.meta.runs(Checker::Channel) {
        Some("the channel checker is disabled")
    } else if kind == Kind::Segment && !placement.meta.runs(Checker::Segment) {
        Some("the segment checker is disabled")
    } else if placement.meta.window_open {
        Some("nodes are still joining")
    } else if kind != Kind::Owner && placement.awaits_teardown(collection) {
        Some("assignments that were released or lost are still being torn down")
    } else if placement.name_is_still_held(collection) {
        Some("a dropped collection of the same name is still being released")
    } else if kind == Kind::Owner && placement.meta.owners_on_hold {
        Some("leases from before the restore may still be running")
    } else {
        None
    }
}
