//! The errors of consensus, and conversions between `model::Error` and those of storage, openraft and tonic.

use std::error::Error as _;

use openraft::errors::ClientWriteError;
use tonic::{Code, Status};

use crate::model::{Error, ErrorKind};
use crate::storage::types::Types;
use crate::storage::{ClusterId, StorageError};

pub(super) fn from_storage(error: StorageError) -> Error {
    let kind = match error {
        StorageError::Locked(_)
        | StorageError::OtherMember { .. }
        | StorageError::Unclaimed(_)
        | StorageError::NotEmpty(_)
        | StorageError::ClockBehind { .. } => ErrorKind::Conflict,
        StorageError::BadBackup { .. } | StorageError::Empty(_) => ErrorKind::Invalid,
        StorageError::Damaged { .. }
        | StorageError::Shortened { .. }
        | StorageError::Newer { .. }
        | StorageError::Io { .. } => ErrorKind::Internal,
    };
    Error::new(kind, error.to_string())
}

pub(super) fn stopped() -> Error {
    Error::unavailable("this member is stopping; use another")
}

pub(super) fn not_leading() -> Error {
    Error::unavailable("the leader has changed or has lost touch with its quorum; try again")
}

pub(super) fn outcome_unknown(cause: &str) -> Error {
    Error::unknown(format!(
        "{cause}, so the change may or may not take effect; check before making it again"
    ))
}

pub(super) fn from_write(error: ClientWriteError<Types>) -> Error {
    match error {
        ClientWriteError::ForwardToLeader(_) => not_leading(),
        // The entry was appended here, so another member may have it and may still commit it.
        ClientWriteError::LogEntryDiscarded(_) => outcome_unknown("the leader changed"),
        other => Error::unavailable(format!(
            "the members cannot be changed now ({other}); try again"
        )),
    }
}

/// Encodes `error` in a status, from which the calling member decodes it with [`refusal`].
pub(super) fn to_status(error: Error) -> Status {
    let error = error.truncated();
    let code = match error.kind() {
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Invalid => Code::InvalidArgument,
        _ => Code::FailedPrecondition,
    };
    let details = minicbor::to_vec(&error).unwrap_or_default();
    Status::with_details(code, error.message(), details.into())
}

/// The error that a peer returned. `None` if the call failed in transit.
pub(super) fn refusal(status: &Status) -> Option<Error> {
    match status.code() {
        Code::Unauthenticated => Some(Error::new(ErrorKind::Unauthenticated, status.message())),
        Code::PermissionDenied => Some(Error::new(ErrorKind::Denied, status.message())),
        _ => minicbor::decode(status.details()).ok(),
    }
}

/// The innermost cause of a failed call, which is the most specific.
pub(super) fn cause(status: &Status) -> String {
    let innermost = std::iter::successors(status.source(), |error| (*error).source()).last();
    innermost.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

pub(super) fn leader_unreachable(status: &Status) -> Error {
    Error::unavailable(format!(
        "the leader cannot be reached ({}); check that a majority of the members runs",
        cause(status)
    ))
}

/// Refuses a caller from another cluster, or from another epoch of this one.
pub(super) fn check_cluster(ours: ClusterId, theirs: ClusterId) -> Result<(), Error> {
    let message = if ours.id != theirs.id {
        format!(
            "this member belongs to cluster {ours}, and the caller to cluster {theirs}; check the members' addresses"
        )
    } else if ours.epoch != theirs.epoch {
        format!(
            "this member is in epoch {} of the cluster, and the caller in epoch {}; the earlier was replaced by a restore",
            ours.epoch, theirs.epoch
        )
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::WrongCluster, message))
}

pub(super) fn no_such_member(id: &str) -> Error {
    Error::not_found(format!(
        "there is no member {id:?}; `shardwright member list` shows them"
    ))
}
