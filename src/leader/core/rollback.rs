//! Notices that the members were started on old copies of their data: a node has seen history that
//! this leader lacks. Any token that it granted might then be one that was issued before, so it
//! sends no more commands. The other nodes keep their leases, and the cluster can be backed up.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Core, Effect, StreamId};
use crate::model::protocol::{Hello, LeaderMessage, Report, Watermark};
use crate::model::{Error, ErrorKind, Incarnation, Name};

/// What is known of a rollback. It lasts for the term.
pub(super) struct Rollback {
    error: Error,
    /// The nodes whose holdings showed it. Their hellos show nothing, and must earn no lease.
    witnesses: BTreeSet<(Name, Incarnation)>,
}

impl Core {
    /// Sets the random number that tells this leader from another of the same term.
    pub(crate) fn with_nonce(mut self, nonce: u64) -> Self {
        self.nonce = nonce;
        self
    }

    /// Says what to do, once a node has shown that the cluster's data was rolled back.
    pub(crate) fn rollback(&self) -> Option<&Error> {
        self.rollback.as_ref().map(|rollback| &rollback.error)
    }

    pub(super) fn watermark(&self) -> Watermark {
        Watermark {
            term: self.term,
            nonce: self.nonce,
            token: self.placement.meta.last_token,
        }
    }

    /// It shows a rollback only after a quorum check: any node may be ahead of a deposed leader.
    pub(super) fn is_ahead(&self, hello: &Hello) -> bool {
        let leaders = self.watermark();
        let stated = hello.watermark.filter(|_| hello.epoch == self.epoch);
        stated.is_some_and(|nodes| nodes.is_ahead_of(leaders))
            || self.rollback.as_ref().is_some_and(|rollback| {
                let node = (hello.spec.name.clone(), hello.incarnation);
                rollback.witnesses.contains(&node)
            })
    }

    /// A welcome without a lease shows the node the watermark, so that it stops owning at once.
    pub(super) fn refuse_ahead(&mut self, stream: StreamId, hello: &Hello, now: Duration) {
        if hello.watermark.is_some() {
            let welcome = LeaderMessage::Welcome(self.welcome_for(hello, 0));
            self.effects.push(Effect::Send(stream, welcome));
        }
        let error = self.note_rollback(&hello.spec.name).error.clone();
        self.close(stream, Some(error), now);
    }

    /// For a node that states no watermark: an assignment that this cluster has yet to make is as
    /// sure a sign.
    pub(super) fn check_holdings(
        &mut self,
        stream: StreamId,
        reports: &[Report],
    ) -> Result<(), Error> {
        let node = self.session_nodes.get(&stream);
        let session = node.and_then(|node| self.sessions.get(node));
        let Some(session) = session.filter(|session| session.checks_holdings) else {
            return Ok(());
        };
        let (node, incarnation) = session.holder;
        let last_id = self.placement.meta.last_id;
        let ahead = reports.iter().any(|report| report.id.0 > last_id);
        let Some(node) = self.placement.node(node).filter(|_| ahead) else {
            return Ok(());
        };
        let name = node.name().clone();
        let rollback = self.note_rollback(&name);
        rollback.witnesses.insert((name, incarnation));
        Err(rollback.error.clone())
    }

    fn note_rollback(&mut self, witness: &Name) -> &mut Rollback {
        self.rollback.get_or_insert_with(|| Rollback {
            error: Error::new(
                ErrorKind::WrongCluster,
                format!(
                    "the cluster runs on an old copy of its data: node {witness} has seen later history, so nodes \
                     get no more work; take a `backup`, and go on from it with `shardwright restore`"
                ),
            ),
            witnesses: BTreeSet::new(),
        })
    }
}
