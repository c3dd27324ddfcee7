//! Roles, and what a call needs of them.

use std::fmt;

use tonic::Status;

/// Each role may do all that the roles before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    ReadOnly,
    Worker,
    Admin,
    /// A member. It writes the log, so there is nothing that it could be kept from.
    Peer,
}

impl Role {
    pub(crate) const ALL: [Self; 4] = [Self::ReadOnly, Self::Worker, Self::Admin, Self::Peer];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Worker => "worker",
            Self::Admin => "admin",
            Self::Peer => "peer",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Who may make a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    AtLeast(Role),
}

/// Among a request's extensions when its caller may only read.
#[derive(Clone, Copy)]
pub(crate) struct ReadOnly;

/// For a transaction that holds a write, which its path alone does not tell.
pub(crate) fn may_write(extensions: &http::Extensions) -> Result<(), Status> {
    match extensions.get::<ReadOnly>() {
        Some(_) => Err(Status::permission_denied("etcdserver: permission denied")),
        None => Ok(()),
    }
}
