//! `/healthz`, `/readyz` and the standard gRPC health service.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt};
use http::StatusCode;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::api::errors::RpcResult;
use crate::consensus::Consensus;
use crate::model::{Error, limits};

/// Readiness can change with time alone, so a health watch has to poll.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// `detailed` includes the reason in a failure. These routes need no credential, and a reason can name members and
/// files.
pub(super) fn routes(consensus: &Consensus, detailed: bool) -> Router {
    let response = move |result: Result<(), Error>| match result {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(error) if detailed => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
        Err(_) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "not ready: see the member's log or its dashboard\n".to_owned(),
        ),
    };
    let (alive, ready) = (consensus.clone(), consensus.clone());
    let alive = move || async move { response(alive.failed().now_or_never().map_or(Ok(()), Err)) };
    let ready = move || async move { response(ready.readiness()) };
    Router::new()
        .route("/healthz", get(alive.clone()))
        // etcd's name for it.
        .route("/livez", get(alive))
        .route("/readyz", get(ready))
}

#[derive(Clone)]
pub(super) struct Readiness {
    consensus: Consensus,
    services: Vec<String>,
}

/// Each of `services`, and the server as a whole, is serving while the member is ready.
pub(super) fn service(consensus: Consensus, services: Vec<String>) -> HealthServer<Readiness> {
    HealthServer::new(Readiness {
        consensus,
        services,
    })
    .max_decoding_message_size(limits::OPEN_MESSAGE_BYTES)
}

impl Readiness {
    fn of(&self, service: &str) -> ServingStatus {
        if !service.is_empty() && !self.services.iter().any(|known| known == service) {
            return ServingStatus::ServiceUnknown;
        }
        match self.consensus.readiness() {
            Ok(()) => ServingStatus::Serving,
            Err(_) => ServingStatus::NotServing,
        }
    }
}

#[tonic::async_trait]
impl Health for Readiness {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> RpcResult<HealthCheckResponse> {
        match self.of(&request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("no such service")),
            status => Ok(Response::new(HealthCheckResponse {
                status: status.into(),
            })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> RpcResult<Self::WatchStream> {
        let start = (self.clone(), request.into_inner().service, None);
        let changes = stream::unfold(start, |(this, service, last_sent)| async move {
            loop {
                let now = this.of(&service);
                if last_sent != Some(now) {
                    let response = HealthCheckResponse { status: now.into() };
                    return Some((Ok(response), (this, service, Some(now))));
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
