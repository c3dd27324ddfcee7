//! Tells users, in sentences, why something is where it is and what it waits for. It reruns the
//! checkers, and takes its reasons from the placement rules.

mod blockers;
mod bounds;
mod collection;
mod hot_channels;
mod items;
mod labels;
mod load;
mod node;
mod replicas;
mod resizes;
mod restarts;
mod standbys;
mod subject;
mod text;
mod warnings;
mod zones;

pub(super) use blockers::{blockers, collection_blockers};
pub(super) use labels::why_no_label;
pub(crate) use labels::zone_warnings;
pub(crate) use replicas::why_replica_waits;
pub(crate) use subject::Subject;
pub(super) use subject::explain;
pub(crate) use warnings::warnings;
