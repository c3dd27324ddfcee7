//! What the cluster tells its clients. Serialized, these are the JSON of the command line.

/// Declares an enum of plain words, which are its `Display` and its JSON.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
            /// One that is newer than this library.
            #[serde(rename = "unknown")]
            Unknown,
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                })
            }
        }
    };
}

mod cluster;
mod collection;
mod decision;
mod node;
mod route;

pub use cluster::{
    CheckerInfo, Config, Digest, MemberInfo, MemberRole, Status, Upgraded, Versions,
};
pub use collection::{
    Checkpoint, CollectionInfo, DatabaseInfo, Level, ReplicaInfo, ReplicaState, SegmentInfo,
};
pub use decision::{Changed, Event, Finding, Move, Progress};
pub use node::{Assignment, AssignmentState, GroupInfo, NodeInfo, NodeState};
pub use route::{ChannelRoute, OwnerRoute, ReaderRoute, Routes, SegmentRoute};
