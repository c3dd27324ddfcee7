//! The placement rules: what may be placed now, and on which nodes. Each rule is a module that
//! both decides and gives its reason. The checkers, the solver and `explain` all go through `list`.
//! The exception is `amounts`, which depends on the item, and is called directly.

pub(super) mod amounts;
mod checkers;
pub(super) mod cordon;
pub(super) mod crash_loop;
mod drain;
#[cfg(test)]
pub(super) mod example;
pub(super) mod failing_collection;
mod failing_node;
mod join_window;
mod list;
mod max_rows;
mod permit;
pub(super) mod ranges;
mod restore;
mod roles;
mod rule;
mod teardown;
pub(super) mod unreachable;

pub(super) use amounts::lacks;
pub(super) use list::{
    Candidates, candidates, exclusions, notes, pool_candidates, room, row_limit, why_blocked,
    why_evicted, why_excluded, why_full, why_no_candidate, why_refused,
};
