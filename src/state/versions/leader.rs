//! The cluster versions that the leader's decisions and facts need.

use super::needs::{NeedsVersion, V1, highest};
use crate::model::{ClusterVersion, NodeSpec, Roles};
use crate::state::placement::{
    ClusterStep, CollectionPlan, Decision, Fact, Facts, Item, Reason, Replica, Reported, Step,
};

impl NeedsVersion for Decision {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { term: _, topology: _, cluster, collections } = self;
        highest(cluster).max(highest(collections))
    }
}

impl NeedsVersion for ClusterStep {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::SetGroup { node: _, group: _, reason } => reason.needs(),
            Self::ResumeBalance => V1,
            Self::RebuildWaited { node: _, waited_ms: _ } => ClusterVersion::V2,
            Self::NodeReady { node: _ } | Self::PauseLeft { left_ms: _ } => ClusterVersion::V2,
        }
    }
}

impl NeedsVersion for CollectionPlan {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { collection: _, version: _, steps } = self;
        highest(steps)
    }
}

impl NeedsVersion for Step {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Place { item, node: _, reason }
            | Self::Cancel { item, reason }
            | Self::Retire { item, reason } => item.needs().max(reason.needs()),
            Self::Adopt { item, node: _ }
            | Self::Release { item, id: _ }
            | Self::Unpin { item } => item.needs(),
            Self::ClearHome { item } | Self::ClearFailure { item } => item.needs().max(ClusterVersion::V2),
            Self::AddStandby { channel: _, node: _, reason }
            | Self::DropStandby { channel: _, node: _, reason } => reason.needs().max(ClusterVersion::V2),
            Self::Split { channel: _, cut: _, reason }
            | Self::Merge { channels: _, reason } => reason.needs().max(ClusterVersion::V2),
            Self::SetReplica { replica, reason } => replica.needs().max(reason.needs()),
            Self::RemoveReplica { replica: _ }
            | Self::AdvanceRoute { replica: _, channel: _ } => V1,
        }
    }
}

impl NeedsVersion for Item {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Owner { channel: _ }
            | Self::Reader { replica: _, channel: _ }
            | Self::Segment { replica: _, channel: _, segment: _ } => V1,
        }
    }
}

impl NeedsVersion for Replica {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self {
            id: _, group: _, retiring: _, rw: _, ro: _, rw_streaming: _, ro_streaming: _, former: _,
        } = self;
        V1
    }
}

impl NeedsVersion for Reason {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Unplaced
            | Self::Recovery
            | Self::Retry
            | Self::Drain
            | Self::Balance
            | Self::Pinned
            | Self::Streaming
            | Self::LoadConfig
            | Self::NodeSets
            | Self::Unwanted
            | Self::NoTarget
            | Self::GroupJoin
            | Self::GroupRequests
            | Self::GroupLimits
            | Self::GroupLabels
            | Self::Slow => V1,
            Self::Zones => ClusterVersion::V2,
            Self::Resize | Self::Reshard | Self::HotChannel | Self::ColdChannels => {
                ClusterVersion::V2
            }
            Self::Return | Self::Restart => ClusterVersion::V2,
            Self::Lagging | Self::OwnersZone | Self::Cordoned | Self::Standbys => {
                ClusterVersion::V2
            }
        }
    }
}

impl NeedsVersion for Facts {
    fn needs(&self) -> ClusterVersion {
        let Self { term: _, facts } = self;
        highest(facts)
    }
}

impl NeedsVersion for Fact {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Registered { spec, incarnation: _, stopping: _, opens_window: _ } => spec.needs(),
            Self::Reports { node: _, incarnation: _, reports } => {
                highest(reports.iter().map(|(_, reported)| reported))
            }
            Self::Restarting { node: _, incarnation: _, grace_ms: _ }
            | Self::TimeLeft { node: _, countdown: _ } => ClusterVersion::V2,
            Self::Stopping { node: _, incarnation: _ }
            | Self::LeaseEnded { node: _, incarnation: _, goodbye: _ }
            | Self::WindowClosed
            | Self::OldLeasesExpired { generation: _ } => V1,
            Self::Weights { weights: _ } | Self::Resources { node: _, incarnation: _, resources: _, ranges: _ } => ClusterVersion::V2,
            Self::ServiceWindowClosed { service: _ } => ClusterVersion::V2,
            Self::Teardown { limit: _ } => ClusterVersion::V2,
        }
    }
}

impl NeedsVersion for NodeSpec {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self {
            name: _, address: _, labels: _, roles: Roles { data: _, query: _ }, capacity: _, max_rows: _, resources,
            service, ranges,
        } = self;
        if !resources.is_empty() || service.is_some() || *ranges {
            return ClusterVersion::V2;
        }
        V1
    }
}

impl NeedsVersion for Reported {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Prepared | Self::Serving | Self::Released | Self::Failed(_) => V1,
            Self::Behind | Self::FarBehind | Self::CatchUpFailed(_) => ClusterVersion::V2,
        }
    }
}
