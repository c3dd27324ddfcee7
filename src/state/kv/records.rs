//! Converts the store to records, and back: its revisions, each version, each lease, and pending deletions.

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::lease::LEASE_BYTES;
use super::pending::Deletion;
use super::version::{SeqNo, Version};
use super::{Lease, Store};
use crate::model::kv::{LeaseId, Revision};
use crate::model::{Error, cbor};
use crate::state::record::{Sink, Table, decode_key};

const META: Table = Table(0x40);
/// Keyed by sequence number, so that writes land at one end of the table.
const VERSIONS: Table = Table(0x41);
const LEASES: Table = Table(0x42);
// The rest are empty under cluster version 1.
const DELETIONS: Table = Table(0x43);
const REWRITTEN: Table = Table(0x44);
const HIDDEN_BYTES: Table = Table(0x45);
const LEASE_CLOCK: Table = Table(0x46);

#[derive(PartialEq, Encode, Decode)]
struct StoredVersion<'a> {
    #[cbor(b(0), with = "minicbor::bytes")]
    key: &'a [u8],
    #[cbor(b(1), with = "minicbor::bytes")]
    value: &'a [u8],
    #[n(2)]
    created: Revision,
    #[n(3)]
    count: i64,
    #[n(4)]
    lease: Option<LeaseId>,
}

impl<'a> StoredVersion<'a> {
    fn of(version: &'a Version) -> Self {
        Self {
            key: &version.key,
            value: &version.value,
            created: version.created,
            count: version.count,
            lease: version.lease,
        }
    }

    fn at(self, seq: SeqNo) -> Version {
        Version {
            seq,
            key: self.key.into(),
            value: Bytes::copy_from_slice(self.value),
            created: self.created,
            count: self.count,
            lease: self.lease,
        }
    }
}

impl Store {
    pub(crate) fn changes_since(&self, old: &Self, sink: Sink<'_>) {
        META.single(&old.meta, &self.meta, sink);
        self.versions_since(old, sink);
        LEASES.map::<Lease, _, _>(&old.leases, &self.leases, sink);
        let (was, pending) = (&old.pending, &self.pending);
        DELETIONS.map::<Deletion, _, _>(&was.deletions, &pending.deletions, sink);
        REWRITTEN.map::<(), _, _>(&was.rewritten, &pending.rewritten, sink);
        HIDDEN_BYTES.single(&was.hidden_bytes, &pending.hidden_bytes, sink);
        LEASE_CLOCK.single(&old.lease_clock, &self.lease_clock, sink);
    }

    /// Reports the versions that only one of the stores holds, in order of sequence number.
    fn versions_since(&self, old: &Self, sink: Sink<'_>) {
        let mut lists = [Vec::new(), Vec::new()];
        self.newest.differences(&old.newest, &mut lists);
        self.log.differences(&old.log, &mut lists);
        // A version that has been replaced meanwhile is in both lists.
        let [mut old, mut new] = lists.map(|list| {
            let mut list = Vec::from_iter(list.into_iter().map(|version| (version.seq, version)));
            list.sort_unstable_by_key(|(seq, _)| *seq);
            list.into_iter().peekable()
        });
        loop {
            let heads = old.peek().into_iter().chain(new.peek());
            let Some(seq) = heads.map(|(seq, _)| *seq).min() else {
                return;
            };
            let [was, is] = [&mut old, &mut new].map(|list| {
                let found = list.next_if(|(at, _)| *at == seq);
                found.map(|(_, version)| StoredVersion::of(version))
            });
            VERSIONS.record(&seq, was.as_ref(), is.as_ref(), sink);
        }
    }

    /// Accepts records in any order. Returns whether the record belongs to the store.
    pub(crate) fn load(&mut self, key: &[u8], value: &[u8]) -> Result<bool, Error> {
        match Table::of(key) {
            Some(META) => {
                self.meta = cbor::decode(value)?;
                while let Some(seq) = self.log.oldest().filter(|seq| *seq <= self.meta.swept) {
                    self.log.remove(seq);
                }
            }
            Some(VERSIONS) => {
                let seq = decode_key(key)?;
                if self.log.contains(seq) {
                    return Err(Error::internal("two records are for one change of a key"));
                }
                self.insert(cbor::decode::<StoredVersion>(value)?.at(seq))
            }
            Some(LEASES) => {
                let (id, lease) = (decode_key(key)?, cbor::decode(value)?);
                if self.leases.insert(id, lease).is_some() {
                    return Err(Error::internal("two records are for one lease"));
                }
                self.live_bytes += LEASE_BYTES;
            }
            Some(DELETIONS) => self.pending.insert(decode_key(key)?, cbor::decode(value)?),
            Some(REWRITTEN) => _ = self.pending.rewritten.insert(decode_key(key)?, ()),
            Some(HIDDEN_BYTES) => self.pending.hidden_bytes = cbor::decode(value)?,
            Some(LEASE_CLOCK) => self.lease_clock = cbor::decode(value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}
