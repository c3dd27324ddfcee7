//! Converts protobuf responses to the public types that the client returns.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::v1 as pb;
use crate::model::view::*;
use crate::model::{Error, Kind, Name, Token};

/// A type that is converted from a protobuf type.
pub(crate) trait FromWire: Sized {
    type Wire;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error>;
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl FromWire for $type {
            type Wire = Self;

            fn from_wire(wire: Self) -> Result<Self, Error> {
                Ok(wire)
            }
        }
    )*};
}

/// Both sides are spelled out in full, so a field that only one of them gains fails to compile.
macro_rules! structs {
    ($($view:ident = $wire:ident { $($field:ident),* })*) => {$(
        impl FromWire for $view {
            type Wire = pb::$wire;

            fn from_wire(pb::$wire { $($field),* }: pb::$wire) -> Result<Self, Error> {
                Ok(Self { $($field: FromWire::from_wire($field)?),* })
            }
        }
    )*};
}

macro_rules! enums {
    ($($name:ident { $($variant:ident),* })*) => {$(
        impl FromWire for $name {
            type Wire = i32;

            fn from_wire(wire: i32) -> Result<Self, Error> {
                Ok(match pb::$name::try_from(wire) {
                    $(Ok(pb::$name::$variant) => Self::$variant,)*
                    Ok(pb::$name::Unspecified) | Err(_) => Self::Unknown,
                })
            }
        }
    )*};
}

plain!(bool, u32, u64, String, Bytes, BTreeMap<String, String>);

enums! {
    AssignmentState { Loading, Serving, Releasing, Warming, Standby, Lagging }
    Level { Cluster, Database, Collection }
    MemberRole { Leader, Follower, Learner, Unreachable }
    NodeState { Up, Draining, Down }
    OnRestart { Move, Wait }
    PermitState { Unused, Used }
    ReplicaState { Waiting, Loading, Serving, Retiring }
}

structs! {
    Assignment = Assignment { kind, collection, channel, segment, replica, node, state, token }
    ChannelInfo = ChannelInfo { channel, owner, token, version, checkpoint, pin, pinned_away_from, load, range, becoming, inherited }
    ReshardInfo = Reshard { from, to }
    ChannelRoute = ChannelRoute { channel, owner, standbys, readers, range }
    CheckerInfo = Checker { name, enabled }
    Checkpoint = Checkpoint { data, version }
    Config = Config { settings, balance_paused, balance_paused_until_ms }
    Digest = Digest { index, value }
    Event = Event { id, at_ms, collection, node, message, reason }
    Finding = Finding { message }
    GroupInfo = Group { name, requests, limits, nodes, labels, transfer_from, transfer_to }
    Loss = Loss { nodes, channels_without_reads, owners_to_move, copies_to_load, fits, findings }
    MemberInfo = Member { id, address, role, applied, digest, supported_version, zone }
    Move = Move { kind, collection, channel, segment, replica, from, to, standby }
    OwnerRoute = OwnerRoute { node, address, token, zone }
    ReplicaInfo = Replica {
        id, group, state, reason, rw, ro, rw_streaming, ro_streaming, served, wanted
    }
    SegmentInfo = Segment { id, channel, rows, uses }
    SegmentRoute = SegmentRoute { id, node, address, zone }
    ServiceInfo = Service { name, nodes, nodes_up, collections, joining, max_unavailable, unavailable }
    StandbyRoute = StandbyRoute { node, address }
    Status = ClusterStatus {
        services,
        cluster_id, epoch, leader, settled, members, balance_paused, nodes, nodes_up, collections,
        warnings, version
    }
    Upgraded = Upgraded { dry_run, from, to }
}

impl FromWire for Changed {
    type Wire = pb::Changed;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        let pb::Changed {
            dry_run,
            warnings,
            moves,
            moves_omitted,
            changes,
            changes_omitted,
        } = wire;
        Ok(Self {
            dry_run,
            warnings,
            moves: FromWire::from_wire(moves)?,
            moves_omitted,
            changes: changes_omitted.is_some().then_some(changes),
            changes_omitted: changes_omitted.unwrap_or(0),
        })
    }
}

impl FromWire for Progress {
    type Wire = pb::Progress;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        // The client sends `began` back by itself.
        let pb::Progress {
            settled,
            served,
            wanted,
            blockers,
            began: _,
        } = wire;
        Ok(Self {
            settled,
            served,
            wanted,
            blockers: FromWire::from_wire(blockers)?,
        })
    }
}

impl FromWire for ReaderRoute {
    type Wire = pb::ReaderRoute;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        // The table of routes applies `delta`.
        let pb::ReaderRoute {
            replica,
            node,
            address,
            version,
            checkpoint,
            segments,
            zone,
            delta: _,
        } = wire;
        let segments = FromWire::from_wire(segments)?;
        Ok(Self {
            replica,
            node,
            address,
            version,
            checkpoint,
            segments,
            zone,
        })
    }
}

impl FromWire for Versions {
    type Wire = Option<pb::Versions>;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        let release_1 = pb::Versions {
            in_force: 1,
            supported: 1,
            can_roll_back: true,
        };
        let pb::Versions {
            in_force,
            supported,
            can_roll_back,
        } = wire.unwrap_or(release_1);
        Ok(Self {
            in_force,
            supported,
            can_roll_back,
        })
    }
}

impl<T: FromWire> FromWire for Option<T> {
    type Wire = Option<T::Wire>;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        wire.map(T::from_wire).transpose()
    }
}

impl<T: FromWire> FromWire for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl FromWire for Token {
    type Wire = u64;

    fn from_wire(wire: u64) -> Result<Self, Error> {
        Ok(Self(wire))
    }
}

impl FromWire for Kind {
    type Wire = i32;

    fn from_wire(wire: i32) -> Result<Self, Error> {
        match pb::AssignmentKind::try_from(wire) {
            Ok(pb::AssignmentKind::Owner) => Ok(Self::Owner),
            Ok(pb::AssignmentKind::Reader) => Ok(Self::Reader),
            Ok(pb::AssignmentKind::Segment) => Ok(Self::Segment),
            Ok(pb::AssignmentKind::Unspecified) | Err(_) => Err(Error::internal(format!(
                "an assignment is of the unknown kind {wire}: upgrade this client"
            ))),
        }
    }
}

impl FromWire for NodeInfo {
    type Wire = pb::Node;

    #[rustfmt::skip]
    fn from_wire(wire: pb::Node) -> Result<Self, Error> {
        let pb::Node {
            service,
            id, state, group, labels, cordoned, safe_to_stop, drained, address, roles, streaming,
            capacity, max_rows, owners, standbys, readers, segments, rows, resources, permit, restarting,
            out_of_touch,
        } = wire;
        let state = NodeState::from_wire(state)?;
        let permit = FromWire::from_wire(permit)?;
        let drained = drained.unwrap_or(state == NodeState::Draining && safe_to_stop);
        Ok(Self {
            resources: resources.into_iter().map(|(name, used)| (name, used.into())).collect(),
            service: service_or_default(service),
            out_of_touch: out_of_touch.unwrap_or(false),
            id, state, group, labels, cordoned, safe_to_stop, drained, address, roles, streaming,
            capacity, max_rows, owners, standbys, readers, segments, rows, permit, restarting,
        })
    }
}

impl FromWire for CollectionInfo {
    type Wire = pb::Collection;

    fn from_wire(wire: pb::Collection) -> Result<Self, Error> {
        Ok(Self {
            name: wire.name,
            database: wire.database,
            channels: wire.channels,
            segments: wire.segments,
            rows: wire.rows,
            loaded: wire.loaded,
            replicas: wire.replicas,
            replicas_from: Level::from_wire(wire.replicas_from)?,
            groups: wire.groups,
            groups_from: Level::from_wire(wire.groups_from)?,
            service: service_or_default(wire.service),
            standbys: wire.standbys,
            owners: wire.owners.unwrap_or(true),
            elastic: wire.elastic,
            auto_split: wire.auto_split,
            max_channels: wire.max_channels,
            current_channels: wire.current_channels.unwrap_or(wire.channels),
            reshard: FromWire::from_wire(wire.reshard)?,
            uses: FromWire::from_wire(wire.uses)?,
            on_restart: wire
                .on_restart
                .map_or(Ok(OnRestart::Move), OnRestart::from_wire)?,
        })
    }
}

/// A member of release 1 names no service.
fn service_or_default(service: Option<String>) -> String {
    service.unwrap_or_else(|| Name::default_name().to_string())
}

impl FromWire for DatabaseInfo {
    type Wire = pb::Database;

    fn from_wire(wire: pb::Database) -> Result<Self, Error> {
        let pb::LoadConfig { replicas, groups } = wire.load.unwrap_or_default();
        Ok(Self {
            name: wire.name,
            collections: wire.collections,
            replicas,
            groups: groups.map(|groups| groups.names),
        })
    }
}
