//! Forwards to the leader the calls that only it can serve.

use prost::Message;
use tokio::time::timeout;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Status};

use super::{Api, shutting_down};
use crate::model::{Error, ErrorKind};
use crate::wire::dial::{Channel, REFUSED_HEADER};
use crate::wire::{ClusterHeader, raw};

/// Marks a forwarded call, so that it is never forwarded twice.
const FORWARDED: &str = "shardwright-forwarded";

/// The leader, when it is another member.
pub(super) struct RemoteLeader {
    pub channel: Channel,
    pub term: u64,
    cluster_header: Option<ClusterHeader>,
}

impl RemoteLeader {
    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request
            .metadata_mut()
            .insert(FORWARDED, MetadataValue::from_static("1"));
        if let Some(cluster_header) = self.cluster_header {
            cluster_header.write(request.metadata_mut());
        }
        request
    }
}

impl Api {
    /// `None` if this member leads. During an election, waits for the result.
    pub(super) async fn remote_leader(
        &self,
        metadata: &MetadataMap,
    ) -> Result<Option<RemoteLeader>, Error> {
        let mut leadership = self.consensus.leadership();
        let decided = leadership.wait_for(|now| now.leader.is_some() || !now.has_quorum);
        let now = timeout(self.consensus.timing().election_timeout * 2, decided).await;
        let now = now
            .ok()
            .and_then(Result::ok)
            .map(|now| now.clone())
            .unwrap_or_default();
        let leader = now.leader.ok_or_else(|| self.no_leader())?;
        if leader.is_self {
            return Ok(None);
        }
        if metadata.contains_key(FORWARDED) {
            return Err(new_leader());
        }
        let transport = self.consensus.transport();
        let connect = || transport.connect(&leader.id, &leader.address);
        let connection = &self.leader_connection;
        Ok(Some(RemoteLeader {
            channel: connection.get_or_connect(now.term, &leader.address, connect)?,
            term: now.term,
            cluster_header: self.cluster_header(),
        }))
    }

    /// Resolves when the leader of `term` is no longer this member's leader.
    pub(super) async fn leader_changed(&self, term: u64) -> Error {
        let mut leadership = self.consensus.leadership();
        tokio::select! {
            () = self.stop.cancelled() => shutting_down(),
            _ = leadership.wait_for(|now| now.term != term || now.leader.is_none()) => new_leader(),
        }
    }

    /// Sends a read to the leader and returns its response, or `None` if this member is the leader. Not for writes,
    /// whose outcome would be unknown if the leader changed meanwhile.
    pub(super) async fn forward<A: Message + Default>(
        &self,
        path: &'static str,
        metadata: &MetadataMap,
        message: &impl Message,
    ) -> Result<Option<A>, Error> {
        let Some(remote) = self.remote_leader(metadata).await? else {
            return Ok(None);
        };
        let call = raw::unary(
            remote.channel.clone(),
            path,
            remote.request(raw::encode(message)),
        );
        tokio::select! {
            response = call => response.and_then(raw::decode).map(Some).map_err(from_leader),
            error = self.leader_changed(remote.term) => Err(error),
        }
    }
}

/// Reports a failure between members as `Unavailable`. A client would not retry if it seemed to be about its own
/// credentials or request.
pub(super) fn from_leader(status: Status) -> Error {
    use ErrorKind::{Denied, Unauthenticated, Unknown};
    // The leader's listener refuses the member, and a handler refuses the caller.
    let refused_member = status.metadata().contains_key(REFUSED_HEADER);
    let error = Error::from(status);
    match error.kind() {
        Denied if !refused_member => error,
        Unknown | Unauthenticated | Denied => {
            Error::unavailable(format!("the member cannot reach its leader: {error}"))
        }
        _ => error,
    }
}

fn new_leader() -> Error {
    Error::unavailable("the leader has changed; try again")
}
