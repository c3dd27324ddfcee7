//! Counts moves by service, kind and cause, from the history's events.

use std::collections::HashMap;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::model::history::{CauseKind, Event, HistoryKind};
use crate::model::{Kind, Name};

/// Each has a series from the start, or `rate` would miss its first moves.
const CAUSES: [CauseKind; 15] = [
    CauseKind::Change,
    CauseKind::Commit,
    CauseKind::NodeDied,
    CauseKind::NodeStopped,
    CauseKind::NodeRestarted,
    CauseKind::NodeJoined,
    CauseKind::NodeReturned,
    CauseKind::NodeGaveUp,
    CauseKind::LoadFailed,
    CauseKind::Imbalance,
    CauseKind::Timer,
    CauseKind::Restore,
    CauseKind::Report,
    CauseKind::Gap,
    CauseKind::Unknown,
];

type Labels = [(&'static str, String); 3];

#[derive(Default)]
pub(super) struct Moves(pub Family<Labels, Counter>);

fn labels(service: &Name, kind: Kind, cause: CauseKind) -> Labels {
    let kind = match kind {
        Kind::Owner => "owner",
        Kind::Reader => "reader",
        Kind::Segment => "segment",
    };
    [
        ("service", service.to_string()),
        ("kind", kind.to_owned()),
        ("cause", cause.to_string()),
    ]
}

fn all_labels(service: &Name) -> impl Iterator<Item = Labels> {
    let kinds = [Kind::Owner, Kind::Reader, Kind::Segment].into_iter();
    kinds.flat_map(move |kind| CAUSES.map(|cause| labels(service, kind, cause)))
}

impl Moves {
    pub(super) fn add_service(&self, service: &Name) {
        for labels in all_labels(service) {
            self.0.get_or_create_owned(&labels);
        }
    }

    pub(super) fn remove_service(&self, service: &Name) {
        for labels in all_labels(service) {
            self.0.remove(&labels);
        }
    }

    /// It runs on the thread that applies entries, so it makes labels once for a batch, and not for each event.
    pub(super) fn count(&self, events: &[Event]) {
        let mut counts = HashMap::<_, u64>::new();
        for event in events.iter().filter(|e| e.kind == HistoryKind::Moved) {
            if let Some(assignment) = &event.assignment {
                let key = (
                    Name::or_default(&event.service),
                    assignment.kind,
                    event.cause.kind,
                );
                *counts.entry(key).or_default() += 1;
            }
        }
        for ((service, kind, cause), count) in counts {
            self.0
                .get_or_create(&labels(service, kind, cause))
                .inc_by(count);
        }
    }
}
