//! The kinds of fault that a run on real processes can inject.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fault {
    /// kill -9 a member or a worker, and start it again later
    Kill,
    /// Stop a member or a worker with SIGSTOP, and continue it later
    Freeze,
    /// End a member or a worker with SIGTERM, and start it again
    Restart,
    /// Cut a member or a worker off from one member, or from everyone
    Partition,
    /// The same, in one direction only
    OneWay,
    /// Cut the leader off from its peers, but not from its workers and clients
    IsolateLeader,
    /// Delay all that a member or a worker sends and receives
    Delay,
    /// Delete a member's data, and start it with the same flags
    Wipe,
    /// Add a member, and remove it again
    Membership,
    /// Keep a member down until only a snapshot can catch it up
    Snapshot,
    /// Restart a member and a worker on this binary (with --old-binary)
    Upgrade,
    /// Restart a member and a worker on the old binary (with --old-binary)
    Rollback,
    /// Restart the workers under permits, with two deploy tools that race
    Roll,
    /// Restart a worker under a permit on a version that fails every load, and roll it back
    BadRoll,
    /// kill -9 a worker, and start it at once on its state directory
    Crash,
    /// kill -9 every member and worker of a zone, and start them again later
    KillZone,
    /// Cut a zone's members and workers off from those of the other zones
    PartitionZone,
    /// Keep killing and starting every worker of a second service
    CrashLoop,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Fault {
    /// Whether it leaves a member that must catch up from scratch. These faults never overlap: no
    /// cluster survives two wiped disks out of three.
    pub(super) fn needs_catch_up(self) -> bool {
        matches!(self, Self::Wipe | Self::Membership | Self::Snapshot)
    }

    /// Whether it delays the messages of a process that keeps running.
    pub(super) fn holds_messages(self) -> bool {
        matches!(
            self,
            Self::Freeze
                | Self::Partition
                | Self::OneWay
                | Self::IsolateLeader
                | Self::Delay
                | Self::PartitionZone
        )
    }

    pub(super) fn hits_zone(self) -> bool {
        matches!(self, Self::KillZone | Self::PartitionZone)
    }

    pub(super) fn uses_permits(self) -> bool {
        matches!(self, Self::Roll | Self::BadRoll)
    }

    /// Whether it needs zones, services or permits, which a cluster that began on release 1 lacks.
    pub(crate) fn needs_version_2(self) -> bool {
        self.hits_zone() || self.uses_permits() || matches!(self, Self::Crash | Self::CrashLoop)
    }

    pub(crate) fn changes_binary(self) -> bool {
        matches!(self, Self::Upgrade | Self::Rollback)
    }
}
