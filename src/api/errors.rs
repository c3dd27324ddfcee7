//! The result type of gRPC handlers, and the errors that any of them can return.

use crate::model::{Error, ErrorKind};

pub(super) type RpcResult<T> = Result<tonic::Response<T>, tonic::Status>;

pub(super) fn task_failed(cause: tokio::task::JoinError) -> Error {
    if cause.is_cancelled() {
        return shutting_down();
    }
    let message = format!("the member failed to answer: {cause}");
    Error::new(ErrorKind::Internal, message)
}

pub(crate) fn shutting_down() -> Error {
    Error::unavailable("the member is shutting down; use another")
}
