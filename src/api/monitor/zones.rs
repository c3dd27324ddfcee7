//! The metrics that say whether each zone can be lost.

use std::collections::BTreeSet;

use super::page::MetricsPage;
use crate::plan::ZoneExposure;
use crate::state::Placement;
use crate::state::placement::NodeId;

/// `unreachable` is `None` on a member that does not lead, which gives none of these.
#[rustfmt::skip]
pub(super) fn add(page: &mut MetricsPage, exposure: &mut ZoneExposure, placement: &Placement, unreachable: Option<&BTreeSet<NodeId>>) {
    let Some(unreachable) = unreachable else {
        *exposure = ZoneExposure::default();
        return;
    };
    exposure.update(placement, &unreachable.iter().copied().collect());
    let channels = exposure.channels().map(|(zone, count)| (zone, count as f64));
    page.gauges("zone_channels_at_risk", "zone", channels, "Channels that would lose their reads with the zone");
    page.gauge("zones_at_risk", exposure.zones_at_risk(placement), "Zones whose loss would stop reads of a collection that wants two or more replicas");
}
