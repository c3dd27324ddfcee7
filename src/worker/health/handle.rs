//! The handle through which a program reads its workers' health.

use std::collections::BTreeMap;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::status::NodeStatus;
use super::{metrics, server};
use crate::model::Name;

/// The driver holds the only strong reference to a status, so it is gone once the worker has ended or panicked.
type Nodes = BTreeMap<Name, Weak<Mutex<NodeStatus>>>;

/// The health of the workers that were started with it, for an orchestrator. Clones share it.
///
/// ```no_run
/// # use shardwright::worker::{Handler, Health, Worker};
/// # async fn run(client: shardwright::Client, handler: impl Handler) -> Result<(), Box<dyn std::error::Error>> {
/// let health = Health::new();
/// let worker = Worker::builder("w1").health(&health).start(&client, handler)?;
/// tokio::spawn(health.serve(tokio::net::TcpListener::bind("127.0.0.1:9100").await?));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<Mutex<Nodes>>);

// No user code runs under its locks. `WorkerBuilder` holds one, and must stay unwind safe.
impl UnwindSafe for Health {}
impl RefUnwindSafe for Health {}

/// Why a worker does not serve all that it should, as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotReady(String);

impl Health {
    /// One that has no worker yet. Pass it to [`WorkerBuilder::health`](crate::worker::WorkerBuilder::health).
    pub fn new() -> Self {
        Self::default()
    }

    /// False once one of its workers has ended. The cluster plays no part, so an outage restarts no process.
    pub fn is_alive(&self) -> bool {
        self.nodes().iter().all(|(_, status)| status.is_some())
    }

    /// Whether each of its workers serves all that it should. One that is ready and serves something stays ready
    /// while it loads more. One that is stopping is not ready. One that has lost its lease is ready only if it was
    /// before, and still serves readers or segments.
    pub fn readiness(&self) -> Result<(), NotReady> {
        let nodes = self.nodes();
        if nodes.is_empty() {
            return Err(NotReady("no worker has started".into()));
        }
        nodes.into_iter().try_for_each(|(name, status)| {
            let readiness = match status {
                Some(status) => status.lock().readiness(&name, Instant::now()),
                None => Err(format!("node {name} has ended")),
            };
            readiness.map_err(NotReady)
        })
    }

    /// The metrics of its running workers, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let nodes = self.nodes().into_iter();
        let running = nodes.filter_map(|(name, status)| Some((name, status?)));
        metrics::page(&running.collect::<Vec<_>>())
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` over HTTP/1, with no authentication, until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        server::serve(listener, move |path| {
            Some(match path {
                "/healthz" if self.is_alive() => Ok(server::Page::Ok),
                "/healthz" => Err("a worker has ended".into()),
                "/readyz" => self
                    .readiness()
                    .map(|()| server::Page::Ok)
                    .map_err(|why| why.0),
                "/metrics" => Ok(server::Page::Metrics(self.metrics())),
                _ => return None,
            })
        })
        .await;
    }

    /// It replaces an earlier worker with the same id.
    pub(in crate::worker) fn add(&self, node: Name) -> Arc<Mutex<NodeStatus>> {
        let status: Arc<Mutex<NodeStatus>> = Arc::default();
        self.0.lock().insert(node, Arc::downgrade(&status));
        status
    }

    fn nodes(&self) -> Vec<(Name, Option<Arc<Mutex<NodeStatus>>>)> {
        let nodes = self.0.lock();
        let nodes = nodes.iter();
        (nodes.map(|(name, status)| (name.clone(), status.upgrade()))).collect()
    }
}
