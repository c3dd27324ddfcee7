//! Errors as gRPC statuses, and back.

use std::error::Error as _;

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use super::dial::never_sent;
use crate::model::{Error, ErrorKind};

/// Tells a member's own verdict from a status that a proxy or the transport made up.
const KIND: &str = "shardwright-error";
/// A message travels in a header, and may quote any amount of bad input.
const MESSAGE_BYTES: usize = 2_000;

const KINDS: [(ErrorKind, &str, Code); 13] = [
    (ErrorKind::Invalid, "invalid", Code::InvalidArgument),
    (ErrorKind::NotFound, "not-found", Code::NotFound),
    (
        ErrorKind::AlreadyExists,
        "already-exists",
        Code::AlreadyExists,
    ),
    (ErrorKind::Conflict, "conflict", Code::FailedPrecondition),
    (ErrorKind::StaleToken, "stale-token", Code::Aborted),
    (ErrorKind::Limit, "limit", Code::ResourceExhausted),
    (ErrorKind::Unavailable, "unavailable", Code::Unavailable),
    (ErrorKind::Unknown, "unknown", Code::Unknown),
    (
        ErrorKind::WrongCluster,
        "wrong-cluster",
        Code::FailedPrecondition,
    ),
    (
        ErrorKind::Unauthenticated,
        "unauthenticated",
        Code::Unauthenticated,
    ),
    (ErrorKind::Denied, "denied", Code::PermissionDenied),
    (ErrorKind::Internal, "internal", Code::Internal),
    (ErrorKind::Compacted, "compacted", Code::OutOfRange),
];

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let row = KINDS.iter().find(|(kind, ..)| *kind == error.kind());
        let (name, code) = row.map_or(("unknown", Code::Unknown), |&(_, name, code)| (name, code));
        let message = error.message();
        let mut status = Self::new(code, &message[..message.floor_char_boundary(MESSAGE_BYTES)]);
        status
            .metadata_mut()
            .insert(KIND, MetadataValue::from_static(name));
        status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let stated = status.metadata().get(KIND);
        if let Some(&(kind, ..)) = KINDS
            .iter()
            .find(|(_, name, _)| stated.is_some_and(|stated| stated == name))
        {
            return Self::new(kind, status.message());
        }
        let kind = match status.code() {
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::PermissionDenied => ErrorKind::Denied,
            // What gRPC itself says of a message that is too large.
            Code::OutOfRange => ErrorKind::Limit,
            Code::InvalidArgument => ErrorKind::Invalid,
            Code::Unimplemented => {
                return Self::invalid(
                    "the server does not know this call: check that it is a member, and not older than this client",
                );
            }
            _ if never_sent(&status) => ErrorKind::Unavailable,
            _ => ErrorKind::Unknown,
        };
        let root = std::iter::successors(status.source(), |&error| error.source()).last();
        Self::new(
            kind,
            root.map_or_else(|| status.message().to_owned(), ToString::to_string),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_the_wire() {
        for (kind, ..) in KINDS {
            let error = Error::new(kind, "é: why");
            assert_eq!(Error::from(Status::from(error.clone())), error);
        }
    }

    #[test]
    fn unavailable_from_anyone_but_a_member_leaves_the_outcome_open() {
        assert_eq!(
            Error::from(Status::unavailable("connection reset")).kind(),
            ErrorKind::Unknown
        );
    }
}
