//! How a node runs, apart from what it registers as.

use std::path::PathBuf;
use std::time::Duration;

use super::health::Health;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub state_dir: Option<PathBuf>,
    pub release_timeout: Option<Duration>,
    pub restart_grace: Option<Duration>,
    pub health: Option<Health>,
}
