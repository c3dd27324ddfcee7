//! One raw watch stream, and a record of what it has delivered.

use std::collections::BTreeMap;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use super::proto::mvccpb::Event;
use super::proto::pb::watch_client::WatchClient;
use super::proto::pb::watch_request::RequestUnion;
use super::proto::pb::*;
use crate::harness::*;

pub struct WatchStream {
    requests: mpsc::Sender<WatchRequest>,
    responses: Streaming<WatchResponse>,
    pub received: BTreeMap<i64, Received>,
}

/// What one watch has delivered. How events are grouped into responses is left out.
#[derive(Debug, Default, PartialEq)]
pub struct Received {
    pub events: Vec<Event>,
    pub compacted: Option<i64>,
}

impl WatchStream {
    /// Opens a stream with its first watch, since etcd sends no headers before it has a response.
    pub async fn open(channel: Channel, first: WatchCreateRequest) -> Self {
        Self::open_with(channel, first, MetadataMap::new()).await
    }

    pub async fn open_with(
        channel: Channel,
        first: WatchCreateRequest,
        metadata: MetadataMap,
    ) -> Self {
        let (requests, outbound) = mpsc::channel(16);
        let first = WatchRequest {
            request_union: Some(RequestUnion::CreateRequest(first)),
        };
        requests.send(first).await.unwrap();
        let responses = WatchClient::new(channel)
            .watch(Request::from_parts(
                metadata,
                Default::default(),
                ReceiverStream::new(outbound),
            ))
            .await
            .unwrap();
        let mut stream = Self {
            requests,
            responses: responses.into_inner(),
            received: BTreeMap::new(),
        };
        assert!(stream.next().await.unwrap().created);
        stream
    }

    pub async fn next(&mut self) -> Result<WatchResponse, Status> {
        let next = tokio::time::timeout(TIMEOUT, self.responses.message()).await;
        let response = next
            .expect("the watch stream is silent")?
            .expect("the watch stream has ended");
        if !response.events.is_empty() || response.compact_revision != 0 {
            let received = self.received.entry(response.watch_id).or_default();
            received.events.extend(response.events.iter().cloned());
            received.compacted = response.canceled.then_some(response.compact_revision);
        }
        Ok(response)
    }

    pub async fn create(&mut self, request: WatchCreateRequest) -> WatchResponse {
        self.ask(RequestUnion::CreateRequest(request), |response| {
            response.created
        })
        .await
    }

    pub async fn cancel(&mut self, watch_id: i64) -> WatchResponse {
        self.ask(cancel(watch_id), |response| {
            response.canceled && response.watch_id == watch_id
        })
        .await
    }

    pub async fn progress(&mut self) -> WatchResponse {
        let request = RequestUnion::ProgressRequest(WatchProgressRequest {});
        self.ask(request, |response| response.watch_id == -1).await
    }

    /// Asks for a progress response, which may never come.
    pub async fn request_progress(&mut self) {
        self.send(RequestUnion::ProgressRequest(WatchProgressRequest {}))
            .await;
    }

    pub async fn send(&mut self, request: RequestUnion) {
        let request_union = Some(request);
        let sent = self.requests.send(WatchRequest { request_union });
        sent.await.unwrap();
    }

    async fn ask(
        &mut self,
        request: RequestUnion,
        is_response: impl Fn(&WatchResponse) -> bool,
    ) -> WatchResponse {
        self.send(request).await;
        loop {
            let response = self.next().await.unwrap();
            if is_response(&response) {
                return response;
            }
        }
    }
}

pub fn cancel(watch_id: i64) -> RequestUnion {
    RequestUnion::CancelRequest(WatchCancelRequest { watch_id })
}

pub fn every_key() -> WatchCreateRequest {
    WatchCreateRequest {
        key: vec![0].into(),
        range_end: vec![0].into(),
        ..Default::default()
    }
}
