//! The placement state: users' configuration, the nodes, and the state of every assignment.
//!
//! Higher layers can read the fields. Only `apply` changes them, in response to a
//! [`Change`](crate::model::change::Change), a [`Decision`] or [`Facts`].

mod apply;
mod assignments;
mod availability;
mod away;
mod by_node;
mod causes;
mod channel;
mod cluster;
mod collection;
mod collection_index;
mod counts;
mod difference;
mod event;
mod fact;
mod holdings;
mod ids;
mod load_config;
mod node;
mod node_set;
mod ranges;
mod records;
mod replica;
mod replica_index;
mod restart;
mod room;
mod route;
mod service;
mod service_record;
mod slot;
mod slot_record;
mod step;
mod teardown;

pub(super) use causes::{CAUSES, MOVES};
pub(crate) use channel::{ChannelVersion, RouteProgress, Segment};
pub(crate) use cluster::{Meta, Pause, Placement};
pub(crate) use collection::{Collection, CollectionInfo};
pub(crate) use event::Event;
pub(crate) use fact::{Fact, Facts, Reported};
pub(crate) use holdings::{AssignmentRef, Holdings, Totals};
pub(crate) use ids::{CollectionId, SegmentKey};
pub(crate) use load_config::{EffectiveLoadConfig, Level};
pub(crate) use node::{Node, NodeId, NodeStatus};
pub(crate) use node_set::NodeSet;
pub(crate) use ranges::{RangedChannel, Reshard, Resize, Stage};
pub(super) use records::EVENTS;
pub(crate) use replica::Replica;
pub(crate) use restart::{Countdown, Permit, Restart};
pub(crate) use service_record::Service;
pub(crate) use slot::{
    Assignment, Failure, Grant, Home, Item, LastHolder, Phase, Pin, Slot, StandbyHistory,
};
pub(crate) use step::{ClusterStep, CollectionPlan, Cut, Decision, Reason, Step};
