//! The changes that users can request. Each is applied atomically, in one log entry, or is refused.

use std::collections::BTreeMap;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::{
    Amounts, Checker, CollectionName, Group, LoadConfig, MaxUnavailable, Name, Properties, Setting,
    Token, cbor, properties,
};

/// A change of policy.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Change {
    #[n(0)]
    CreateDatabase {
        #[n(0)]
        name: Name,
    },
    #[n(1)]
    AlterDatabase {
        #[n(0)]
        name: Name,
        #[n(1)]
        edit: LoadEdit,
    },
    #[n(2)]
    DropDatabase {
        #[n(0)]
        name: Name,
    },
    #[n(3)]
    CreateCollection {
        #[n(0)]
        name: CollectionName,
        #[n(1)]
        channels: u32,
        #[n(2)]
        #[cbor(with = "properties::optional", has_nil)]
        properties: Properties,
    },
    #[n(4)]
    LoadCollection {
        #[n(0)]
        name: CollectionName,
        #[n(1)]
        edit: LoadEdit,
    },
    #[n(5)]
    AlterCollection {
        #[n(0)]
        name: CollectionName,
        #[n(1)]
        edit: LoadEdit,
        #[n(2)]
        #[cbor(with = "properties::optional", has_nil)]
        properties: Properties,
    },
    #[n(6)]
    ReleaseCollection {
        #[n(0)]
        name: CollectionName,
    },
    #[n(7)]
    DropCollection {
        #[n(0)]
        name: CollectionName,
    },
    /// Each channel that it touches gets one new version.
    #[n(8)]
    EditSegments {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        add: Vec<NewSegment>,
        #[n(2)]
        drop: Vec<Name>,
    },
    #[n(9)]
    TransferReplicas {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        from: Name,
        #[n(2)]
        to: Name,
        #[n(3)]
        count: u32,
    },
    /// Creates the group, or replaces its configuration.
    #[n(10)]
    SetGroup {
        #[n(0)]
        name: Name,
        #[n(1)]
        group: Group,
    },
    #[n(11)]
    DropGroup {
        #[n(0)]
        name: Name,
    },
    #[n(12)]
    TransferNodes {
        #[n(0)]
        from: Name,
        #[n(1)]
        to: Name,
        #[n(2)]
        count: u32,
    },
    #[n(13)]
    Node {
        #[n(0)]
        name: Name,
        #[n(1)]
        action: NodeAction,
    },
    /// Pins what `from` holds to `to`, or to a node of the planner's choice.
    #[n(14)]
    Move {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        what: Selection,
        #[n(2)]
        from: Name,
        #[n(3)]
        to: Option<Name>,
    },
    /// Gives a channel a new version with this checkpoint, and restarts its owner and readers from it.
    #[n(50)]
    SetCheckpoint {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        channel: u32,
        #[n(2)]
        #[cbor(with = "cbor::bytes")]
        checkpoint: Bytes,
        /// The version that the channel must be at.
        #[n(3)]
        expected: Option<u64>,
    },
    #[n(15)]
    Unpin {
        #[n(0)]
        collection: CollectionName,
    },
    #[n(16)]
    PauseBalance {
        #[n(0)]
        for_ms: Option<u64>,
    },
    #[n(17)]
    ResumeBalance,
    #[n(18)]
    SetChecker {
        #[n(0)]
        checker: Checker,
        #[n(1)]
        enabled: bool,
    },
    #[n(19)]
    Configure {
        #[n(0)]
        settings: Vec<Setting>,
    },
    #[n(20)]
    Apply {
        #[n(0)]
        manifest: Manifest,
    },
    /// Grants permits to all of these nodes, or to none.
    #[n(40)]
    Permit {
        #[n(0)]
        nodes: Vec<Name>,
        #[n(1)]
        ttl_ms: u64,
    },
    #[n(41)]
    Unpermit {
        #[n(0)]
        nodes: Vec<Name>,
    },
    /// Replaces the service's configuration.
    #[n(42)]
    SetService {
        #[n(0)]
        name: Name,
        #[n(1)]
        spec: ServiceSpec,
    },
    /// Begins to cut a channel's range in half.
    #[n(60)]
    SplitChannel {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        channel: u32,
    },
    /// Begins to join two neighbours, which may be named in either order.
    #[n(61)]
    MergeChannels {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        first: u32,
        #[n(2)]
        second: u32,
    },
    /// Calls off the split or merge that a channel is part of.
    #[n(62)]
    CancelResize {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        channel: u32,
    },
    /// Has the planner split or merge until there are this many channels.
    #[n(63)]
    Reshard {
        #[n(0)]
        collection: CollectionName,
        #[n(1)]
        channels: u32,
    },
}

/// A change to one level of the load configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LoadEdit {
    /// Clears the level first.
    #[n(0)]
    pub inherit: bool,
    /// Fields that are set replace the level's; the others stay.
    #[n(1)]
    pub set: LoadConfig,
}

impl LoadEdit {
    pub(crate) fn applied_to(self, level: &LoadConfig) -> LoadConfig {
        let kept = (!self.inherit).then_some(level);
        LoadConfig {
            replicas: self.set.replicas.or_else(|| kept?.replicas),
            groups: self.set.groups.or_else(|| kept?.groups.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct NewSegment {
    #[n(0)]
    pub name: Name,
    #[n(1)]
    pub channel: u32,
    #[n(2)]
    pub rows: u64,
    /// What each copy is expected to use, until it reports.
    #[n(3)]
    pub uses: Amounts,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum NodeAction {
    #[n(0)]
    Drain,
    #[n(1)]
    Undrain,
    #[n(2)]
    Cordon,
    #[n(3)]
    Uncordon,
    #[n(4)]
    Remove,
    /// `None` removes the label. These edits persist when the node restarts.
    #[n(5)]
    Label(#[n(0)] BTreeMap<String, Option<String>>),
}

/// Which of a node's assignments in one collection.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Selection {
    #[n(0)]
    Owner(#[n(0)] u32),
    #[n(1)]
    Reader(#[n(0)] u32),
    #[n(2)]
    Segment(#[n(0)] Name),
    #[n(3)]
    All,
}

/// The input of `apply -f`. What it lists is created or edited to match, and everything else is left unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Manifest {
    #[n(0)]
    pub settings: Vec<Setting>,
    #[n(1)]
    pub groups: BTreeMap<Name, Group>,
    #[n(2)]
    pub databases: BTreeMap<Name, LoadConfig>,
    #[n(3)]
    pub collections: BTreeMap<CollectionName, CollectionSpec>,
    /// `None` if it lists none, so that the manifest is encoded as in release 1.
    #[n(4)]
    pub services: Option<BTreeMap<Name, ServiceSpec>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct CollectionSpec {
    #[n(0)]
    pub channels: u32,
    #[n(1)]
    pub load: LoadConfig,
    /// `None` leaves it loaded or released, as it is.
    #[n(2)]
    pub loaded: Option<bool>,
    /// All of its properties: one that is not set here returns to its default.
    #[n(3)]
    #[cbor(with = "properties::optional", has_nil)]
    pub properties: Properties,
}

/// A service's configuration. `None` means the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct ServiceSpec {
    #[n(0)]
    pub max_unavailable: Option<MaxUnavailable>,
}

/// An owner's new version of its channel.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Commit {
    #[n(0)]
    pub collection: CollectionName,
    #[n(1)]
    pub channel: u32,
    #[n(2)]
    pub token: Token,
    #[n(3)]
    #[cbor(with = "cbor::bytes")]
    pub checkpoint: Bytes,
    /// Ids and rows.
    #[n(4)]
    pub add: Vec<(Name, u64)>,
    #[n(5)]
    pub drop: Vec<Name>,
    /// The version that the channel must be at.
    #[n(6)]
    pub expected: Option<u64>,
    /// What the added segments are expected to use, by id. Absent if none declares anything.
    #[n(7)]
    pub uses: Option<BTreeMap<Name, Amounts>>,
}
