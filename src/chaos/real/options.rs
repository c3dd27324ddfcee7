//! The parameters of a run: those that the user chooses, and the fixed ones.

use std::path::PathBuf;
use std::time::Duration;

use super::fault::Fault;

pub(super) const LEASE: Duration = Duration::from_secs(3);
/// The budget of permits of the service `default`.
pub(super) const MAX_UNAVAILABLE: usize = 1;
/// The timeout for anything that the cluster must eventually do.
pub(super) const CLUSTER_TIMEOUT: Duration = Duration::from_secs(90);

/// Shorter than some faults, so that calls end in each of the ways that they can.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Options {
    pub seed: u64,
    /// How long new faults are injected.
    pub duration: Duration,
    pub faults: Vec<Fault>,
    pub members: u8,
    pub workers: u8,
    pub old_binary: Option<PathBuf>,
    pub worker_command: Option<String>,
    pub out: PathBuf,
}

impl Options {
    /// Whether the cluster has zones, a second service, standbys, and workers that keep their place in a restart.
    pub(super) fn has_zones(&self) -> bool {
        self.faults.iter().any(|fault| fault.needs_version_2())
    }
}
