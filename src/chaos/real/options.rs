//! The parameters of a run: those that the user chooses, and the fixed ones.

use std::path::PathBuf;
use std::time::Duration;

use super::fault::Fault;

pub(super) const LEASE: Duration = Duration::from_secs(3);
/// The timeout for anything that the cluster must eventually do.
pub(super) const CLUSTER_TIMEOUT: Duration = Duration::from_secs(90);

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
