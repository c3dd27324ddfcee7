//! Reads, writes and transactions.

use std::time::Duration;

use crate::client::attempts::Mode;
use crate::client::handle::Client;
use crate::client::rpc::store_rpc;
use crate::model::Error;
use crate::model::kv::{
    Delete, Deleted, Entry, Get, KeyRange, OpResult, Page, Put, Revision, Txn, TxnResult, Written,
};
use crate::wire::etcd::store::{self, read_request::Read, write_request::Write, write_response};

/// The cluster's key-value store. Get one from [`Client::store`] or from an embedded member.
/// Clones are cheap.
///
/// A call goes on trying until its timeout, and a write is applied at most once. If a write fails
/// as [`Unknown`](crate::ErrorKind::Unknown) it may have been applied, and with any other error it was not.
///
/// ```
/// use shardwright::client::kv::{Condition, Put, Txn};
/// use shardwright::member::{Member, MemberOptions};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let member = Member::start(MemberOptions::new("m1", dir.path())).await?;
/// let store = member.store();
/// store.put("mode", "fast").await?;
///
/// let entry = store.get("mode").await?.expect("written above");
/// let swap = Txn::new().when(Condition::unchanged(&entry)).then(Put::new("mode", "safe"));
/// assert!(store.txn(swap.clone()).await?.succeeded);
/// assert!(!store.txn(swap).await?.succeeded);
/// member.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) client: Client,
}

impl Client {
    /// The cluster's key-value store, through this client's connection and with its timeout.
    pub fn store(&self) -> Store {
        Store {
            client: self.clone(),
        }
    }
}

impl Store {
    /// A clone whose calls go on trying for `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.client.with_timeout(timeout).store()
    }

    /// One key's newest entry.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>, Error> {
        let mut page = self.range(Get::new(KeyRange::key(key))).await?;
        Ok(page.entries.pop())
    }

    /// A range of entries, all as of one revision.
    pub async fn range(&self, get: Get) -> Result<Page, Error> {
        get.check()?;
        match self.read(get.stale, Read::Range(get.into())).await? {
            OpResult::Get(page) => Ok(page),
            _ => Err(mismatch()),
        }
    }

    /// Sets a key, and returns the revision of the write.
    pub async fn put(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<Revision, Error> {
        Ok(self.put_with(Put::new(key, value)).await?.revision)
    }

    /// Sets a key, with options such as a lease.
    pub async fn put_with(&self, put: Put) -> Result<Written, Error> {
        put.check()?;
        match self.write(Write::Put(put.into())).await? {
            write_response::Result::Put(response) => Ok(response.into()),
            _ => Err(mismatch()),
        }
    }

    /// Deletes a key or a range of keys, and returns how many there were.
    pub async fn delete(&self, range: impl Into<KeyRange>) -> Result<u64, Error> {
        Ok(self.delete_with(Delete::new(range)).await?.count)
    }

    /// Deletes, with options.
    pub async fn delete_with(&self, delete: Delete) -> Result<Deleted, Error> {
        delete.check()?;
        match self.write(Write::Delete(delete.into())).await? {
            write_response::Result::Delete(response) => Ok(response.into()),
            _ => Err(mismatch()),
        }
    }

    /// Runs a transaction. Conditions that fail are no error: see [`TxnResult::succeeded`].
    pub async fn txn(&self, txn: Txn) -> Result<TxnResult, Error> {
        txn.check()?;
        if txn.is_read_only() {
            let stale = txn.accepts_stale();
            return match self.read(stale, Read::Txn(txn.into())).await? {
                OpResult::Txn(result) => Ok(result),
                _ => Err(mismatch()),
            };
        }
        match self.write(Write::Txn(txn.into())).await? {
            write_response::Result::Txn(response) => Ok(response.into()),
            _ => Err(mismatch()),
        }
    }

    /// Discards the revisions below `revision`. It fails as [`Compacted`](crate::ErrorKind::Compacted) if they are gone
    /// already.
    pub async fn compact(&self, revision: Revision) -> Result<(), Error> {
        let request = store::CompactRequest { id: None, revision };
        let attempts = self.client.write_attempts()?;
        let rpc = store_rpc!(Compact, compact);
        let set_id = |request: &mut store::CompactRequest, id| request.id = Some(id);
        self.client.write(rpc, request, attempts, set_id).await?;
        Ok(())
    }

    async fn read(&self, stale: bool, read: Read) -> Result<OpResult, Error> {
        let mode = if stale { Mode::AnyMember } else { Mode::Read };
        let (rpc, attempts) = (store_rpc!(Read, read), &mut self.client.attempts(mode));
        let request = store::ReadRequest { read: Some(read) };
        let response = self.client.call(rpc, request, attempts).await?;
        let result = response.result.and_then(|op| op.response);
        result.map(Into::into).ok_or_else(mismatch)
    }

    pub(super) async fn write(&self, write: Write) -> Result<write_response::Result, Error> {
        let request = store::WriteRequest {
            id: None,
            write: Some(write),
        };
        let attempts = self.client.write_attempts()?;
        let rpc = store_rpc!(Write, write);
        let set_id = |request: &mut store::WriteRequest, id| request.id = Some(id);
        let response = self.client.write(rpc, request, attempts, set_id).await?;
        response.result.ok_or_else(mismatch)
    }
}

pub(super) fn mismatch() -> Error {
    Error::unknown("the member's response does not match the request")
}
