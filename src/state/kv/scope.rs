//! Which leases a credential that is limited to a prefix may use: only those granted under that same prefix. Whoever
//! can revoke or renew a lease decides when its keys are deleted.

use xxhash_rust::xxh3::xxh3_64;

use super::{Command, Lease, Store};
use crate::model::kv::{LeaseId, Op, Txn};
use crate::model::{Error, Scope};

impl Lease {
    /// The value of [`Self::prefix_hash`] for a lease that `scope` grants.
    pub(super) fn prefix_hash(scope: &Scope) -> Option<u64> {
        scope.prefix.as_ref().map(|text| xxh3_64(text.as_bytes()))
    }

    fn is_usable_by(&self, scope: &Scope) -> bool {
        scope.prefix.is_none() || self.prefix_hash == Self::prefix_hash(scope)
    }
}

impl Store {
    /// The leases that `scope` may use, in order of id.
    pub(crate) fn lease_ids_in(&self, scope: &Scope) -> impl Iterator<Item = LeaseId> {
        let usable = self
            .leases
            .iter()
            .filter(|(_, lease)| lease.is_usable_by(scope));
        usable.map(|(&id, _)| id)
    }

    /// Refuses a lease that `scope` may not use. Otherwise returns whether it exists.
    pub(crate) fn authorize_lease(&self, scope: &Scope, id: LeaseId) -> Result<bool, Error> {
        match (self.leases.get(&id), &scope.prefix) {
            (Some(lease), Some(prefix)) if !lease.is_usable_by(scope) => {
                Err(Error::denied(format!(
                    "this credential is limited to the prefix {prefix}, and lease {id} was not granted under it"
                )))
            }
            (lease, _) => Ok(lease.is_some()),
        }
    }

    pub(crate) fn authorize_leases(&self, scope: &Scope, command: &Command) -> Result<(), Error> {
        match command {
            Command::Put(put) => self.authorize_attaching(scope, put.lease),
            Command::Txn(txn) => self.authorize_txn_leases(scope, txn),
            Command::Revoke(id) => self.authorize_revoking(scope, *id),
            _ => Ok(()),
        }
    }

    fn authorize_attaching(&self, scope: &Scope, lease: Option<LeaseId>) -> Result<(), Error> {
        lease.map_or(Ok(()), |id| self.authorize_lease(scope, id).map(drop))
    }

    fn authorize_txn_leases(&self, scope: &Scope, txn: &Txn) -> Result<(), Error> {
        (txn.then.iter().chain(&txn.otherwise)).try_for_each(|op| match op {
            Op::Put(put) => self.authorize_attaching(scope, put.lease),
            Op::Txn(nested) => self.authorize_txn_leases(scope, nested),
            Op::Get(_) | Op::Delete(_) => Ok(()),
        })
    }

    /// A credential with no prefix may have attached other keys, which the revocation would delete.
    fn authorize_revoking(&self, scope: &Scope, id: LeaseId) -> Result<(), Error> {
        let exists = self.authorize_lease(scope, id)?;
        match self.attached.get(&id).and_then(|keys| keys.ends()) {
            Some((first, last)) if exists && !(scope.has_key(first) && scope.has_key(last)) => {
                Err(Error::denied(format!(
                    "lease {id} has keys outside the prefix that this credential is limited to"
                )))
            }
            _ => Ok(()),
        }
    }
}
