//! A worker's `/metrics`. Every name here is listed in docs/workers.md, and must never be renamed or removed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::status::NodeStatus;
use crate::model::{Kind, Name};

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Counters = Family<Labels, Counter>;

#[rustfmt::skip]
pub(super) fn page(nodes: &[(Name, Arc<Mutex<NodeStatus>>)]) -> String {
    let mut registry = Registry::with_prefix("shardwright_worker");
    let ready: Gauges = add(&mut registry, "ready", "Whether the node serves all that it should");
    let connected: Gauges = add(&mut registry, "connected", "Whether the node has a stream to the leader");
    let lease: Gauges = add(&mut registry, "lease_remaining_seconds", "Time until the node's lease runs out");
    let assignments: Gauges = add(&mut registry, "assignments", "Assignments that the node serves");
    let loads: Gauges = add(&mut registry, "loads_in_flight", "Loads and preparations that are running");
    let failures: Counters = add(&mut registry, "load_failures", "Loads and preparations that failed");
    let lost: Counters = add(&mut registry, "ownerships_lost", "Ownerships that the lease or the release timeout ended");
    for (name, status) in nodes {
        let (status, now) = (status.lock(), Instant::now());
        let (progress, node) = (status.progress, vec![("node", name.to_string())]);
        let remaining = progress.lease_end.unwrap_or(now).saturating_duration_since(now);
        ready.get_or_create(&node).set(f64::from(status.readiness(name, now).is_ok()));
        connected.get_or_create(&node).set(f64::from(progress.connected));
        lease.get_or_create(&node).set(remaining.as_secs_f64());
        loads.get_or_create(&node).set(progress.loads_running as f64);
        failures.get_or_create(&node).inc_by(progress.load_failures);
        lost.get_or_create(&node).inc_by(status.ownerships_lost);
        for (kind, count) in [(Kind::Owner, status.owners), (Kind::Reader, status.readers), (Kind::Segment, status.segments)] {
            let labels = vec![("node", name.to_string()), ("kind", kind.to_string())];
            assignments.get_or_create(&labels).set(count as f64);
        }
    }
    let mut page = String::new();
    // Writing to a string can't fail.
    let _ = text::encode(&mut page, &registry);
    page
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
