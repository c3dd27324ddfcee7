//! The harness of the planner's tests: a real planner and placement state, with scripted nodes and
//! logical time. A test acts on a [`Cluster`], lets it run, and checks the result:
//!
//! ```text
//! let mut cluster = Cluster::of(3);
//! cluster.serve(C, 6, 1, [10; 12]);
//! cluster.kill("w2");
//! assert_reason(&cluster.settle(), Reason::Recovery);
//! assert_eq!(cluster.counts(Kind::Owner), [3, 3]);
//! ```

mod actions;
mod driver;
mod invariants;
mod queries;
mod setup;
mod values;
mod zones;

pub(super) use driver::{Cluster, Placed};
pub(super) use invariants::{assert_converged, assert_sets_are_disjoint};
pub(super) use queries::{assert_reason, moves};
pub(super) use values::*;
pub(super) use zones::{ZONE, assert_zones_are_dealt};
