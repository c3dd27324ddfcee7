//! How a member with an empty data directory creates a cluster or joins one.
//!
//! The initial members probe each other. Once all are up and empty, the one with the lowest id generates the cluster's
//! id and starts Raft with everyone's Raft id. The others adopt the cluster id from its first call. A member that finds
//! a running cluster without its own Raft id has lost its disk, and joins as a new member would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::core::Core;
use super::options::Bootstrap;
use super::views::BootstrapStatus;
use super::{convert, errors};
use crate::model::{Error, ErrorKind};
use crate::storage::types::{self, MemberRecord, Membership};
use crate::storage::{ClusterId, Seed};
use crate::wire::peer as pb;
use crate::wire::{Backoff, LogThrottle};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// If an address reaches this member itself so many times in a row, it is its own and not a load balancer's.
const SELF_REPLIES: u32 = 8;

/// Creates a new cluster of one before it returns. Any other bootstrap or join continues in the background.
pub(super) async fn begin(
    core: &Arc<Core>,
    status: watch::Sender<BootstrapStatus>,
) -> Result<(), Error> {
    let me = core.peers.me.raft_id;
    // The committed membership counts too, so that a member whose log ends with its removal does not join again. Its
    // probes will show whether the removal was committed.
    let is_member = core.raft.with_raft_state(move |state| {
        let memberships = &state.membership_state;
        [memberships.effective(), memberships.committed()]
            .iter()
            .any(|membership| membership.get_node(&me).is_some())
    });
    if is_member.await.map_err(|error| core.fail_on_disk(&error))? {
        warn_if_alone(core).await;
        return Ok(());
    }
    let seed = core.stores.take_seed();
    let bootstrap = match (
        seed.as_ref().map(Seed::initial_members),
        &core.options.bootstrap,
    ) {
        (Some(Some(members)), _) => Bootstrap::Members(members.clone()),
        (Some(None), Bootstrap::Join(_)) => {
            return Err(Error::conflict(
                "this data directory was restored from a backup; start it without --join",
            ));
        }
        (_, given) => given.clone(),
    };
    let mut bootstrapper = Bootstrapper {
        core: core.clone(),
        status,
        seed,
        tries: 0,
        logged: String::new(),
        throttle: LogThrottle::default(),
    };
    let mut others = match bootstrap {
        Bootstrap::Join(address) if address == core.options.address => {
            return Err(own_address(&address));
        }
        Bootstrap::Join(address) => {
            core.lifecycle
                .spawn("join", bootstrapper.join_through(address));
            return Ok(());
        }
        Bootstrap::Alone => BTreeMap::new(),
        Bootstrap::Members(members) => members,
    };
    others.remove(&core.options.id);
    if others.is_empty() && bootstrapper.seed.is_none() && core.peers.cluster().is_none() {
        return bootstrapper.create_cluster(&[]).await;
    }
    let mut initial_members = Vec::from_iter(others.keys().chain([&core.options.id]).cloned());
    initial_members.sort();
    bootstrapper.status.send_replace(BootstrapStatus {
        initial_members,
        seed: bootstrapper.seed.as_ref().map(Seed::cluster),
        reason: None,
    });
    core.lifecycle.spawn("bootstrap", async move {
        let mut backoff = BACKOFF;
        while !bootstrapper.round(&others).await {
            sleep(backoff.next_pause()).await;
        }
    });
    Ok(())
}

/// Members that have each run alone stay separate clusters, and all are ready. It is no error, since a recovered
/// member starts the same way, as does one that the others are about to join.
async fn warn_if_alone(core: &Core) {
    let expects_others = match &core.options.bootstrap {
        Bootstrap::Alone => false,
        Bootstrap::Members(members) => members.len() > 1,
        Bootstrap::Join(_) => true,
    };
    let membership = core.latest_membership().await;
    if expects_others && membership.is_some_and(|membership| membership.nodes().count() == 1) {
        tracing::warn!(
            "this member's data is of a cluster of one, so it serves alone though it was told of other members; only \
             those with an empty data directory can join it, and to join them it needs an empty one itself"
        );
    }
}

fn own_address(address: &str) -> Error {
    Error::invalid(format!(
        "cannot join through {address}, which is this member's own address; give --join the address of a running \
         member, or leave it out to bootstrap a cluster of one"
    ))
}

struct Bootstrapper {
    core: Arc<Core>,
    status: watch::Sender<BootstrapStatus>,
    seed: Option<Seed>,
    /// The number of join attempts. They rotate through the initial members, since one may be cut off from the leader.
    tries: usize,
    /// The last reason for waiting that was logged.
    logged: String,
    throttle: LogThrottle,
}

/// An initial member that replied to a probe: its address, its identity, and the reply.
type Probed<'a> = (&'a str, pb::Seat, pb::ProbeReply);

/// The ids of two initial members that are in different clusters.
fn in_different_clusters<'a>(present: &'a [Probed]) -> Option<(&'a str, &'a str)> {
    let mut in_cluster = present
        .iter()
        .filter_map(|(_, member, reply)| Some((member.id.as_str(), reply.cluster?.id)));
    let (one, cluster) = in_cluster.next()?;
    let (other, _) = in_cluster.find(|(_, theirs)| *theirs != cluster)?;
    Some((one, other))
}

impl Bootstrapper {
    fn wait_for(&mut self, reason: String) {
        if reason != self.logged && self.throttle.is_due() {
            tracing::info!("this member {reason}");
            self.logged.clone_from(&reason);
        }
        self.status
            .send_modify(|status| status.reason = Some(reason));
    }

    async fn join_through(mut self, address: String) {
        let (mut backoff, mut self_replies) = (BACKOFF, 0);
        while !self.join("", &address).await {
            let response = self.probe("", &address).await;
            let is_self = response.is_ok_and(|(_, reply)| reply.process == self.core.peers.process);
            self_replies = if is_self { self_replies + 1 } else { 0 };
            if self_replies == SELF_REPLIES {
                self.core.lifecycle.fail(own_address(&address));
                return;
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// Probes the other initial members, and joins or creates the cluster if it can. True once that is finished.
    async fn round(&mut self, others: &BTreeMap<String, String>) -> bool {
        let core = self.core.clone();
        if core.membership().get_node(&core.peers.me.raft_id).is_some() {
            return true;
        }
        let (mut present, mut absent) = (Vec::new(), Vec::new());
        let replies = join_all(others.iter().map(|(id, at)| self.probe(id, at))).await;
        for ((id, address), response) in others.iter().zip(replies) {
            match response {
                Ok((member, _)) if member.id != *id => {
                    absent.push(format!("{id} (the member at {address} is {})", member.id))
                }
                Ok((member, reply)) => present.push((address.as_str(), member, reply)),
                Err(status) => {
                    absent.push(format!("{id} at {address} ({})", errors::cause(&status)))
                }
            }
        }
        let epoch = |(_, _, reply): &Probed| reply.cluster.map(|cluster| cluster.epoch);
        let latest = present.iter().filter_map(epoch).max();
        let in_cluster: Vec<&Probed> = present
            .iter()
            .filter(|probed| latest.is_some() && epoch(probed) == latest)
            .collect();
        if let Some((one, other)) = in_different_clusters(&present) {
            self.wait_for(format!(
                "cannot join, since {one} and {other} belong to different clusters; stop the wrong one, or name the \
                 right one with --join"
            ));
        } else if !in_cluster.is_empty() {
            let (address, member, reply) = in_cluster[self.tries % in_cluster.len()];
            self.tries += 1;
            if self.seed.is_none() {
                return self.join(&member.id, address).await;
            }
            if !reply.seated.contains(&core.peers.me.raft_id) && core.peers.cluster().is_none() {
                self.wait_for(format!(
                    "was restored, but {} has not been; stop it and restore it too",
                    member.id
                ));
            }
        } else if !absent.is_empty() {
            let absent = absent.join(", ");
            self.wait_for(format!("is waiting to bootstrap the cluster with {absent}"));
        } else if let Some(reason) = self.reason_to_wait(&present) {
            self.wait_for(reason);
        } else if core.peers.cluster().is_none() {
            let members: Vec<pb::Seat> = present.into_iter().map(|(_, member, _)| member).collect();
            if let Err(error) = self.create_cluster(&members).await {
                core.lifecycle.fail(error);
            }
            return true;
        }
        false
    }

    /// Why this member should not create the cluster, though all the initial members are up and empty.
    fn reason_to_wait(&self, present: &[Probed]) -> Option<String> {
        let status = self.status.borrow();
        let mine = (status.seed.is_none(), &self.core.options.id);
        for (_, member, reply) in present {
            if reply.founders != status.initial_members {
                let (id, theirs) = (&member.id, reply.founders.join(","));
                return Some(format!(
                    "cannot bootstrap the cluster: {id} has the members [{theirs}]; give every member the same list"
                ));
            }
            let seeds = status.seed.zip(reply.seed);
            if seeds.is_some_and(|(ours, theirs)| ours.id != theirs.id) {
                return Some(format!(
                    "cannot bootstrap the cluster: {} was restored from another cluster's backup",
                    member.id
                ));
            }
        }
        // A member that was restored from a backup (it has a seed) takes priority over empty ones.
        let first = present
            .iter()
            .map(|(_, member, reply)| (reply.seed.is_none(), &member.id))
            .min()?;
        (first < mine).then(|| format!("is waiting for {} to bootstrap the cluster", first.1))
    }

    async fn probe(&self, id: &str, address: &str) -> Result<(pb::Seat, pb::ProbeReply), Status> {
        let peers = &self.core.peers;
        let mut reply = timeout(peers.timing.request_timeout(), peers.identify(id, address))
            .await
            .map_err(|_| Status::deadline_exceeded("no answer"))??;
        Ok((convert::required(reply.seat.take(), "seat")?, reply))
    }

    async fn create_cluster(&mut self, others: &[pb::Seat]) -> Result<(), Error> {
        let core = &self.core;
        let members: BTreeMap<u64, MemberRecord> = others
            .iter()
            .chain([&core.peers.me])
            .map(|member| (member.raft_id, convert::member_in(member)))
            .collect();
        let Some(seed) = self.seed.take() else {
            let cluster = ClusterId::generate();
            if core.adopt(cluster).await? == cluster {
                let initialized = core.raft.initialize(members).await;
                initialized.map_err(|error| core.fail_on_disk(&error))?;
            }
            return Ok(());
        };
        sleep(seed.wait().map_err(errors::from_storage)?).await;
        let membership = Membership::from(members);
        let initial_state =
            tokio::task::spawn_blocking(move || seed.into_initial_state(membership)).await;
        let (cluster, image) = initial_state.map_err(|error| core.fail_on_disk(&error))?;
        if core.adopt(cluster).await? == cluster {
            // As if from a leader that no longer exists, so that an ordinary election follows.
            let vote = types::vote(types::position(image.last).term, 0, true);
            let installed = core.raft.install_full_snapshot(vote, image.into_snapshot());
            installed.await.map_err(|error| core.fail_on_disk(&error))?;
        }
        Ok(())
    }

    /// Asks the member at `address` to add this one. True once it has, or has refused permanently.
    async fn join(&mut self, id: &str, address: &str) -> bool {
        let core = self.core.clone();
        let peers = &core.peers;
        let message = pb::JoinRequest {
            seat: Some(peers.me.clone()),
            cluster: peers.cluster().map(convert::cluster_out),
        };
        let call = async { peers.dial(id, address)?.join(message).await };
        let status = match timeout(peers.timing.request_timeout() * 4, call).await {
            Ok(Ok(_)) => {
                if core.membership().get_node(&peers.me.raft_id).is_none() {
                    // Reset the throttle, so that this last line is always logged.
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
                core.lifecycle
                    .fail(error.about(format_args!("cannot join through {address}")));
                true
            }
            _ => {
                let cause = errors::cause(&status);
                self.wait_for(format!("is waiting to join through {address} ({cause})"));
                false
            }
        }
    }
}
