//! Converts between openraft's types and the peer protocol's messages. `_out` encodes, and `_in` decodes.

use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use tonic::Status;

use crate::model::ClusterVersion;
use crate::storage::ClusterId;
use crate::storage::types::{self, Command, Entry, LogId, MemberRecord, Payload, Types, Vote};
use crate::wire::peer as pb;

pub(super) fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the message has no {name}")))
}

pub(super) fn cluster_out(cluster: ClusterId) -> pb::Cluster {
    pb::Cluster {
        id: cluster.id,
        epoch: cluster.epoch,
        founded_s: cluster.founded_s,
    }
}

pub(super) fn cluster_in(cluster: pb::Cluster) -> ClusterId {
    ClusterId {
        id: cluster.id,
        epoch: cluster.epoch,
        founded_s: cluster.founded_s,
    }
}

pub(super) fn member_in(member: &pb::Seat) -> MemberRecord {
    MemberRecord {
        id: member.id.clone(),
        address: member.address.clone(),
        supported: ClusterVersion(member.level),
    }
}

pub(super) fn log_id_out(id: LogId) -> pb::LogId {
    pb::LogId {
        term: id.leader_id.term,
        index: id.index,
    }
}

pub(super) fn log_id_in(id: pb::LogId) -> LogId {
    types::log_id(id.term, id.index)
}

pub(super) fn vote_out(vote: Vote) -> Option<pb::Vote> {
    Some(pb::Vote {
        term: vote.leader_id.term,
        raft_id: vote.leader_id.voted_for,
        committed: vote.committed,
    })
}

pub(super) fn vote_in(vote: Option<pb::Vote>) -> Result<Vote, Status> {
    required(vote, "vote").map(decode_vote)
}

fn decode_vote(vote: pb::Vote) -> Vote {
    types::vote(vote.term, vote.raft_id, vote.committed)
}

/// The vote of a leader. openraft asserts that it is committed.
pub(super) fn leader_vote_in(vote: Option<pb::Vote>) -> Result<Vote, Status> {
    vote_in(vote.filter(|vote| vote.committed))
}

pub(super) fn command_out(command: Command) -> pb::Command {
    pb::Command {
        level: command.version.0,
        proposal: command.bytes,
    }
}

pub(super) fn command_in(command: pb::Command) -> Command {
    Command {
        version: ClusterVersion(command.level),
        bytes: command.proposal,
    }
}

fn entry_out(entry: Entry) -> pb::Entry {
    let payload = match entry.payload {
        Payload::Blank => pb::entry::Payload::Blank(pb::Done {}),
        Payload::Normal(command) => pb::entry::Payload::Command(command_out(command)),
        Payload::Membership(membership) => {
            pb::entry::Payload::Membership(types::encode_membership(&membership).into())
        }
    };
    pb::Entry {
        term: entry.log_id.leader_id.term,
        index: entry.log_id.index,
        payload: Some(payload),
    }
}

fn entry_in(entry: pb::Entry) -> Result<Entry, Status> {
    let payload = match required(entry.payload, "payload of a known kind")? {
        pb::entry::Payload::Blank(_) => Payload::Blank,
        pb::entry::Payload::Command(command) => Payload::Normal(command_in(command)),
        pb::entry::Payload::Membership(bytes) => {
            Payload::Membership(types::decode_membership(&bytes)?)
        }
    };
    let log_id = types::log_id(entry.term, entry.index);
    Ok(Entry { log_id, payload })
}

pub(super) fn append_out(
    request: AppendEntriesRequest<Types>,
    quorum_lost: bool,
) -> pb::AppendRequest {
    pb::AppendRequest {
        vote: vote_out(request.vote),
        previous: request.prev_log_id.map(log_id_out),
        entries: request.entries.into_iter().map(entry_out).collect(),
        committed: request.leader_commit.map(log_id_out),
        adrift: quorum_lost,
    }
}

pub(super) fn append_in(request: pb::AppendRequest) -> Result<AppendEntriesRequest<Types>, Status> {
    let first = request.previous.map_or(0, |id| id.index.wrapping_add(1));
    let mut entries = (0..).zip(&request.entries);
    if entries.any(|(offset, entry)| entry.index.checked_sub(first) != Some(offset)) {
        return Err(Status::invalid_argument("the entries are not consecutive"));
    }
    let entries = request.entries.into_iter().map(entry_in);
    Ok(AppendEntriesRequest {
        vote: leader_vote_in(request.vote)?,
        prev_log_id: request.previous.map(log_id_in),
        entries: entries.collect::<Result<_, _>>()?,
        leader_commit: request.committed.map(log_id_in),
    })
}

pub(super) fn appended_out(result: StreamAppendResult<Types>) -> pb::AppendReply {
    let mut reply = pb::AppendReply::default();
    match result {
        Ok(matched) => reply.matched = matched.map(log_id_out),
        Err(StreamAppendError::Conflict(id)) => reply.conflict = Some(log_id_out(id)),
        Err(StreamAppendError::HigherVote(vote)) => reply.higher_vote = vote_out(vote),
    }
    reply
}

pub(super) fn appended_in(reply: pb::AppendReply) -> StreamAppendResult<Types> {
    match (reply.higher_vote, reply.conflict) {
        (Some(vote), _) => Err(StreamAppendError::HigherVote(decode_vote(vote))),
        (None, Some(id)) => Err(StreamAppendError::Conflict(log_id_in(id))),
        (None, None) => Ok(reply.matched.map(log_id_in)),
    }
}
