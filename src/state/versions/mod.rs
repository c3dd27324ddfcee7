//! The cluster version that each command needs.
//!
//! Every match here is exhaustive and names every field, so a new variant or field does not
//! compile until it has been given a version. Release 1 skips fields that it does not know, so a
//! command in which a new field is set needs a later version, as a new variant does.

mod changes;
mod kv;
mod leader;

use super::Command;
use crate::model::{ClusterVersion, Error};

pub(crate) trait NeedsVersion {
    /// The lowest cluster version in which this exists.
    fn needs(&self) -> ClusterVersion;
}

fn highest<'a, T: NeedsVersion + 'a>(parts: impl IntoIterator<Item = &'a T>) -> ClusterVersion {
    let needed = parts.into_iter().map(T::needs);
    needed.max().unwrap_or(ClusterVersion::V1)
}

impl NeedsVersion for Command {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Change(change) => change.needs(),
            Self::Commit(commit) => commit.needs(),
            Self::Decide(decision) => decision.needs(),
            Self::Observe(facts) => facts.needs(),
            Self::Kv(command) => command.needs(),
            Self::Upgrade(version) => ClusterVersion::V2.max(*version),
        }
    }
}

impl Command {
    /// Refuses a command that does not exist in the version in force. An upgrade is the way out
    /// of that version, so it is always allowed.
    pub(crate) fn check_version(&self, in_force: ClusterVersion) -> Result<(), Error> {
        let needed = self.needs();
        if needed <= in_force || matches!(self, Self::Upgrade(_)) {
            return Ok(());
        }
        Err(Error::needs_version(needed, in_force))
    }
}
