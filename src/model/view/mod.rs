//! The types that queries return. Their serialized form is the command line's JSON output.

mod channel;
mod cluster;
mod collection;
mod decision;
mod history;
mod node;
mod quantity;
mod route;
mod service;
mod string_enum;

pub use channel::ChannelInfo;
pub use cluster::{
    CheckerInfo, Config, Digest, MemberInfo, MemberRole, Status, Upgraded, Versions,
};
pub use collection::{
    Checkpoint, CollectionInfo, DatabaseInfo, Level, OnRestart, ReplicaInfo, ReplicaState,
    ReshardInfo, SegmentInfo,
};
pub use decision::{Changed, Event, Finding, Loss, Move, Progress};
pub use history::{ActorSource, CauseKind, HistoryCause, HistoryEvent, HistoryKind};
pub use node::{Assignment, AssignmentState, GroupInfo, NodeInfo, NodeState, PermitState};
pub use quantity::{Quantity, ResourceUse};
pub use route::{ChannelRoute, OwnerRoute, ReaderRoute, Routes, SegmentRoute, StandbyRoute};
pub use service::ServiceInfo;
