//! The cluster versions that users' changes and owners' commits need.

use super::needs::{NeedsVersion, V1, highest};
use crate::model::change::{
    Change, CollectionSpec, Commit, LoadEdit, Manifest, NewSegment, NodeAction, Selection,
};
use crate::model::{Balancer, Checker, ClusterVersion, Group, LoadConfig, Properties, Setting};

impl NeedsVersion for Change {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::CreateDatabase { name: _ }
            | Self::DropDatabase { name: _ }
            | Self::ReleaseCollection { name: _ }
            | Self::DropCollection { name: _ }
            | Self::TransferReplicas { collection: _, from: _, to: _, count: _ }
            | Self::DropGroup { name: _ }
            | Self::TransferNodes { from: _, to: _, count: _ }
            | Self::Unpin { collection: _ }
            | Self::PauseBalance { for_ms: _ }
            | Self::ResumeBalance => V1,
            Self::AlterDatabase { name: _, edit }
            | Self::LoadCollection { name: _, edit } => edit.needs(),
            Self::CreateCollection { name: _, channels: _, properties } => properties.needs(),
            Self::AlterCollection { name: _, edit, properties } => edit.needs().max(properties.needs()),
            Self::EditSegments { collection: _, add, drop: _ } => highest(add),
            Self::SetGroup { name: _, group } => group.needs(),
            Self::Node { name: _, action } => action.needs(),
            Self::Move { collection: _, what, from: _, to: _ } => what.needs(),
            Self::SetChecker { checker, enabled: _ } => checker.needs(),
            Self::SetCheckpoint { collection: _, channel: _, checkpoint: _, expected: _ } => ClusterVersion::V2,
            Self::Permit { nodes: _, ttl_ms: _ }
            | Self::Unpermit { nodes: _ }
            | Self::SetService { name: _, spec: _ } => ClusterVersion::V2,
            Self::SplitChannel { collection: _, channel: _ }
            | Self::MergeChannels { collection: _, first: _, second: _ }
            | Self::CancelResize { collection: _, channel: _ }
            | Self::Reshard { collection: _, channels: _ } => ClusterVersion::V2,
            Self::Configure { settings } => highest(settings),
            Self::Apply { manifest } => manifest.needs(),
        }
    }
}

impl NeedsVersion for Commit {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { collection: _, channel: _, token: _, checkpoint: _, add: _, drop: _, expected, uses } = self;
        if expected.is_none() && uses.is_none() { V1 } else { ClusterVersion::V2 }
    }
}

impl NeedsVersion for Manifest {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { settings, groups, databases, collections, services } = self;
        highest(settings)
            .max(services.as_ref().map_or(V1, |_| ClusterVersion::V2))
            .max(highest(groups.values()))
            .max(highest(databases.values()))
            .max(highest(collections.values()))
    }
}

impl NeedsVersion for CollectionSpec {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { channels: _, load, loaded: _, properties } = self;
        load.needs().max(properties.needs())
    }
}

impl NeedsVersion for Properties {
    /// Release 1 has no property.
    fn needs(&self) -> ClusterVersion {
        if self.is_empty() {
            V1
        } else {
            ClusterVersion::V2
        }
    }
}

impl NeedsVersion for LoadEdit {
    fn needs(&self) -> ClusterVersion {
        let Self { inherit: _, set } = self;
        set.needs()
    }
}

impl NeedsVersion for LoadConfig {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { replicas: _, groups: _ } = self;
        V1
    }
}

impl NeedsVersion for NewSegment {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { name: _, channel: _, rows: _, uses } = self;
        if uses.is_empty() { V1 } else { ClusterVersion::V2 }
    }
}

impl NeedsVersion for Group {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { requests: _, limits: _, labels: _, transfer_from: _, transfer_to: _ } = self;
        V1
    }
}

impl NeedsVersion for NodeAction {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Drain
            | Self::Undrain
            | Self::Cordon
            | Self::Uncordon
            | Self::Remove
            | Self::Label(_) => V1,
        }
    }
}

impl NeedsVersion for Selection {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Owner(_) | Self::Reader(_) | Self::Segment(_) | Self::All => V1,
        }
    }
}

impl NeedsVersion for Checker {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Node
            | Self::Group
            | Self::Replica
            | Self::Channel
            | Self::Segment
            | Self::Route
            | Self::Balance => V1,
        }
    }
}

impl NeedsVersion for Setting {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::LeaseMs(_)
            | Self::JoinWindowMs(_)
            | Self::ReleaseDelayMs(_)
            | Self::Replicas(_)
            | Self::Groups(_)
            | Self::MaxLoadsPerNode(_)
            | Self::KvQuota(_)
            | Self::KvHistory(_) => V1,
            Self::LoadHalfLifeMs(_) | Self::SpreadBy(_) | Self::RebuildDelayMs(_) => {
                ClusterVersion::V2
            }
            Self::Balancer(
                Balancer::Score
                | Balancer::RowCount
                | Balancer::RoundRobin
                | Balancer::MultiTarget
                | Balancer::ChannelLevel,
            ) => V1,
        }
    }
}
