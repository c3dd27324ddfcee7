//! Keeps out a member that was started on a copy of a running member's data directory. The two have one Raft id,
//! so only an answer from the original tells a copy from a member that has moved.
//!
//! Both ends check, since either may be of release 1, and since the copy may be unable to reach the original.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::timeout;
use tonic::Status;

use super::core::Core;
use super::errors;
use super::peers::Peer;
use crate::model::{Error, ErrorKind};
use crate::wire::peer as pb;

/// One running member, of possibly several on copies of one directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Process {
    /// The one that it advertises.
    pub address: String,
    /// Drawn at its start. 0 if unknown.
    pub id: u64,
}

impl Process {
    /// The one that gave `reply`, if it has this Raft id.
    fn of(reply: pb::ProbeReply, raft_id: u64) -> Option<Self> {
        let seat = reply.seat.filter(|seat| seat.raft_id == raft_id)?;
        Some(Self {
            address: seat.address,
            id: reply.process,
        })
    }
}

fn copy_of(id: &str, address: &str) -> Error {
    let message = format!(
        "this is a copy of the data directory of member {id}, which is running at {address}; to start a second \
         cluster with its data, take a `backup` and run `shardwright restore` on empty directories"
    );
    Error::new(ErrorKind::AlreadyExists, message)
}

/// The error, if a probe was refused because its caller is a copy.
pub(super) fn refusal(status: &Status) -> Option<Error> {
    errors::refusal(status).filter(|error| error.kind() == ErrorKind::AlreadyExists)
}

impl Core {
    /// Asks who is at the address that the cluster has on record for this member, and stops for good if that is the
    /// original. This member calls no other until then.
    pub async fn check_self(&self) {
        let (me, peers) = (&self.peers.me, &self.peers);
        let membership = self
            .raft
            .with_raft_state(|state| state.membership_state.effective().clone());
        let recorded = membership.await.ok().and_then(|membership| {
            let address = &membership.get_node(&me.raft_id)?.address;
            let alone_in_place = membership.nodes().count() == 1 && *address == me.address;
            (!alone_in_place && !address.is_empty()).then(|| address.clone())
        });
        if let Some(address) = recorded
            && let Ok(Ok(reply)) =
                timeout(peers.timing.touch(), peers.identify(&me.id, &address)).await
            && Process::of(reply, me.raft_id).is_some_and(|there| there.id != peers.process)
        {
            self.stop_for_good(copy_of(&me.id, &address).message())
                .await;
            return;
        }
        peers.may_call.store(true, Relaxed);
    }

    /// Takes `caller` for `peer` from now on, unless another process answers at the peer's address.
    pub async fn check_caller(&self, peer: &Peer, caller: Process) -> Result<(), Error> {
        if !peer.is_known_as(&caller) {
            let address = peer.address();
            let asked = self.peers.identify(&peer.id, &address);
            match timeout(self.options.timing.touch(), asked).await {
                Ok(answer) => {
                    let there = answer
                        .ok()
                        .and_then(|reply| Process::of(reply, peer.raft_id));
                    if there.is_some_and(|there| there != caller) {
                        if peer.copy_warning.is_due() {
                            tracing::warn!(
                                member = peer.id,
                                caller = caller.address,
                                "refusing a caller that runs on a copy of a member's data directory"
                            );
                        }
                        return Err(copy_of(&peer.id, &address));
                    }
                }
                // One slow answer does not show that it has gone.
                Err(_) if !peer.silent.load(Relaxed) => {
                    return Err(Error::unavailable(format!(
                        "member {} may still be running at {address}; try again",
                        peer.id
                    )));
                }
                Err(_) => {}
            }
        }
        peer.announce(caller);
        Ok(())
    }
}
