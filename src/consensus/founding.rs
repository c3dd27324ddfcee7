//! How a member with an empty data directory founds a cluster or joins one.
//!
//! Founders probe each other. Once all are present and empty, the first by id draws the cluster's id and starts
//! Raft with everyone's Raft id, and the others adopt the cluster from its first call. A member that finds the
//! cluster founded without its Raft id has lost its disk, and joins as a new member would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::core::Core;
use super::{Bootstrap, convert, errors};
use crate::model::{Error, ErrorKind};
use crate::storage::types::{self, MemberRecord, Membership};
use crate::storage::{ClusterId, Seed};
use crate::wire::peer as pb;
use crate::wire::{Backoff, LogThrottle};

const PAUSES: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// An address that leads back to this member so many times in a row is its own, and no load balancer's.
const OWN_ANSWERS: u32 = 8;

/// What a member with no seat tells those who ask.
#[derive(Default)]
pub(super) struct Waiting {
    pub founders: Vec<String>,
    pub seed: Option<ClusterId>,
    pub reason: Option<String>,
}

/// Founds a fresh cluster of one at once. Anything else goes on in the background.
pub(super) async fn begin(core: &Arc<Core>) -> Result<(), Error> {
    let me = core.peers.me.raft_id;
    // One whose log ends with its removal must not ask for a seat. Its probes will tell if the removal stands.
    let seated = core.raft.with_raft_state(move |state| {
        let memberships = &state.membership_state;
        [memberships.effective(), memberships.committed()]
            .iter()
            .any(|membership| membership.get_node(&me).is_some())
    });
    if seated.await.map_err(|error| core.fail_on_disk(&error))? {
        return Ok(());
    }
    let seed = core.stores.take_seed();
    let bootstrap = match (&seed, &core.options.bootstrap) {
        (Some(seed), given) => match (seed.founders(), given) {
            (Some(founders), _) if founders.is_empty() => Bootstrap::Alone,
            (Some(founders), _) => Bootstrap::Members(founders.clone()),
            (None, Bootstrap::Join(_)) => {
                return Err(Error::conflict(
                    "this data directory was restored from a backup; start it without --join",
                ));
            }
            (None, given) => given.clone(),
        },
        (None, given) => given.clone(),
    };
    let mut founding = Founding {
        core: core.clone(),
        seed,
        tries: 0,
        logged: String::new(),
        throttle: LogThrottle::default(),
    };
    let others = match bootstrap {
        Bootstrap::Join(address) if address == core.options.address => {
            return Err(own_address(&address));
        }
        Bootstrap::Join(address) => {
            core.spawn("join", founding.join_through(address));
            return Ok(());
        }
        Bootstrap::Alone => BTreeMap::new(),
        Bootstrap::Members(founders) => founders
            .into_iter()
            .filter(|(id, _)| *id != core.options.id)
            .collect(),
    };
    if others.is_empty() && founding.seed.is_none() && core.peers.cluster().is_none() {
        return founding.found(&[]).await;
    }
    let mut founders: Vec<String> = others.keys().chain([&core.options.id]).cloned().collect();
    founders.sort();
    *core.waiting.lock() = Waiting {
        founders,
        seed: founding.seed.as_ref().map(Seed::cluster),
        reason: None,
    };
    core.spawn("founding", async move {
        let mut pauses = PAUSES;
        while !founding.round(&others).await {
            sleep(pauses.next_pause()).await;
        }
    });
    Ok(())
}

fn own_address(address: &str) -> Error {
    Error::invalid(format!(
        "cannot join through {address}, which is this member's own address; give --join the address of a running \
         member, or leave it out to found a cluster of one"
    ))
}

struct Founding {
    core: Arc<Core>,
    seed: Option<Seed>,
    /// How often it has tried to join. The founders are asked in turn, since one may be cut off from the leader.
    tries: usize,
    /// The last reason for waiting that was logged.
    logged: String,
    throttle: LogThrottle,
}

/// A founder's answer, and the address that it came from.
type Present<'a> = (&'a str, pb::Seat, pb::ProbeReply);

/// The ids of two founders that are in different clusters.
fn strangers<'a>(present: &'a [Present]) -> Option<(&'a str, &'a str)> {
    let mut founded = present
        .iter()
        .filter_map(|(_, seat, reply)| Some((seat.id.as_str(), reply.cluster?.id)));
    let (one, cluster) = founded.next()?;
    let (other, _) = founded.find(|(_, theirs)| *theirs != cluster)?;
    Some((one, other))
}

impl Founding {
    fn wait_for(&mut self, reason: String) {
        if reason != self.logged && self.throttle.is_due() {
            tracing::info!("this member {reason}");
            self.logged.clone_from(&reason);
        }
        self.core.waiting.lock().reason = Some(reason);
    }

    async fn join_through(mut self, address: String) {
        let (mut pauses, mut own_answers) = (PAUSES, 0);
        while !self.join("", &address).await {
            let answer = self.probe("", &address).await;
            let is_self = answer.is_ok_and(|(_, reply)| reply.process == self.core.peers.process);
            own_answers = if is_self { own_answers + 1 } else { 0 };
            if own_answers == OWN_ANSWERS {
                self.core.fail(own_address(&address));
                return;
            }
            sleep(pauses.next_pause()).await;
        }
    }

    /// True once there is nothing more to do.
    async fn round(&mut self, others: &BTreeMap<String, String>) -> bool {
        let core = self.core.clone();
        if core.membership().get_node(&core.peers.me.raft_id).is_some() {
            return true;
        }
        let (mut present, mut absent) = (Vec::new(), Vec::new());
        for ((id, address), answer) in others
            .iter()
            .zip(join_all(others.iter().map(|(id, at)| self.probe(id, at))).await)
        {
            match answer {
                Ok((seat, _)) if seat.id != *id => {
                    absent.push(format!("{id} (the member at {address} is {})", seat.id))
                }
                Ok((seat, reply)) => present.push((address.as_str(), seat, reply)),
                Err(status) => {
                    absent.push(format!("{id} at {address} ({})", errors::cause(&status)))
                }
            }
        }
        let epoch = |(_, _, reply): &Present| reply.cluster.map(|cluster| cluster.epoch);
        let latest = present.iter().filter_map(epoch).max();
        let founded: Vec<&Present> = present
            .iter()
            .filter(|founder| latest.is_some() && epoch(founder) == latest)
            .collect();
        if let Some((one, other)) = strangers(&present) {
            self.wait_for(format!(
                "cannot join, since {one} and {other} belong to different clusters; stop the wrong one, or name the \
                 right one with --join"
            ));
        } else if !founded.is_empty() {
            let (address, seat, reply) = founded[self.tries % founded.len()];
            self.tries += 1;
            if self.seed.is_none() {
                return self.join(&seat.id, address).await;
            }
            if !reply.seated.contains(&core.peers.me.raft_id) && core.peers.cluster().is_none() {
                self.wait_for(format!(
                    "was restored, but {} has not been; stop it and restore it too",
                    seat.id
                ));
            }
        } else if !absent.is_empty() {
            self.wait_for(format!(
                "is waiting to found the cluster with {}",
                absent.join(", ")
            ));
        } else if let Some(reason) = self.objection(&present) {
            self.wait_for(reason);
        } else if core.peers.cluster().is_none() {
            let seats: Vec<pb::Seat> = present.into_iter().map(|(_, seat, _)| seat).collect();
            if let Err(error) = self.found(&seats).await {
                core.fail(error);
            }
            return true;
        }
        false
    }

    /// Why this member should not found the cluster, though all the founders are present and empty.
    fn objection(&self, present: &[Present]) -> Option<String> {
        let waiting = self.core.waiting.lock();
        let mine = (waiting.seed.is_none(), &self.core.options.id);
        for (_, seat, reply) in present {
            if reply.founders != waiting.founders {
                let theirs = reply.founders.join(",");
                return Some(format!(
                    "cannot found the cluster: {} has the members [{theirs}]; give all the same",
                    seat.id
                ));
            }
            if waiting
                .seed
                .zip(reply.seed)
                .is_some_and(|(ours, theirs)| ours.id != theirs.id)
            {
                return Some(format!(
                    "cannot found the cluster: {} was restored from another cluster's backup",
                    seat.id
                ));
            }
        }
        // One with a seed goes before any without.
        let first = present
            .iter()
            .map(|(_, seat, reply)| (reply.seed.is_none(), &seat.id))
            .min()?;
        (first < mine).then(|| format!("is waiting for {} to found the cluster", first.1))
    }

    async fn probe(&self, id: &str, address: &str) -> Result<(pb::Seat, pb::ProbeReply), Status> {
        let peers = &self.core.peers;
        let mut reply = timeout(peers.timing.patience(), peers.identify(id, address))
            .await
            .map_err(|_| Status::deadline_exceeded("no answer"))??;
        Ok((convert::required(reply.seat.take(), "seat")?, reply))
    }

    async fn found(&mut self, others: &[pb::Seat]) -> Result<(), Error> {
        let core = &self.core;
        let seats: BTreeMap<u64, MemberRecord> = others
            .iter()
            .chain([&core.peers.me])
            .map(|seat| (seat.raft_id, convert::seat_in(seat)))
            .collect();
        let Some(seed) = self.seed.take() else {
            let cluster = ClusterId::generate();
            if core.adopt(cluster).await? == cluster {
                core.raft
                    .initialize(seats)
                    .await
                    .map_err(|error| core.fail_on_disk(&error))?;
            }
            return Ok(());
        };
        sleep(seed.wait().map_err(errors::from_storage)?).await;
        let membership = Membership::from(seats);
        let sprouted =
            tokio::task::spawn_blocking(move || seed.into_initial_state(membership)).await;
        let (cluster, image) = sprouted.map_err(|error| core.fail_on_disk(&error))?;
        if core.adopt(cluster).await? == cluster {
            // As if from a leader that no longer exists, so that an ordinary election follows.
            let vote = types::vote(types::position(image.last).term, 0, true);
            core.raft
                .install_full_snapshot(vote, image.into_snapshot())
                .await
                .map_err(|error| core.fail_on_disk(&error))?;
        }
        Ok(())
    }

    /// Asks the member at `address` for a seat. True once there is one, or a refusal that will stand.
    async fn join(&mut self, id: &str, address: &str) -> bool {
        let core = self.core.clone();
        let peers = &core.peers;
        let message = pb::JoinRequest {
            seat: Some(peers.me.clone()),
            cluster: peers.cluster().map(convert::cluster_out),
        };
        let call = async { peers.dial(id, address)?.join(message).await };
        let status = match timeout(peers.timing.patience() * 4, call).await {
            Ok(Ok(_)) => {
                if core.membership().get_node(&peers.me.raft_id).is_none() {
                    // The last line must not be held back.
                    self.throttle = LogThrottle::default();
                    self.wait_for("has joined, and is catching up".to_owned());
                }
                return true;
            }
            Ok(Err(status)) => status,
            Err(_) => Status::deadline_exceeded("no answer"),
        };
        match errors::refusal(&status) {
            Some(error) if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) => {
                core.fail(error.about(format_args!("cannot join through {address}")));
                true
            }
            _ => {
                self.wait_for(format!(
                    "is waiting to join through {address} ({})",
                    errors::cause(&status)
                ));
                false
            }
        }
    }
}
