//! Workers' state directories: who holds each one's lock, and what its record proves.

use std::collections::BTreeMap;

use super::process_id::ProcessId;
use crate::worker::core::Holders;

#[derive(Default)]
pub(super) struct StateDir {
    pub holders: Holders,
    /// The process that has the lock, and then those that wait for it.
    pub users: Vec<ProcessId>,
}

#[derive(Default)]
pub(super) struct StateDirs {
    pub enabled: bool,
    pub dirs: Vec<StateDir>,
    /// For every process so far that had one, the index of its directory.
    pub used_by: BTreeMap<ProcessId, usize>,
}
