//! Puts the monitoring routes on a member's port.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::sync::Semaphore;

use super::{health, metrics, reflection};
use crate::api::Api;
use crate::api::etcd::Keyspace;
use crate::api::listener::Services;
use crate::api::security::{CredentialStore, etcd_login};

/// Why an HTTP request failed.
pub(super) type Failure = (StatusCode, String);

/// What the routes look at. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Monitor {
    pub(super) api: Api,
    pub(super) keyspace: Keyspace,
    pub(super) guard: CredentialStore,
    walker: Arc<Semaphore>,
}

impl Monitor {
    pub(crate) fn new(api: Api, keyspace: Keyspace, guard: CredentialStore) -> Self {
        let walker = Arc::new(Semaphore::new(1));
        Self {
            api,
            keyspace,
            guard,
            walker,
        }
    }

    /// Comes after every other service, so that health knows them all.
    pub(crate) fn mount(self, services: Services) -> Services {
        let consensus = &self.api.consensus;
        let router = Router::new().route("/metrics", get(metrics::serve));
        #[cfg(feature = "dashboard")]
        let router = router.merge(super::dashboard::routes());
        let router = router
            .with_state(self.clone())
            .merge(health::routes(consensus, !self.guard.authenticates()));
        let health = health::service(consensus.clone(), services.names());
        reflection::add(services)
            .add_service(health)
            .add_service(etcd_login(self.guard.clone()))
            .add_http(router)
    }

    /// Runs a walk over the whole state off the runtime's threads. Walks take turns, so that any
    /// number of open pages and scrapers costs one core at most.
    pub(super) async fn walk<T: Send + 'static>(
        &self,
        walk: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = self.walker.clone().acquire_owned().await.map_err(failed)?;
        let walk = move || {
            let _turn = turn;
            walk()
        };
        tokio::task::spawn_blocking(walk).await.map_err(failed)
    }
}

pub(super) fn failed(cause: impl std::fmt::Display) -> Failure {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
}
