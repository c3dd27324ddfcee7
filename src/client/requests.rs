//! The arguments of calls that take more than a name or two.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::properties::CollectionProperties;
use crate::model::Token;
use crate::model::view::Quantity;

/// One level of the load configuration, or a change to it. What is `None` is not set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct LoadOptions {
    /// How many replicas.
    pub replicas: Option<u32>,
    /// One group for all replicas, or one for each.
    pub groups: Option<Vec<String>>,
    /// Clears the level first, so that what is not set here comes from the next wider one.
    pub inherit: bool,
}

impl LoadOptions {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the replica count.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = Some(replicas);
        self
    }

    /// Sets the groups.
    pub fn groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.groups = Some(groups.into_iter().map(Into::into).collect());
        self
    }

    /// Clears the level first.
    pub fn inherit(mut self) -> Self {
        self.inherit = true;
        self
    }
}

/// A resource group's configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct GroupOptions {
    /// The group takes nodes from others until it has this many.
    pub requests: u32,
    /// The group gives away nodes beyond this many.
    pub limits: u32,
    /// A node must carry all of these.
    pub labels: BTreeMap<String, String>,
    /// The groups that it prefers to take nodes from.
    pub transfer_from: Vec<String>,
    /// The groups that it prefers to give nodes to.
    pub transfer_to: Vec<String>,
}

impl GroupOptions {
    /// A group that admits any query node.
    pub fn new(requests: u32, limits: u32) -> Self {
        Self {
            requests,
            limits,
            labels: BTreeMap::new(),
            transfer_from: Vec::new(),
            transfer_to: Vec::new(),
        }
    }

    /// Admits only nodes with this label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a group to take nodes from first.
    pub fn transfer_from(mut self, group: impl Into<String>) -> Self {
        self.transfer_from.push(group.into());
        self
    }

    /// Adds a group to give nodes to first.
    pub fn transfer_to(mut self, group: impl Into<String>) -> Self {
        self.transfer_to.push(group.into());
        self
    }
}

/// A segment to add.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewSegment {
    /// Unique within its collection.
    pub id: String,
    /// The channel that it belongs to.
    pub channel: u32,
    /// Its size.
    pub rows: u64,
    /// What each copy is expected to use, until it reports. It needs cluster version 2.
    pub uses: BTreeMap<String, Quantity>,
}

impl NewSegment {
    /// The segment `id` of `channel`, with `rows` rows.
    pub fn new(id: impl Into<String>, channel: u32, rows: u64) -> Self {
        Self {
            id: id.into(),
            channel,
            rows,
            uses: BTreeMap::new(),
        }
    }

    /// Adds a resource to those that each copy is expected to use.
    #[must_use]
    pub fn uses(mut self, resource: impl Into<String>, amount: f64) -> Self {
        self.uses.insert(resource.into(), amount.into());
        self
    }
}

/// Which of a node's assignments in one collection to move.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// The ownership of this channel.
    Owner(u32),
    /// The reader of this channel.
    Reader(u32),
    /// The segment with this id.
    Segment(String),
    /// All of them.
    All,
}

/// What to explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject<'a> {
    /// A collection.
    Collection(&'a str),
    /// A collection's channel.
    Channel(&'a str, u32),
    /// A collection's segment.
    Segment(&'a str, &'a str),
    /// A node.
    Node(&'a str),
}

/// Which assignments to list. By default, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct AssignmentFilter {
    /// Only this collection's.
    pub collection: Option<String>,
    /// Only this node's.
    pub node: Option<String>,
}

impl AssignmentFilter {
    /// Every assignment.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only this collection's.
    pub fn collection(mut self, collection: impl Into<String>) -> Self {
        self.collection = Some(collection.into());
        self
    }

    /// Only this node's.
    pub fn node(mut self, node: impl Into<String>) -> Self {
        self.node = Some(node.into());
        self
    }
}

/// Policy to apply in one commit. What it names is created or updated to match, and the rest is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest {
    /// Settings, spelled as for [`Client::set_config`](super::Client::set_config).
    pub settings: BTreeMap<String, String>,
    /// Groups, by name.
    pub groups: BTreeMap<String, GroupOptions>,
    /// Databases by name, each with its whole level of the load configuration.
    pub databases: BTreeMap<String, LoadOptions>,
    /// Collections, by full name.
    pub collections: BTreeMap<String, CollectionOptions>,
    /// Services by name, each with its whole configuration.
    pub services: BTreeMap<String, ServiceOptions>,
}

/// A collection in a [`Manifest`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CollectionOptions {
    /// How many channels it has. That cannot be changed later.
    pub channels: u32,
    /// Its whole level of the load configuration.
    pub load: LoadOptions,
    /// Whether it is loaded. `None` leaves that as it is.
    pub loaded: Option<bool>,
    /// All of its properties: one that is not set here returns to its default.
    pub properties: CollectionProperties,
}

impl CollectionOptions {
    /// A collection of `channels` channels that inherits its load configuration.
    pub fn new(channels: u32) -> Self {
        Self {
            channels,
            load: LoadOptions::default(),
            loaded: None,
            properties: CollectionProperties::default(),
        }
    }
}

/// An owner's new version of its channel: a checkpoint, and the segments to add and drop with it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Commit {
    pub(super) collection: String,
    pub(super) channel: u32,
    pub(super) token: Token,
    pub(super) checkpoint: Bytes,
    pub(super) add: Vec<NewSegment>,
    pub(super) drop: Vec<String>,
    pub(super) expected: Option<u64>,
}

impl Commit {
    /// Replaces the channel's checkpoint, if `token` is its present owner's.
    pub fn new(
        collection: impl Into<String>,
        channel: u32,
        token: Token,
        checkpoint: impl Into<Bytes>,
    ) -> Self {
        Self {
            collection: collection.into(),
            channel,
            token,
            checkpoint: checkpoint.into(),
            add: Vec::new(),
            drop: Vec::new(),
            expected: None,
        }
    }

    /// Makes the commit fail as [`Conflict`](crate::ErrorKind::Conflict) unless the channel is at this version, which
    /// is 0 before its first commit. It needs cluster version 2, and is refused without it.
    pub fn expect_version(mut self, version: u64) -> Self {
        self.expected = Some(version);
        self
    }

    /// Adds a segment to the channel.
    pub fn add_segment(self, id: impl Into<String>, rows: u64) -> Self {
        self.add_segment_with_uses(id, rows, &[])
    }

    /// Adds a segment, with what each copy of it is expected to use until it reports. That needs cluster version 2.
    pub fn add_segment_with_uses(
        mut self,
        id: impl Into<String>,
        rows: u64,
        uses: &[(&str, f64)],
    ) -> Self {
        let mut segment = NewSegment::new(id, self.channel, rows);
        for &(resource, amount) in uses {
            segment = segment.uses(resource, amount);
        }
        self.add.push(segment);
        self
    }

    /// Drops one of the channel's segments.
    pub fn drop_segment(mut self, id: impl Into<String>) -> Self {
        self.drop.push(id.into());
        self
    }
}

/// A service's configuration. What is `None` has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct ServiceOptions {
    /// How many of its nodes may be unavailable at once, such as `2` or `25%`. Default: `10%`, and at least one node.
    pub max_unavailable: Option<String>,
}

impl ServiceOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the budget of permits, as a number of nodes or a percentage.
    pub fn max_unavailable(mut self, budget: impl Into<String>) -> Self {
        self.max_unavailable = Some(budget.into());
        self
    }
}
