//! What a credential is limited to, and the checks of that which need no state.

use minicbor::{Decode, Encode};

use super::kv::{Command, KeyRange, Op, Txn};
use super::{Error, Name};

/// The limits of a credential, which narrow what its role allows. One that has any makes no cluster-wide change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Scope {
    /// The only service whose nodes and collections it may change.
    #[n(0)]
    pub service: Option<Name>,
    /// What every key that it reads or writes must begin with. It is not empty.
    #[n(1)]
    pub prefix: Option<String>,
}

impl Scope {
    /// `subject` is what belongs to `service`, such as "node w1".
    pub(crate) fn check_service(
        &self,
        subject: impl std::fmt::Display,
        service: &Name,
    ) -> Result<(), Error> {
        match &self.service {
            Some(own) if own != service => Err(Error::denied(format!(
                "this credential is limited to the service {own}, and {subject} is in the service {service}"
            ))),
            _ => Ok(()),
        }
    }

    /// The error for a change to `subject`, which all services share.
    pub(crate) fn cluster_wide(subject: &str) -> Error {
        Error::denied(format!(
            "this credential is limited to a service or a prefix, and may not change {subject}, which the whole \
             cluster shares"
        ))
    }

    pub(crate) fn has_key(&self, key: &[u8]) -> bool {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        key.starts_with(prefix.as_bytes())
    }

    /// Refuses a range that could hold a key outside the prefix, whether or not there is one.
    pub(crate) fn check_range(&self, range: &KeyRange) -> Result<(), Error> {
        match &self.prefix {
            Some(prefix) if !range.is_within(prefix.as_bytes()) => Err(Error::denied(format!(
                "this credential is limited to keys that begin with {prefix}"
            ))),
            _ => Ok(()),
        }
    }

    /// Checks the keys of every condition and operation, in both branches and at every depth.
    pub(crate) fn check_txn(&self, txn: &Txn) -> Result<(), Error> {
        let mut conditions = txn.conditions.iter();
        conditions.try_for_each(|condition| self.check_range(&condition.range))?;
        (txn.then.iter().chain(&txn.otherwise)).try_for_each(|op| match op {
            Op::Get(get) => self.check_range(&get.range),
            Op::Put(put) => self.check_range(&KeyRange::key(&put.key)),
            Op::Delete(delete) => self.check_range(&delete.range),
            Op::Txn(nested) => self.check_txn(nested),
        })
    }

    /// Checks the keys that a command names. Its leases and fences are checked against the state.
    pub(crate) fn check_keys(&self, command: &Command) -> Result<(), Error> {
        match command {
            Command::Put(put) => self.check_range(&KeyRange::key(&put.key)),
            Command::Delete(delete) => self.check_range(&delete.range),
            Command::Txn(txn) => self.check_txn(txn),
            Command::Grant { .. } | Command::Revoke(_) => Ok(()),
            Command::Compact(_)
            | Command::Expire { .. }
            | Command::Sweep
            | Command::Step { .. }
            | Command::Checkpoint(_) => Err(Self::cluster_wide("the store's history")),
        }
    }
}
