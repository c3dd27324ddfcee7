//! The size of each service.

use super::page::MetricsPage;
use crate::api::views;
use crate::state::Placement;

#[rustfmt::skip]
pub(super) fn write(page: &mut MetricsPage, placement: &Placement) {
    let services = views::services(placement);
    page.gauges("service_nodes_up", "service", services.iter().map(|s| (&s.name, f64::from(s.nodes_up))), "A service's nodes that are not down");
    page.gauges("service_collections", "service", services.iter().map(|s| (&s.name, f64::from(s.collections))), "A service's collections");
}
