//! An owner's view of its lease, and its commits.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::core::{Input, InstanceKey};
use super::usage::Reporter;
use crate::client::{Client, Commit};
use crate::model::protocol::Load;
use crate::model::{Error, ErrorKind, Token, hash_of, limits};

/// In effect no timeout: if the cluster takes no writes, the lease ends long before this.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// The right to act for one channel, under one token. Clones share it.
///
/// A process can be paused between asking [`is_live`](Self::is_live) and acting. Where that would do harm, go through
/// [`commit`](Self::commit), or have the storage refuse tokens lower than the highest that it has seen.
#[derive(Clone)]
pub struct Ownership(Arc<Inner>);

struct Inner {
    load: Arc<Load>,
    token: Token,
    client: Client,
    /// The end of the node's lease.
    lease: watch::Receiver<Instant>,
    /// Set once the ownership is revoked or over, and before any later renewal shows in `lease`.
    limit: watch::Sender<Option<Instant>>,
    key: InstanceKey,
    core: mpsc::UnboundedSender<Input>,
    failed: AtomicBool,
    reporter: Reporter,
}

impl Ownership {
    pub(super) fn new(
        load: Arc<Load>,
        token: Token,
        client: Client,
        lease: watch::Receiver<Instant>,
        key: InstanceKey,
        core: mpsc::UnboundedSender<Input>,
        reporter: Reporter,
    ) -> Self {
        Self(Arc::new(Inner {
            load,
            token,
            client,
            lease,
            limit: watch::Sender::new(None),
            key,
            core,
            failed: AtomicBool::new(false),
            reporter,
        }))
    }

    pub(super) fn end_by(&self, at: Instant) {
        let lower = |limit: &mut Option<Instant>| *limit = Some(limit.unwrap_or(at).min(at));
        self.0.limit.send_modify(lower);
    }

    /// Higher than the token of every earlier owner.
    pub fn token(&self) -> Token {
        self.0.token
    }

    /// Until when no other node can own the channel, unless `release` returns first. `None` is final.
    pub fn live_until(&self) -> Option<Instant> {
        // The clock is read under the lock that a renewal is checked under, so none can undo a `None`.
        let lease = self.0.lease.borrow();
        let until = self.0.limit.borrow().unwrap_or(*lease).min(*lease);
        (Instant::now() < until).then_some(until)
    }

    /// Whether this node owns the channel now. It reads the clock, so it is right straight after a pause too.
    pub fn is_live(&self) -> bool {
        self.live_until().is_some()
    }

    /// Whether this node may act for `key` now: the ownership [is live](Self::is_live), and the key is in the channel's
    /// [range](super::Assignment::range). If not, refuse the request without acting on it, and the
    /// [router](crate::client::Router::send) sends it again. Without a range, every key counts as the channel's.
    pub fn owns(&self, key: impl AsRef<[u8]>) -> bool {
        self.0.load.range.is_none_or(|range| range.contains(key)) && self.is_live()
    }

    /// Counts one request for `key`. Call it for every request, or for a fixed share of them: it never waits, and keeps
    /// only a small sample. An automatic split then cuts where the requests divide evenly, and a single hot key is named
    /// and left whole. The most frequent key is sent to the cluster, and of the others only hashes.
    pub fn report_key(&self, key: impl AsRef<[u8]>) {
        let (key, hash) = (key.as_ref(), hash_of(key.as_ref()));
        if self
            .0
            .load
            .range
            .is_none_or(|range| range.contains_hash(hash))
        {
            self.0.reporter.report_key(key, hash);
        }
    }

    /// Resolves when the ownership is over, for whatever reason.
    pub async fn ended(&self) {
        let mut until = self.live_until();
        while let Some(known) = until {
            until = self.moved_from(known).await;
        }
    }

    /// Waits until [`Self::live_until`] is something other than `known`.
    pub(crate) async fn moved_from(&self, known: Instant) -> Option<Instant> {
        let (mut lease, mut limit) = (self.0.lease.clone(), self.0.limit.subscribe());
        loop {
            lease.mark_unchanged();
            let until = self.live_until();
            if until != Some(known) {
                return until;
            }
            tokio::select! {
                Ok(()) = lease.changed() => {}
                Ok(()) = limit.changed() => {}
                () = tokio::time::sleep_until(known.into()) => {}
            }
        }
    }

    /// Gives the channel up after a successful `load`, when its work has failed. `release` is called, and the
    /// cluster then treats it as a failed load: `explain` shows the reason, and other nodes are tried. It does nothing
    /// if the channel is already being released.
    pub fn fail(&self, reason: impl fmt::Display) {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(limits::LOAD_ERROR_BYTES));
        if !self.0.failed.swap(true, Ordering::Relaxed) {
            let _ = self.0.core.send(Input::Failed(self.0.key, reason));
        }
    }

    /// Has the `Acquired` event sent now, for an owner that starts to act before its `load` returns.
    #[cfg(feature = "cli")]
    pub(crate) fn announce(&self) {
        let _ = self.0.core.send(Input::Acting(self.0.key));
    }

    /// Ends an ownership that is being released. Nothing may still rely on a time that [`Self::live_until`] gave.
    #[cfg(feature = "cli")]
    pub(crate) fn end_release(&self) {
        let _ = self.0.core.send(Input::Overdue(self.0.key));
    }

    /// Reports what the owner uses now, as [`Assignment::report`](super::Assignment::report) does. It fails with
    /// [`ErrorKind::StaleToken`] if the ownership is over.
    pub fn report(&self, uses: &[(&str, f64)]) -> Result<(), Error> {
        let reporter = &self.0.reporter;
        self.check_live().map_err(|error| reporter.refuse(error))?;
        reporter.report(uses)
    }

    fn check_live(&self) -> Result<(), Error> {
        if self.is_live() {
            return Ok(());
        }
        let Inner { load, token, .. } = &*self.0;
        let message = format!(
            "token {token} no longer owns channel {} of {}: stop acting for it",
            load.channel, load.collection
        );
        Err(Error::new(ErrorKind::StaleToken, message))
    }

    /// Reads the channel's latest committed checkpoint from the cluster.
    pub async fn checkpoint(&self) -> Result<Bytes, Error> {
        let Inner { load, client, .. } = &*self.0;
        let collection = load.collection.to_string();
        Ok(client.checkpoint(&collection, load.channel).await?.data)
    }

    /// Commits a new version of the channel, all or nothing: a checkpoint of at most 16 KiB, the segments that it gains
    /// (ids and rows), and those that it loses. Returns the version's number.
    ///
    /// It goes on trying for as long as the ownership is live, through elections and lost connections. It fails with
    /// [`ErrorKind::StaleToken`] if the ownership is over. It fails with [`ErrorKind::Unknown`] if that ends during the
    /// call, or if a response was lost and the cluster has since forgotten it.
    ///
    /// After `Unknown`, or if the future is dropped, the commit may have counted, and one that is still on its way may
    /// count until the cluster has ended the ownership. So keep the files of both versions: only the next owner's
    /// checkpoint is sure to show which one holds.
    pub async fn commit(
        &self,
        checkpoint: impl Into<Bytes>,
        add: &[(&str, u64)],
        drop: &[&str],
    ) -> Result<u64, Error> {
        self.send_commit(None, checkpoint.into(), add, drop).await
    }

    /// Like [`Self::commit`], but fails with [`ErrorKind::Conflict`] unless the channel is at `expected_version`. So a
    /// commit that was given up and arrives late cannot overwrite a newer one. The first version to expect is
    /// [`Assignment::version`](super::Assignment::version); an operator's edit of the channel's segments raises it too.
    /// It needs cluster version 2, and is refused without it.
    pub async fn commit_if(
        &self,
        expected_version: u64,
        checkpoint: impl Into<Bytes>,
        add: &[(&str, u64)],
        drop: &[&str],
    ) -> Result<u64, Error> {
        self.send_commit(Some(expected_version), checkpoint.into(), add, drop)
            .await
    }

    async fn send_commit(
        &self,
        expected_version: Option<u64>,
        checkpoint: Bytes,
        add: &[(&str, u64)],
        drop: &[&str],
    ) -> Result<u64, Error> {
        let (load, token) = (&self.0.load, self.0.token);
        self.check_live()?;
        let mut commit = Commit::new(load.collection.to_string(), load.channel, token, checkpoint);
        if let Some(version) = expected_version {
            commit = commit.expect_version(version);
        }
        for &(id, rows) in add {
            commit = commit.add_segment(id, rows);
        }
        for &id in drop {
            commit = commit.drop_segment(id);
        }
        let client = self.0.client.with_timeout(COMMIT_TIMEOUT);
        tokio::select! {
            biased;
            result = client.commit(commit) => result,
            () = self.ended() => Err(Error::unknown(format!("token {token} ended during a commit: the next owner's checkpoint shows whether it counted"))),
        }
    }
}

impl fmt::Debug for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ownership")
            .field("token", &self.0.token)
            .field("live_until", &self.live_until())
            .finish()
    }
}
