//! Every member probes every other periodically. That detects dead connections, new addresses and diverged states, and
//! tells a member that it was removed or has outdated data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use openraft::LogIdOptionExt;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::alarms::Alarm;
use super::core::Core;
use super::errors::{self, check_cluster};
use super::peer::{ConnectionKind, Peer};
use super::{clone_check, convert};
use crate::model::Error;
use crate::storage::types::{MemberRecord, StoredMembership};
use crate::wire::peer as pb;

/// More slow replies in a row than this indicate network latency, and not a load spike.
const SLOW_REPLIES: u64 = 5;

pub(super) async fn run(core: Arc<Core>) {
    core.check_self().await;
    // For each peer, its count of consecutive slow replies. The lock is held while a probe of that peer runs.
    let mut slow_counts: BTreeMap<u64, Arc<Mutex<u64>>> = BTreeMap::new();
    loop {
        let membership = core.membership();
        let is_member = |raft_id: u64| membership.get_node(&raft_id).is_some();
        core.peers.retain(is_member);
        slow_counts.retain(|raft_id, _| is_member(*raft_id));
        let me = core.peers.me.raft_id;
        for (raft_id, member) in membership.nodes().filter(|(raft_id, _)| **raft_id != me) {
            let peer = core.peers.get(*raft_id, member);
            let slow_count = slow_counts.entry(*raft_id).or_default().clone();
            if let Ok(slow_count) = slow_count.try_lock_owned() {
                let check = check_peer(core.clone(), peer, member.address.clone(), slow_count);
                core.lifecycle.spawn("probe", check);
            }
        }
        sleep(core.options.timing.election_timeout).await;
    }
}

async fn check_peer(
    core: Arc<Core>,
    peer: Arc<Peer>,
    recorded: String,
    mut slow_count: OwnedMutexGuard<u64>,
) {
    let (address, began) = (peer.address(), Instant::now());
    let response = timeout(core.options.timing.request_timeout(), core.probe(&peer)).await;
    match response.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer"))) {
        Ok(_) if peer.set_unreachable(false) => {
            tracing::info!(member = peer.id, address, "a member is reachable again")
        }
        Ok(_) => {}
        // The reply showed that this member is excluded from the cluster, so it is stopping.
        Err(_) if core.lifecycle.failure().is_some() => {}
        Err(status) => {
            if peer.set_unreachable(true) {
                let cause = errors::cause(&status);
                tracing::warn!(member = peer.id, address, cause, "a member is unreachable");
            }
            // It may have announced a new address meanwhile.
            if peer.address() == address {
                core.peers.try_next_address(&peer, &recorded);
            }
        }
    }
    let took = began.elapsed();
    let slow = !peer.is_unreachable() && took >= core.options.timing.heartbeat_timeout();
    *slow_count = if slow { *slow_count + 1 } else { 0 };
    if *slow_count == SLOW_REPLIES + 1 {
        tracing::warn!(
            member = peer.id,
            ?took,
            "a member is too far away to count towards a quorum; raise --election-timeout above three round trips"
        );
    }
}

impl Core {
    /// This member's reply to a probe.
    pub fn probe_reply(&self) -> pb::ProbeReply {
        let committed = self.committed_membership();
        let bootstrap = self.bootstrap.borrow();
        pb::ProbeReply {
            seat: Some(self.peers.me.clone()),
            cluster: self.peers.cluster().map(convert::cluster_out),
            founders: bootstrap.initial_members.clone(),
            seed: bootstrap.seed.map(convert::cluster_out),
            applied: self.stores.applied.index(),
            seated: committed.nodes().map(|(raft_id, _)| *raft_id).collect(),
            seated_at: committed.log_id().index().unwrap_or(0),
            digests: self.stores.stats.digests.lock().iter().copied().collect(),
            disk_stalled: self.alarms.is_raised(Alarm::DiskStalled),
            process: self.peers.process,
            zone: self.options.zone.clone(),
        }
    }

    /// Probes a member now. `None` if it does not reply within the quorum timeout.
    pub async fn probe_member(
        &self,
        raft_id: u64,
        member: &MemberRecord,
    ) -> Option<pb::ProbeReply> {
        if raft_id == self.peers.me.raft_id {
            return Some(self.probe_reply());
        }
        let peer = self.peers.get(raft_id, member);
        let reply = timeout(self.options.timing.quorum_timeout(), self.probe(&peer)).await;
        reply.ok()?.ok()
    }

    /// The members in `among` that respond now, and whose disks work.
    pub async fn healthy_members(
        &self,
        membership: &StoredMembership,
        among: &BTreeSet<u64>,
    ) -> BTreeSet<u64> {
        let members = membership.nodes().filter(|(id, _)| among.contains(id));
        let probes = members.map(|(raft_id, member)| async move {
            let reply = self.probe_member(*raft_id, member).await?;
            (!reply.disk_stalled).then_some(*raft_id)
        });
        let healthy = join_all(probes.collect::<Vec<_>>()).await;
        healthy.into_iter().flatten().collect()
    }

    async fn probe(&self, peer: &Peer) -> Result<pb::ProbeReply, Status> {
        // Include this member's own index: no other member can know what a leader has stored.
        let mut indexes = self.peers.stored_indexes();
        indexes.insert(self.peers.me.raft_id, self.stores.stats.floor.load(Relaxed));
        let message = pb::ProbeRequest { floors: indexes };
        let mut client = self.peers.client(peer, ConnectionKind::Control)?;
        let response = client.probe(self.peers.request(peer, message)).await;
        if let Some(error) = response.as_ref().err().and_then(clone_check::refusal) {
            self.stop_permanently(error.message()).await;
        }
        let reply = response?.into_inner();
        self.check_reply(peer, &reply)
            .await
            .map_err(errors::to_status)?;
        self.compare_digests(peer, &reply);
        peer.record_reply(reply.clone());
        Ok(reply)
    }

    /// Checks that `reply` came from `peer`. Stops this member if the reply shows that it is no longer in the cluster.
    async fn check_reply(&self, peer: &Peer, reply: &pb::ProbeReply) -> Result<(), Error> {
        let theirs = reply.cluster.map(convert::cluster_in);
        let Some((ours, theirs)) = self.peers.cluster().zip(theirs) else {
            return Err(Error::unavailable(
                "the member at its address has an empty data directory",
            ));
        };
        if theirs.id == ours.id && theirs.epoch > ours.epoch {
            let cause = "has data from before the cluster was restored or recovered";
            return Err(self.exclude(cause).await);
        }
        check_cluster(theirs, ours)?;
        if self.peers.shows_own_removal(reply) {
            return Err(self.exclude("has been removed from the cluster").await);
        }
        match &reply.seat {
            Some(member) if member.raft_id == peer.raft_id => Ok(()),
            _ => Err(Error::unavailable(
                "the member at its address is another, or has lost its data",
            )),
        }
    }

    fn compare_digests(&self, peer: &Peer, reply: &pb::ProbeReply) {
        let differs = |(index, ours): &(u64, u64)| {
            let theirs = reply.digests.get(index);
            theirs.is_some_and(|theirs| theirs != ours)
        };
        let digests = &self.stores.stats.digests;
        let mismatch = digests.lock().iter().copied().find(differs);
        if let Some((index, _)) = mismatch
            && self.alarms.set(Alarm::DigestMismatch, true)
        {
            tracing::error!(
                member = peer.id,
                index,
                "ALARM: this member's state differs from another's; keep a copy of both data directories, and rebuild \
                 the member that differs from the majority"
            );
        }
    }

    pub fn learn_stored_indexes(&self, indexes: &BTreeMap<u64, u64>) {
        for (raft_id, stored) in indexes {
            if let Some(peer) = self.peers.find(*raft_id) {
                peer.raise_stored_index(*stored);
            }
        }
    }

    /// Stops this member permanently if it lacks an entry that it is known to have stored. Its data directory is then
    /// an old copy, which may have lost votes too.
    pub async fn check_stored_index(&self, stored: u64) -> Result<(), Error> {
        let applied = self.stores.applied.index();
        let highest = self.stores.log.highest_index().max(applied);
        if stored <= highest {
            return Ok(());
        }
        let cause = format!(
            "has an old copy of its data: its log ends at entry {highest}, and it had stored entry {stored}"
        );
        Err(self.exclude(&cause).await)
    }
}
