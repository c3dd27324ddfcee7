//! What the handlers of metrics and of the dashboard share.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;

use super::availability::{self, Availability};
use crate::api::Api;
use crate::api::blocking::BlockingPool;
use crate::api::etcd::Keyspace;
use crate::api::security::CredentialStore;
use crate::plan::ZoneExposure;

pub(super) type HttpError = (StatusCode, String);

/// Clones are cheap.
#[derive(Clone)]
pub(crate) struct Monitor {
    pub(super) api: Api,
    pub(super) keyspace: Keyspace,
    pub(super) credentials: CredentialStore,
    pub(super) availability: Arc<Availability>,
    #[cfg(feature = "dashboard")]
    pub(super) snapshots: Arc<super::dashboard::Snapshots>,
    /// As of the last scrape.
    pub(super) zones: Arc<Mutex<ZoneExposure>>,
    scans: BlockingPool,
}

impl Monitor {
    pub(crate) fn new(api: Api, keyspace: Keyspace, credentials: CredentialStore) -> Self {
        let availability = Arc::new(Availability::new());
        let task = availability::run(api.clone(), availability.clone());
        tokio::spawn(api.stop.clone().run_until_cancelled_owned(task));
        Self {
            availability,
            api,
            keyspace,
            credentials,
            #[cfg(feature = "dashboard")]
            snapshots: Arc::default(),
            zones: Arc::default(),
            scans: BlockingPool::new(1),
        }
    }

    /// Runs a scan of the whole state on a blocking thread. Only one runs at a time, so any number of dashboards and
    /// scrapers use at most one core.
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        self.scans.run(scan).await.map_err(failed)
    }
}

pub(super) fn failed(cause: impl std::fmt::Display) -> HttpError {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
}
