//! The trait that gives a command its version, and the check against the version in force.

use crate::model::{ClusterVersion, Error, Scope};
use crate::state::{Command, Proposal};

pub(super) const V1: ClusterVersion = ClusterVersion::V1;

pub(crate) trait NeedsVersion {
    /// The lowest cluster version in which this exists.
    fn needs(&self) -> ClusterVersion;
}

pub(super) fn highest<'a, T: NeedsVersion + 'a>(
    parts: impl IntoIterator<Item = &'a T>,
) -> ClusterVersion {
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
            Self::Audit(_) => ClusterVersion::V2,
        }
    }
}

impl NeedsVersion for Proposal {
    /// Release 1 would skip the scope, and apply the command with no limit.
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { at_ms: _, request: _, command, scope, actor } = self;
        match scope.as_deref() {
            Some(Scope { service: _, prefix: _ }) => command.needs().max(ClusterVersion::V2),
            None if actor.is_some() => command.needs().max(ClusterVersion::V2),
            None => command.needs(),
        }
    }
}

impl Proposal {
    /// Refuses a command that does not exist in the version in force. An upgrade is always allowed.
    pub(crate) fn check_version(&self, in_force: ClusterVersion) -> Result<(), Error> {
        let needed = self.needs();
        if needed <= in_force || matches!(self.command, Command::Upgrade(_)) {
            return Ok(());
        }
        Err(Error::needs_version(needed, in_force))
    }
}
