//! The types that openraft is instantiated with, and our own encodings of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;

use super::frame::{damaged, decode, newer};
use crate::model::{ClusterVersion, cbor};
use crate::state::{Outcome, Position, State};

openraft::declare_raft_types!(
    /// One leader in each term, as in standard Raft, so that a term alone can fence.
    pub(crate) Types:
        D = Command,
        R = Option<Outcome>,
        NodeId = u64,
        Node = MemberRecord,
        LeaderId = LeaderId<u64, u64>,
);

pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type Payload = alias::PayloadOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, MemberRecord>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, Image>;

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId::new(term, 0_u64).to_committed(), index)
}

pub(crate) fn vote(term: u64, raft_id: u64, committed: bool) -> Vote {
    Vote {
        leader_id: LeaderId::new(term, raft_id),
        committed,
    }
}

pub(crate) fn position(id: Option<LogId>) -> Position {
    Position {
        index: id.map_or(0, |id| id.index),
        term: id.map_or(0, |id| id.leader_id.term),
    }
}

/// A proposal, encoded once by the member that took it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Command {
    /// The cluster version that a member must support in order to apply it.
    pub version: ClusterVersion,
    pub bytes: Bytes,
}

// Only the size is shown, since the content is users' data.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command of {} bytes", self.bytes.len())
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// About how much room an entry takes, on disk or in memory.
pub(crate) fn payload_size(payload: &Payload) -> u64 {
    match payload {
        Payload::Normal(command) => command.bytes.len() as u64 + 48,
        Payload::Blank | Payload::Membership(_) => 48,
    }
}

/// What the membership records of one member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct MemberRecord {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub address: String,
    /// The highest cluster version that it supported when it last responded to the leader.
    #[n(2)]
    pub supported: ClusterVersion,
}

#[derive(Encode, Decode)]
struct MembershipRecord {
    /// One set, or two while the voters change.
    #[n(0)]
    voters: Vec<BTreeSet<u64>>,
    #[n(1)]
    members: BTreeMap<u64, MemberRecord>,
}

impl MembershipRecord {
    fn of(membership: &Membership) -> Self {
        let members = membership
            .nodes()
            .map(|(raft_id, member)| (*raft_id, member.clone()))
            .collect();
        Self {
            voters: membership.get_joint_config().clone(),
            members,
        }
    }

    fn into_membership(self) -> io::Result<Membership> {
        if self.voters.is_empty() {
            return Ok(Membership::default());
        }
        Membership::new(self.voters, self.members).map_err(damaged)
    }
}

pub(crate) fn encode_membership(membership: &Membership) -> Vec<u8> {
    cbor::encode(&MembershipRecord::of(membership))
}

pub(crate) fn decode_membership(bytes: &[u8]) -> io::Result<Membership> {
    decode::<MembershipRecord>(bytes)?.into_membership()
}

/// The applied state as of one entry. Cloning takes constant time.
#[derive(Clone, Default)]
pub(crate) struct Image {
    pub state: State,
    pub last: Option<LogId>,
    pub membership: Arc<StoredMembership>,
}

impl Image {
    pub fn meta(&self) -> SnapshotMeta {
        SnapshotMeta {
            last_log_id: self.last,
            last_membership: (*self.membership).clone(),
        }
    }

    pub fn into_snapshot(self) -> Snapshot {
        Snapshot {
            meta: self.meta(),
            snapshot: self,
        }
    }

    pub fn index(&self) -> u64 {
        position(self.last).index
    }
}

pub(super) fn check_supported(version: ClusterVersion) -> io::Result<()> {
    if version > ClusterVersion::LATEST {
        return Err(newer(format!(
            "it is of cluster version {version}, and this build supports up to {}",
            ClusterVersion::LATEST
        )));
    }
    Ok(())
}

/// An image's last log id and membership, as sled and snapshots store them. Log ids are `(term, index)`.
#[derive(Encode, Decode)]
pub(super) struct ImageMeta {
    #[n(0)]
    last: Option<(u64, u64)>,
    #[n(1)]
    membership_at: Option<(u64, u64)>,
    #[n(2)]
    membership: MembershipRecord,
}

impl ImageMeta {
    pub fn of(image: &Image) -> Self {
        let pair = |id: LogId| (id.leader_id.term, id.index);
        Self {
            last: image.last.map(pair),
            membership_at: image.membership.log_id().map(pair),
            membership: MembershipRecord::of(image.membership.membership()),
        }
    }

    pub fn last(&self) -> Option<LogId> {
        self.last.map(|(term, index)| log_id(term, index))
    }

    pub fn into_image(self, state: State) -> io::Result<Image> {
        let last = self.last();
        let membership_at = self.membership_at.map(|(term, index)| log_id(term, index));
        let membership = StoredMembership::new(membership_at, self.membership.into_membership()?);
        Ok(Image {
            state,
            last,
            membership: Arc::new(membership),
        })
    }
}
