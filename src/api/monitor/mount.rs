//! Puts the monitoring routes on a member's port.

use axum::Router;
use axum::routing::get;

use super::{Monitor, health, metrics, reflection};
use crate::api::listener::Services;
use crate::api::security::etcd_login;

impl Monitor {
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
}
