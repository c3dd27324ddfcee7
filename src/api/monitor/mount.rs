//! Puts the monitoring routes on a member's port.

use axum::Router;
use axum::routing::get;

use super::{Monitor, health, metrics, reflection};
use crate::api::listener::Services;

impl Monitor {
    /// Call this after all other services are added, so that the health service knows their names.
    pub(crate) fn mount(self, services: Services) -> Services {
        let consensus = &self.api.consensus;
        let router = Router::new().route("/metrics", get(metrics::serve));
        #[cfg(feature = "dashboard")]
        let router = router.merge(super::dashboard::routes());
        let router = router
            .with_state(self.clone())
            .merge(self.keyspace.http_routes())
            .merge(health::routes(consensus, !self.credentials.authenticates()));
        let health = health::service(consensus.clone(), services.names());
        reflection::add(services)
            .add_service(health)
            .add_service(self.keyspace.auth_service(self.credentials.clone()))
            .add_http(router)
    }
}
