//! The series of each service, which the leader's task adds to and a scrape reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use super::moves::Moves;
use super::tracker::{Counts, Ended};
use crate::api::monitor::page::MetricsPage;
use crate::model::Name;
use crate::state::Placement;

const BUCKETS: [f64; 13] = [
    0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0,
];

type Labels = [(&'static str, String); 1];
type Seconds = Family<Labels, Counter<f64, AtomicU64>>;

/// They rise only while this member leads, so the sum over the members is the cluster's figure.
pub(in crate::api::monitor) struct Availability {
    need_owner: Seconds,
    without_owner: Seconds,
    need_route: Seconds,
    without_route: Seconds,
    handovers: Family<Labels, Histogram>,
    owner_gaps: Family<Labels, Histogram>,
    pub(super) moves: Moves,
    /// The services that have series.
    services: Mutex<BTreeSet<Name>>,
    /// `None` unless this member leads.
    counts: Mutex<Option<BTreeMap<Name, Counts>>>,
}

fn labels(service: &Name) -> Labels {
    [("service", service.to_string())]
}

impl Availability {
    pub(in crate::api::monitor) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS);
        Self {
            need_owner: Seconds::default(),
            without_owner: Seconds::default(),
            need_route: Seconds::default(),
            without_route: Seconds::default(),
            handovers: Family::new_with_constructor(histogram),
            owner_gaps: Family::new_with_constructor(histogram),
            moves: Moves::default(),
            services: Mutex::default(),
            counts: Mutex::default(),
        }
    }

    pub(super) fn set_counts(&self, counts: Option<BTreeMap<Name, Counts>>) {
        *self.counts.lock() = counts;
    }

    /// Records that the service's `counts` held for `time`. A channel counts once it has first been served.
    pub(super) fn add_time(&self, service: &Name, counts: Counts, time: Duration) {
        let labels = labels(service);
        for (family, channels) in [
            (
                &self.need_owner,
                counts.need_owner.saturating_sub(counts.first_owner),
            ),
            (
                &self.without_owner,
                counts.without_owner.saturating_sub(counts.first_owner),
            ),
            (
                &self.need_route,
                counts.need_route.saturating_sub(counts.first_route),
            ),
            (
                &self.without_route,
                counts.without_route.saturating_sub(counts.first_route),
            ),
        ] {
            let seconds = channels as f64 * time.as_secs_f64();
            family.get_or_create(&labels).inc_by(seconds);
        }
    }

    pub(super) fn observe(&self, service: &Name, ended: Ended) {
        let (family, time) = match ended {
            Ended::Handover(time) => (&self.handovers, time),
            Ended::OwnerGap(time) => (&self.owner_gaps, time),
        };
        let histogram = family.get_or_create(&labels(service));
        histogram.observe(time.as_secs_f64());
    }

    /// Gives every service its series. They start at zero on every member, or `rate` would miss a new leader's first
    /// figures. Those of a service that no longer exists are removed.
    pub(super) fn match_services(&self, placement: &Placement) {
        let names = BTreeSet::from_iter(placement.service_names().into_iter().cloned());
        let mut known = self.services.lock();
        let seconds = [
            &self.need_owner,
            &self.without_owner,
            &self.need_route,
            &self.without_route,
        ];
        let histograms = [&self.handovers, &self.owner_gaps];
        for service in known.difference(&names) {
            let labels = labels(service);
            self.moves.remove_service(service);
            for family in seconds {
                family.remove(&labels);
            }
            for family in histograms {
                family.remove(&labels);
            }
        }
        for service in names.difference(&known) {
            let labels = labels(service);
            self.moves.add_service(service);
            for family in seconds {
                family.get_or_create_owned(&labels);
            }
            for family in histograms {
                family.get_or_create_owned(&labels);
            }
        }
        *known = names;
    }

    #[rustfmt::skip]
    pub(in crate::api::monitor) fn write(&self, page: &mut MetricsPage, placement: &Placement, is_leader: bool) {
        self.match_services(placement);
        page.add("service_owner_wanted_seconds", "Time for which channels have needed an owner, summed over the channels", self.need_owner.clone());
        page.add("service_without_owner_seconds", "Time for which channels have had no reachable owner, summed over the channels", self.without_owner.clone());
        page.add("service_route_wanted_seconds", "Time for which channels have been loaded for reading, summed over the channels", self.need_route.clone());
        page.add("service_without_route_seconds", "Time for which loaded channels have had no complete route, summed over the channels", self.without_route.clone());
        page.add("service_handover_seconds", "Time from the decision to move an owner until the new one serves", self.handovers.clone());
        page.add("service_owner_gap_seconds", "Time that a channel went without an owner, in a hand-over or a failure", self.owner_gaps.clone());
        page.add("service_moves", "Owners, readers and segments that a node has taken on", self.moves.0.clone());
        let Some(counts) = self.counts.lock().clone().filter(|_| is_leader) else { return };
        let by_service = |figure: fn(&Counts) -> u64| {
            let names = placement.service_names().into_iter();
            Vec::from_iter(names.map(|name| (name, counts.get(name).map_or(0, figure) as f64)))
        };
        page.gauges("service_channels_without_owner", "service", by_service(|c| c.without_owner), "A service's channels that no reachable owner serves");
        page.gauges("service_channels_without_route", "service", by_service(|c| c.without_route), "A service's loaded channels that have no complete route through reachable nodes");
    }
}
