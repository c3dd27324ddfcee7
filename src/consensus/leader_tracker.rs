//! This member's knowledge of who leads, and of when a leader last contacted it. `monitor` keeps it current.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::errors;
use super::options::Timing;
use super::views::Leadership;
use crate::model::Error;

/// A follower that has more than this many committed entries to apply is not ready.
const READY_LAG: u64 = 50_000;

/// The leader to send a call to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Target {
    pub term: u64,
    pub raft_id: u64,
    pub is_self: bool,
}

impl Target {
    fn of(view: &Leadership) -> Option<Self> {
        view.leader.as_ref().map(|leader| Self {
            term: view.term,
            raft_id: leader.raft_id,
            is_self: leader.is_self,
        })
    }
}

/// The last message from a leader that had a quorum.
#[derive(Clone, Copy)]
struct Contact {
    at: Instant,
    term: u64,
    committed: u64,
    /// The commit index at the first contact after this member's start, or after it lost contact.
    catch_up_to: u64,
}

pub(super) struct LeaderTracker {
    timing: Timing,
    view: watch::Sender<Leadership>,
    contact: Mutex<Option<Contact>>,
    new_contact: Notify,
    leader_changes: AtomicU64,
}

impl LeaderTracker {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            view: watch::Sender::default(),
            contact: Mutex::new(None),
            new_contact: Notify::new(),
            leader_changes: AtomicU64::new(0),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Leadership> {
        self.view.subscribe()
    }

    /// The term in which this member leads, or the error for a call that needs it to lead.
    pub fn own_term(&self) -> Result<u64, Error> {
        self.view.borrow().leading().ok_or_else(errors::not_leading)
    }

    pub fn target(&self) -> Option<Target> {
        Target::of(&self.view.borrow())
    }

    pub fn leader_changes(&self) -> u64 {
        self.leader_changes.load(Relaxed)
    }

    /// Resolves once `target` is no longer known to lead.
    pub async fn changed_from(&self, target: Target) {
        let changed = |view: &Leadership| Target::of(view) != Some(target);
        let _ = self.subscribe().wait_for(changed).await;
    }

    pub fn publish(&self, view: Leadership) {
        self.view.send_if_modified(|known| {
            if *known == view {
                return false;
            }
            match &view.leader {
                Some(leader) if known.leader.is_none() || known.term != view.term => {
                    self.leader_changes.fetch_add(1, Relaxed);
                    tracing::info!(
                        leader = leader.id,
                        term = view.term,
                        "the cluster has a leader"
                    );
                }
                None if known.has_quorum && !view.has_quorum => {
                    tracing::warn!("this member cannot reach a quorum")
                }
                _ => {}
            }
            *known = view;
            true
        });
    }

    /// Publishes that there is no leader and no quorum, at shutdown.
    pub fn clear(&self) {
        self.view
            .send_modify(|view| (view.leader, view.has_quorum) = (None, false));
    }

    pub fn record_contact(&self, term: u64, committed: u64) {
        let mut contact = self.contact.lock();
        let before = contact.filter(|contact| self.is_recent(contact));
        *contact = Some(Contact {
            at: Instant::now(),
            term,
            committed,
            catch_up_to: before.map_or(committed, |contact| contact.catch_up_to),
        });
        if before.is_none_or(|contact| contact.term != term) {
            self.new_contact.notify_one();
        }
    }

    /// Resolves when a new leader makes contact, or a known one does after contact was lost.
    pub async fn new_contact(&self) {
        self.new_contact.notified().await;
    }

    /// The term of the leader that made contact within the quorum timeout, if one did.
    pub fn recent_contact_term(&self) -> Option<u64> {
        let contact = (*self.contact.lock())?;
        self.is_recent(&contact).then_some(contact.term)
    }

    /// Whether a follower that has applied the log up to `applied` is close enough to its leader to be ready.
    pub fn is_caught_up(&self, applied: u64) -> bool {
        self.contact.lock().is_some_and(|contact| {
            applied >= contact.catch_up_to && applied >= contact.committed.saturating_sub(READY_LAG)
        })
    }

    fn is_recent(&self, contact: &Contact) -> bool {
        contact.at.elapsed() < self.timing.quorum_timeout()
    }
}
