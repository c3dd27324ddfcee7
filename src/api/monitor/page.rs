//! Builds the text of one Prometheus scrape from plain values.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text;
use prometheus_client::encoding::{EncodeCounterValue, EncodeGaugeValue};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Names get the prefix `shardwright_`, and help texts a full stop.
pub(super) struct MetricsPage(Registry);

pub(super) trait Number: std::fmt::Debug + Send + Sync + 'static {}
impl Number for u64 {}
impl Number for i64 {}
impl Number for usize {}
impl Number for f64 {}

impl MetricsPage {
    pub(super) fn new() -> Self {
        Self(Registry::with_prefix("shardwright"))
    }

    pub(super) fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    pub(super) fn gauge(&mut self, name: &str, value: impl Number + EncodeGaugeValue, help: &str) {
        self.add(name, help, ConstGauge::new(value));
    }

    pub(super) fn flag(&mut self, name: &str, value: bool, help: &str) {
        self.gauge(name, u64::from(value), help);
    }

    /// The name gets the suffix `_total`.
    pub(super) fn counter(
        &mut self,
        name: &str,
        value: impl Number + EncodeCounterValue,
        help: &str,
    ) {
        self.add(name, help, ConstCounter::new(value));
    }

    /// Label values are not escaped, so they must be validated names and not free text.
    pub(super) fn gauges(
        &mut self,
        name: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl ToString, f64)>,
        help: &str,
    ) {
        let labelled = values
            .into_iter()
            .map(|(key, value)| ([(label, key.to_string())], value));
        self.labelled_gauges(name, labelled, help);
    }

    /// Like [`Self::gauges`], with several labels.
    pub(super) fn labelled_gauges<const N: usize>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = ([(&'static str, String); N], f64)>,
        help: &str,
    ) {
        let family = Family::<_, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        self.add(name, help, family);
    }

    pub(super) fn finish(self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.0)?;
        Ok(page)
    }
}
