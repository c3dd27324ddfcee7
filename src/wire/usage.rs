//! Amounts of resources and reports of their use, to and from protobuf.

use std::collections::BTreeMap;

use super::FromWire;
use super::v1 as pb;
use crate::model::protocol::Usage;
use crate::model::view::{Quantity, ResourceUse};
use crate::model::{Amounts, AssignmentId, Error, KeyHistogram, limits};

impl From<Usage> for pb::Usage {
    fn from(
        Usage {
            reports,
            histograms,
            refused,
        }: Usage,
    ) -> Self {
        let report = |(id, uses): (AssignmentId, Amounts)| pb::UsageReport {
            id: id.0,
            uses: uses.to_numbers(),
        };
        let histogram = |(id, keys): (AssignmentId, KeyHistogram)| pb::KeyHistogram {
            id: id.0,
            ..keys.into()
        };
        Self {
            reports: reports.into_iter().map(report).collect(),
            histograms: histograms.into_iter().map(histogram).collect(),
            refused,
        }
    }
}

/// A bad report is counted, and does not end the stream that the node's lease depends on.
impl From<pb::Usage> for Usage {
    fn from(usage: pb::Usage) -> Self {
        let sent = usage.reports.len() + usage.histograms.len();
        let reports = usage
            .reports
            .into_iter()
            .take(limits::LOAD_REPORTS_PER_MESSAGE);
        let parse = |report: pb::UsageReport| {
            Some((AssignmentId(report.id), Usage::parse(report.uses).ok()?))
        };
        let reports: Vec<_> = reports.filter_map(parse).collect();
        let histograms = usage
            .histograms
            .into_iter()
            .take(limits::HISTOGRAMS_PER_MESSAGE);
        let parse = |keys: pb::KeyHistogram| {
            Some((AssignmentId(keys.id), KeyHistogram::from_wire(keys).ok()?))
        };
        let histograms: Vec<_> = histograms.filter_map(parse).collect();
        Self {
            refused: usage
                .refused
                .saturating_add((sent - reports.len() - histograms.len()) as u32),
            histograms,
            reports,
        }
    }
}

pub(crate) fn numbers(quantities: BTreeMap<String, Quantity>) -> BTreeMap<String, f64> {
    let entries = quantities.into_iter();
    entries.map(|(name, value)| (name, value.get())).collect()
}

pub(crate) fn quantities(numbers: BTreeMap<String, f64>) -> BTreeMap<String, Quantity> {
    let entries = numbers.into_iter();
    entries.map(|(name, value)| (name, value.into())).collect()
}

impl FromWire for BTreeMap<String, Quantity> {
    type Wire = BTreeMap<String, f64>;

    fn from_wire(wire: Self::Wire) -> Result<Self, Error> {
        Ok(quantities(wire))
    }
}

impl From<pb::ResourceUse> for ResourceUse {
    fn from(pb::ResourceUse { used, amount, old }: pb::ResourceUse) -> Self {
        Self {
            used: used.into(),
            amount: amount.map(Into::into),
            old,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_reports_are_counted_and_the_others_kept() {
        let report = |cpu| pb::UsageReport {
            id: 7,
            uses: [("cpu".to_owned(), cpu)].into(),
        };
        let mut reports = Vec::from([0.5, -1.0, f64::NAN, f64::INFINITY, 1e19].map(report));
        reports.push(pb::UsageReport::default());
        let usage = Usage::from(pb::Usage {
            reports,
            histograms: vec![pb::KeyHistogram::default()],
            refused: 1,
        });
        let kept = (AssignmentId(7), Amounts::parse([("cpu", 0.5)]).unwrap());
        assert_eq!((usage.reports, usage.refused), (vec![kept], 7));
    }
}
