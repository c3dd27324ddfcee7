//! Converts errors to etcd's status codes and texts. Its clients match on both.

use tonic::{Code, Status};

use crate::api::listener::{permission_denied, too_many_requests};
use crate::model::kv::Refusal;
use crate::model::{Error, ErrorCode, ErrorKind};

pub(super) const NO_LEADER: &str = "etcdserver: no leader";

/// Why a call to the store failed, before it is converted to a gRPC status.
#[derive(Debug)]
pub(super) enum StoreError {
    Refused(Refusal),
    Failed(Error),
}

impl From<Refusal> for StoreError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl StoreError {
    /// For Shardwright's own clients.
    pub(super) fn into_native(self) -> Status {
        match self {
            Self::Refused(refusal) => Error::from(refusal).into(),
            Self::Failed(error) => error.into(),
        }
    }

    /// For etcd's clients.
    pub(super) fn into_etcd(self) -> Status {
        match self {
            Self::Refused(refusal) => refused(refusal),
            Self::Failed(error) => match error.kind() {
                _ if error.code() == Some(ErrorCode::Overloaded) => too_many_requests(),
                ErrorKind::Denied => permission_denied(),
                ErrorKind::Unavailable => Status::unavailable(NO_LEADER),
                ErrorKind::Unknown => Status::unavailable("etcdserver: request timed out"),
                _ => error.into(),
            },
        }
    }
}

pub(super) fn etcd_status(error: Error) -> Status {
    StoreError::from(error).into_etcd()
}

pub(super) fn refused(refusal: Refusal) -> Status {
    use Code::{FailedPrecondition, InvalidArgument, NotFound, OutOfRange, ResourceExhausted};
    let (code, text) = match refusal {
        Refusal::EmptyKey => (InvalidArgument, "key is not provided"),
        Refusal::KeyNotFound => (InvalidArgument, "key not found"),
        Refusal::ValueProvided => (InvalidArgument, "value is provided"),
        Refusal::LeaseProvided => (InvalidArgument, "lease is provided"),
        Refusal::TooManyOps => (InvalidArgument, "too many operations in txn request"),
        Refusal::DuplicateKey => (InvalidArgument, "duplicate key given in txn request"),
        Refusal::RequestTooLarge => (InvalidArgument, "request is too large"),
        Refusal::UnknownSort => (InvalidArgument, "invalid sort option"),
        Refusal::Compacted => (OutOfRange, "mvcc: required revision has been compacted"),
        Refusal::FutureRevision => (OutOfRange, "mvcc: required revision is a future revision"),
        Refusal::NoSpace => (ResourceExhausted, "mvcc: database space exceeded"),
        Refusal::LeaseNotFound => (NotFound, "requested lease not found"),
        Refusal::LeaseExists => (FailedPrecondition, "lease already exists"),
        Refusal::LeaseTooLong => (OutOfRange, "too large lease TTL"),
        // etcd has no equivalent of these.
        Refusal::KeyTooLong
        | Refusal::ResponseTooLarge
        | Refusal::TooManyKeysRead
        | Refusal::WriteReadsTooMuch
        | Refusal::EmptyWatchRange
        | Refusal::TooManyWatches
        | Refusal::UnknownComparison => return Error::from(refusal).into(),
    };
    Status::new(code, format!("etcdserver: {text}"))
}

/// The store returned the reply to another kind of command. That happens only if a client reuses a request id.
pub(super) fn wrong_reply() -> StoreError {
    Error::invalid("the request's id was used for another request: raise its sequence").into()
}
