//! The cluster versions that the key-value store's commands need.

use super::needs::{NeedsVersion, V1, highest};
use crate::model::ClusterVersion;
use crate::model::kv::{
    Checkpoint, Command, Comparison, Condition, Delete, Fence, Get, LeaseGrant, Op, Operand, Order,
    Put, SortBy, Txn,
};

impl NeedsVersion for Command {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Put(put) => put.needs(),
            Self::Delete(delete) => delete.needs(),
            Self::Txn(txn) => txn.needs(),
            Self::Expire { term: _, leases } => highest(leases),
            Self::Compact(_) | Self::Grant { id: _, ttl_secs: _ } | Self::Revoke(_) | Self::Sweep => V1,
            Self::Step { keys: _ } => ClusterVersion::V2,
            Self::Checkpoint(Checkpoint {
                term: _, sequence: _, clock_ms: _, idle, idle_since_ms: _, renewed,
            }) => ClusterVersion::V2.max(highest(idle.iter().chain(renewed))),
        }
    }
}

impl NeedsVersion for Txn {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { conditions, then, otherwise, fences } = self;
        highest(conditions).max(highest(then.iter().chain(otherwise))).max(highest(fences))
    }
}

impl NeedsVersion for Op {
    fn needs(&self) -> ClusterVersion {
        match self {
            Self::Get(get) => get.needs(),
            Self::Put(put) => put.needs(),
            Self::Delete(delete) => delete.needs(),
            Self::Txn(txn) => txn.needs(),
        }
    }
}

impl NeedsVersion for Get {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self {
            range: _, revision: _, limit: _, keys_only: _, count_only: _, stale: _, modified: _, created: _,
            sort_by: SortBy::Key | SortBy::Version | SortBy::CreateRevision | SortBy::ModRevision | SortBy::Value,
            order: None | Some(Order::Ascending | Order::Descending),
        } = self;
        V1
    }
}

impl NeedsVersion for Put {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { key: _, value: _, lease: _, previous: _, keep_value: _, keep_lease: _ } = self;
        V1
    }
}

impl NeedsVersion for Delete {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { range: _, previous: _ } = self;
        V1
    }
}

impl NeedsVersion for Condition {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self {
            range: _,
            comparison: Comparison::Equal | Comparison::Greater | Comparison::Less | Comparison::NotEqual,
            operand: Operand::Version(_) | Operand::CreateRevision(_) | Operand::ModRevision(_)
                | Operand::Value(_) | Operand::Lease(_),
        } = self;
        V1
    }
}

impl NeedsVersion for Fence {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { collection: _, channel: _, token: _ } = self;
        V1
    }
}

impl NeedsVersion for LeaseGrant {
    #[rustfmt::skip]
    fn needs(&self) -> ClusterVersion {
        let Self { id: _, granted_at: _ } = self;
        V1
    }
}
