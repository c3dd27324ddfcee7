//! A connection to one member, whose requests name the cluster that they are meant for.

use std::sync::Arc;

use bytes::Bytes;
use tonic::Request;
use tonic::metadata::BinaryMetadataValue;

use crate::wire::dial::Channel;
use crate::wire::{ACTOR_METADATA, ClusterHeader};

#[derive(Clone)]
pub(super) struct Connection {
    pub address: Arc<str>,
    pub channel: Channel,
    pub cluster_header: Option<ClusterHeader>,
    /// Who the caller claims to be.
    pub actor: Option<BinaryMetadataValue>,
}

impl Connection {
    pub(super) fn request(&self, body: Bytes) -> Request<Bytes> {
        let mut request = Request::new(body);
        if let Some(cluster_header) = &self.cluster_header {
            cluster_header.write(request.metadata_mut());
        }
        if let Some(actor) = &self.actor {
            request
                .metadata_mut()
                .insert_bin(ACTOR_METADATA, actor.clone());
        }
        request
    }
}
