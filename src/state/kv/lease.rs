//! Leases as the log knows them. When one runs out is for the leader to say.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::version::Key;
use super::write::Writer;
use super::{Reply, Store};
use crate::model::kv::{Expiry, LeaseId, Refusal, limits};
use crate::state::record::differences;

/// What a lease counts towards the quota.
pub(super) const LEASE_BYTES: u64 = 128;

/// One grant of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Lease {
    #[n(0)]
    pub(crate) ttl_secs: u64,
    /// The log index of the grant.
    #[n(1)]
    pub(crate) granted_at: u64,
}

/// A lease that was granted, or with `None` ended.
pub(crate) type LeaseChange = (LeaseId, Option<Lease>);

impl Store {
    /// Every lease, in order of id.
    pub(crate) fn lease_ids(&self) -> impl Iterator<Item = LeaseId> {
        self.leases.keys().copied()
    }

    /// The keys attached to a lease, in order.
    pub(crate) fn lease_keys(&self, id: LeaseId) -> Vec<Bytes> {
        self.attached_to(id)
            .map(|key| Bytes::copy_from_slice(key))
            .collect()
    }

    /// How the leases differ from those of `old`, at the cost of the difference.
    pub(crate) fn lease_changes<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = LeaseChange> {
        differences(&old.leases, &self.leases).map(|(id, _, new)| (*id, new.copied()))
    }

    fn attached_to(&self, id: LeaseId) -> impl Iterator<Item = &Key> {
        let from = self.attached.range((id, Key::default())..);
        from.take_while(move |(lease, _)| *lease == id)
            .map(|(_, key)| key)
    }

    pub(super) fn grant(
        &mut self,
        id: LeaseId,
        lease: Lease,
        quota: u64,
    ) -> Result<Reply, Refusal> {
        if self.leases.contains_key(&id) {
            return Err(Refusal::LeaseExists);
        }
        self.check_room(LEASE_BYTES, quota)?;
        let ttl_secs = lease
            .ttl_secs
            .clamp(limits::MIN_LEASE_SECS, limits::MAX_LEASE_SECS);
        self.leases.insert(id, Lease { ttl_secs, ..lease });
        self.live_bytes += LEASE_BYTES;
        Ok(Reply::Granted {
            revision: self.clock.revision,
            id,
            ttl_secs,
        })
    }

    /// A positive id that is not in use. It is scattered, so that an id which a client remembers
    /// from before a restore, or from another cluster, names no lease here.
    pub(super) fn free_lease_id(&self, index: u64, at_ms: u64) -> LeaseId {
        let mut hash = index;
        loop {
            hash = xxh3_64_with_seed(&hash.to_le_bytes(), at_ms);
            match LeaseId::new((hash >> 1).cast_signed()) {
                Some(id) if !self.leases.contains_key(&id) => return id,
                _ => {}
            }
        }
    }

    /// Ends a lease, and deletes its keys under one revision.
    pub(super) fn revoke(&mut self, id: LeaseId) -> Result<(), Refusal> {
        self.leases.remove(&id).ok_or(Refusal::LeaseNotFound)?;
        self.live_bytes -= LEASE_BYTES;
        let keys = self.attached_to(id).cloned().collect();
        Writer::new(self).delete_keys(keys);
        Ok(())
    }

    pub(super) fn expire(&mut self, leases: &[Expiry]) -> Result<(), Refusal> {
        for expiry in leases {
            if self
                .leases
                .get(&expiry.id)
                .is_some_and(|lease| lease.granted_at == expiry.granted_at)
            {
                self.revoke(expiry.id)?;
            }
        }
        Ok(())
    }
}
