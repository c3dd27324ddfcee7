//! Raises the cluster version.

use crate::model::ClusterVersion;
use crate::state::placement::{Event, Placement};

impl Placement {
    /// The version never falls, so a repeated or late upgrade changes nothing.
    pub(in crate::state) fn upgrade(&mut self, at_ms: u64, version: ClusterVersion) {
        if version <= self.version() {
            return;
        }
        self.meta.version = Some(version);
        self.bump_topology();
        let what = format!("raise the cluster version to {version}");
        self.record(Event::new(at_ms, what, super::events::REQUESTED));
    }
}
