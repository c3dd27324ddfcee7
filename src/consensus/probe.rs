//! Every member asks every other how it is. That finds dead connections, new addresses, diverged states, and
//! members that must no longer take part.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::core::Core;
use super::peers::{Lane, Peer};
use super::service::check_cluster;
use super::{convert, copies, errors};
use crate::model::Error;
use crate::storage::types::MemberRecord;
use crate::wire::peer as pb;

/// So many slow answers in a row are distance, and not load.
const SLOW_ANSWERS: u64 = 5;

pub(super) async fn run(core: Arc<Core>) {
    core.check_self().await;
    loop {
        let membership = core.membership();
        core.peers
            .retain(|raft_id| membership.get_node(&raft_id).is_some());
        for (raft_id, seat) in membership
            .nodes()
            .filter(|(raft_id, _)| **raft_id != core.peers.me.raft_id)
        {
            let peer = core.peers.get(*raft_id, seat);
            if !peer.probing.swap(true, Relaxed) {
                core.spawn(
                    "probe",
                    watch_over(core.clone(), peer, seat.address.clone()),
                );
            }
        }
        sleep(core.options.timing.election_timeout).await;
    }
}

async fn watch_over(core: Arc<Core>, peer: Arc<Peer>, recorded: String) {
    let (address, began) = (peer.address(), Instant::now());
    let answer = timeout(core.options.timing.patience(), core.probe(&peer)).await;
    match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer"))) {
        Ok(()) if peer.silent.swap(false, Relaxed) => {
            tracing::info!(member = peer.id, address, "a member answers again")
        }
        Ok(()) => {}
        // The answer has shut this member out.
        Err(_) if core.failure().is_some() => {}
        Err(status) => {
            if !peer.silent.swap(true, Relaxed) {
                tracing::warn!(
                    member = peer.id,
                    address,
                    cause = errors::cause(&status),
                    "a member does not answer"
                );
            }
            // It may have announced a new address meanwhile.
            if peer.address() == address {
                core.peers.try_elsewhere(&peer, &recorded);
            }
        }
    }
    let took = began.elapsed();
    if peer.silent.load(Relaxed) || took < core.options.timing.round_trip() {
        peer.slow_answers.store(0, Relaxed);
    } else if peer.slow_answers.fetch_add(1, Relaxed) == SLOW_ANSWERS {
        tracing::warn!(
            member = peer.id,
            ?took,
            "a member is too far away to count towards a quorum; raise --election-timeout above three round trips"
        );
    }
    peer.probing.store(false, Relaxed);
}

impl Core {
    /// This member's answer to a probe.
    pub fn report(&self) -> pb::ProbeReply {
        let committed = self.raft_metrics(|metrics| metrics.committed_membership_config.clone());
        let waiting = self.waiting.lock();
        pb::ProbeReply {
            seat: Some(self.peers.me.clone()),
            cluster: self.peers.cluster().map(convert::cluster_out),
            founders: waiting.founders.clone(),
            seed: waiting.seed.map(convert::cluster_out),
            applied: self.stores.applied.index(),
            seated: committed.nodes().map(|(raft_id, _)| *raft_id).collect(),
            seated_at: committed.log_id().index().unwrap_or(0),
            digests: self.stores.stats.digests.lock().iter().copied().collect(),
            disk_stalled: self.disk_stalled.load(Relaxed),
            process: self.peers.process,
        }
    }

    /// A member's answer, if it gives one within two election timeouts.
    pub async fn ask(&self, raft_id: u64, seat: &MemberRecord) -> Option<pb::ProbeReply> {
        if raft_id == self.peers.me.raft_id {
            return Some(self.report());
        }
        let peer = self.peers.get(raft_id, seat);
        timeout(self.options.timing.touch(), self.probe(&peer))
            .await
            .ok()?
            .ok()?;
        peer.report.lock().as_ref().map(|(_, reply)| reply.clone())
    }

    async fn probe(&self, peer: &Peer) -> Result<(), Status> {
        // Nobody else knows what a leader has stored.
        let mut floors = self.peers.floors();
        floors.insert(self.peers.me.raft_id, self.stores.stats.floor.load(Relaxed));
        let request = self.peers.request(peer, pb::ProbeRequest { floors });
        let answer = self.peers.client(peer, Lane::Control)?.probe(request).await;
        if let Some(error) = answer.as_ref().err().and_then(copies::refusal) {
            self.stop_for_good(error.message()).await;
        }
        let reply = answer?.into_inner();
        self.judge(peer, &reply).await.map_err(errors::to_status)?;
        self.compare_digests(peer, &reply);
        *peer.report.lock() = Some((Instant::now(), reply));
        Ok(())
    }

    /// Whether the answer came from `peer`, and whether it shows that this member is out.
    async fn judge(&self, peer: &Peer, reply: &pb::ProbeReply) -> Result<(), Error> {
        let Some((ours, theirs)) = self
            .peers
            .cluster()
            .zip(reply.cluster.map(convert::cluster_in))
        else {
            return Err(Error::unavailable(
                "the member at its address has an empty data directory",
            ));
        };
        if theirs.id == ours.id && theirs.epoch > ours.epoch {
            return Err(self
                .shut_out("has data from before the cluster was restored or recovered")
                .await);
        }
        check_cluster(theirs, ours)?;
        let seated_at = self.seated_at.load(Relaxed);
        if seated_at > 0
            && reply.seated_at >= seated_at
            && !reply.seated.contains(&self.peers.me.raft_id)
        {
            return Err(self.shut_out("has been removed from the cluster").await);
        }
        match &reply.seat {
            Some(seat) if seat.raft_id == peer.raft_id => Ok(()),
            _ => Err(Error::unavailable(
                "the member at its address is another, or has lost its data",
            )),
        }
    }

    fn compare_digests(&self, peer: &Peer, reply: &pb::ProbeReply) {
        let differs = |(index, ours): &(u64, u64)| {
            reply
                .digests
                .get(index)
                .is_some_and(|theirs| theirs != ours)
        };
        let mismatch = self
            .stores
            .stats
            .digests
            .lock()
            .iter()
            .copied()
            .find(differs);
        if let Some((index, _)) = mismatch
            && !self.digest_mismatch.swap(true, Relaxed)
        {
            tracing::error!(
                member = peer.id,
                index,
                "ALARM: this member's state differs from another's; keep a copy of both data directories, and rebuild \
                 the member that differs from the majority"
            );
        }
    }

    pub fn learn_floors(&self, floors: &BTreeMap<u64, u64>) {
        for (raft_id, floor) in floors {
            if let Some(peer) = self.peers.find(*raft_id) {
                peer.floor.fetch_max(*floor, Relaxed);
            }
        }
    }

    /// Shuts this member out if it lacks an entry that it is known to have stored. It would have forgotten its
    /// votes too.
    pub async fn check_floor(&self, floor: u64) -> Result<(), Error> {
        let reach = self
            .stores
            .log
            .highest_index()
            .max(self.stores.applied.index());
        if floor <= reach {
            return Ok(());
        }
        let cause = format!(
            "has an old copy of its data: its log ends at entry {reach}, and it had stored entry {floor}"
        );
        Err(self.shut_out(&cause).await)
    }
}
