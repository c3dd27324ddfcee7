//! The counters of admission control, used for its limits and for metrics.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::quota::Quota;
use super::rejection::Rejection;
use crate::api::memory::Memory;
use crate::api::security::Security;
use crate::model::limits;

/// Plain HTTP handlers get it from the request's extensions.
pub(crate) struct Traffic {
    pub connections: Arc<Quota>,
    pub requests: Arc<Quota>,
    pub streams: Arc<Quota>,
    pub probes: Arc<Quota>,
    /// Probes without a credential. They have their own limit, so that an anonymous caller cannot keep clients from
    /// finding this member.
    pub anonymous_probes: Arc<Quota>,
    pub memory: Arc<Memory>,
    /// Calls that were ended because the caller stopped sending or reading.
    pub stalled: Counter,
    pub refused: Family<[(&'static str, &'static str); 1], Counter>,
    /// By path. A path appears at its first call.
    pub seconds: Family<[(&'static str, String); 1], Histogram>,
}

impl Traffic {
    pub(super) fn new(options: &Security) -> Self {
        let refused = Family::<_, Counter>::default();
        let overloaded =
            refused.get_or_create_owned(&[("reason", Rejection::OutOfMemory.reason())]);
        let available = options.memory_budget - limits::RESERVED_MEMORY_BYTES;
        let traffic = Self {
            memory: Memory::new(available, overloaded),
            stalled: Counter::default(),
            connections: Quota::new("client connections", options.max_connections),
            requests: Quota::new("requests in flight", options.max_requests),
            streams: Quota::new("open streams", options.max_streams),
            probes: Quota::new("health checks in flight", limits::PROBES_IN_FLIGHT),
            anonymous_probes: Quota::new("calls without a credential", limits::PROBES_IN_FLIGHT),
            refused,
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.000_25, 4.0, 9))
            }),
        };
        // Create every series at 0, or Prometheus's `rate` would miss the first rejection.
        for reason in Rejection::REASONS {
            traffic.refused.get_or_create_owned(&[("reason", reason)]);
        }
        traffic
    }
}
