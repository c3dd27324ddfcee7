//! Rejects a member that was started on a copy of a running member's data directory. Both have the same Raft id, so
//! only a response from the original tells a copy from a member that has moved.
//!
//! Both the copy and the members that it calls check, since either may run release 1, and since the copy may be unable
//! to reach the original.

use tokio::time::timeout;
use tonic::Status;

use super::core::Core;
use super::errors;
use super::peer::{Peer, Process};
use crate::model::{Error, ErrorKind};

fn clone_error(id: &str, address: &str) -> Error {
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
    /// Probes the address that the membership records for this member, and stops permanently if another process with
    /// this Raft id responds. This member calls no other until the check has passed.
    pub async fn check_self(&self) {
        let (me, peers) = (&self.peers.me, &self.peers);
        let recorded = self.latest_membership().await.and_then(|membership| {
            let address = &membership.get_node(&me.raft_id)?.address;
            let sole_member_not_moved = membership.nodes().count() == 1 && *address == me.address;
            (!sole_member_not_moved && !address.is_empty()).then(|| address.clone())
        });
        if let Some(address) = recorded
            && let Ok(Ok(reply)) = timeout(
                peers.timing.quorum_timeout(),
                peers.identify(&me.id, &address),
            )
            .await
            && Process::of(reply, me.raft_id).is_some_and(|running| running.id != peers.process)
        {
            self.stop_permanently(clone_error(&me.id, &address).message())
                .await;
            return;
        }
        peers.allow_calls();
    }

    /// Accepts `caller` as `peer` from now on, unless another process responds at the peer's address.
    pub async fn check_caller(&self, peer: &Peer, caller: Process) -> Result<(), Error> {
        if !peer.is_known_as(&caller) {
            let address = peer.address();
            let asked = self.peers.identify(&peer.id, &address);
            match timeout(self.options.timing.quorum_timeout(), asked).await {
                Ok(response) => {
                    let running = response
                        .ok()
                        .and_then(|reply| Process::of(reply, peer.raft_id));
                    if running.is_some_and(|running| running != caller) {
                        if peer.copy_warning.is_due() {
                            tracing::warn!(
                                member = peer.id,
                                caller = caller.address,
                                "refusing a caller that runs on a copy of a member's data directory"
                            );
                        }
                        return Err(clone_error(&peer.id, &address));
                    }
                }
                // One timeout does not prove that the original has stopped.
                Err(_) if !peer.is_unreachable() => {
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
