//! Applies facts: node registrations, expired leases and nodes' reports.

use super::events::one_short_line;
use crate::model::{Amounts, AssignmentId, Incarnation, Name};
use crate::state::placement::{
    AssignmentRef, CollectionId, Event, Fact, Item, NodeId, Phase, Placement, Reported, Slot,
};

impl Placement {
    pub(crate) fn observe(&mut self, at_ms: u64, facts: Vec<Fact>) {
        for fact in facts {
            self.clear_cause();
            match fact {
                Fact::Registered {
                    spec,
                    incarnation,
                    stopping,
                    opens_window,
                } => {
                    let service = spec.service().clone();
                    // A node that is expected back has a place to return to.
                    let record = self.node_record(spec.name.as_str());
                    let opens_window =
                        opens_window && record.is_none_or(|node| !self.meta.in_grace(node.id));
                    if self.register(at_ms, *spec, incarnation, stopping) && opens_window {
                        self.set_window(&service, true);
                    }
                }
                Fact::Stopping { node, incarnation } => self.begin_stop(at_ms, node, incarnation),
                Fact::LeaseEnded {
                    node,
                    incarnation,
                    goodbye,
                } => {
                    self.end_lease(at_ms, node, incarnation, goodbye);
                }
                Fact::Reports {
                    node,
                    incarnation,
                    reports,
                } if self.is_live(node, incarnation) && !self.is_lost(node) => {
                    for (id, reported) in reports {
                        self.apply_report(at_ms, node, id, reported);
                    }
                }
                Fact::WindowClosed => self.close_window(&Name::default_name()),
                Fact::ServiceWindowClosed { service } => self.close_window(&service),
                Fact::OldLeasesExpired { generation }
                    if generation == self.meta.lease_generation =>
                {
                    self.meta.former_lease_ms = None;
                    if std::mem::take(&mut self.meta.owners_on_hold) {
                        self.bump_topology();
                    }
                }
                Fact::Resources {
                    node,
                    incarnation,
                    resources,
                    ranges,
                } => self.set_resources(node, incarnation, resources, ranges),
                Fact::Weights { weights } => self.set_weights(weights),
                Fact::Restarting {
                    node,
                    incarnation,
                    grace_ms,
                } => self.begin_restart(at_ms, node, incarnation, grace_ms),
                Fact::TimeLeft { node, countdown } => self.count_down(at_ms, node, countdown),
                Fact::Teardown { limit } => self.tear_down(limit as usize),
                Fact::Reports { .. } | Fact::OldLeasesExpired { .. } => {}
            }
        }
    }

    pub(super) fn is_live(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.node(node)
            .is_some_and(|node| node.is_up() && node.incarnation == incarnation)
    }

    fn apply_report(&mut self, at_ms: u64, node: NodeId, id: AssignmentId, reported: Reported) {
        let holdings = self.holdings.get(&node);
        let Some(&held) = holdings.and_then(|holdings| holdings.held.get(&id)) else {
            return;
        };
        let (collection, item, phase) = (held.collection, held.item, held.phase);
        self.note_report(node, id, phase, &reported);
        if phase.is_standby() {
            return self.apply_standby_report(at_ms, node, id, held, reported);
        }
        if (&reported, phase) == (&Reported::Serving, Phase::Granted) {
            self.record_takeover(at_ms, node, held);
        }
        match (reported, phase, item.is_owner()) {
            (_, Phase::Fenced, _) => {}
            // All but the first come from a standby that was promoted before it was warm.
            (
                Reported::Prepared
                | Reported::Behind
                | Reported::FarBehind
                | Reported::CatchUpFailed(_),
                Phase::Loading,
                true,
            ) => {
                self.edit_slot(collection, item, |slot| slot.set_phase(id, Phase::Prepared));
            }
            (Reported::Serving, Phase::Granted, true)
            | (Reported::Serving, Phase::Loading, false) => {
                self.edit_slot(collection, item, |slot| slot.serve(id));
            }
            (Reported::Failed(error), _, _) if !phase.is_leaving() => {
                let error = one_short_line(&error);
                self.record_failure(at_ms, node, &held, &error);
                self.edit_slot(collection, item, |slot| slot.fail(id, node, error));
            }
            (Reported::Released | Reported::Failed(_), _, _) => {
                self.edit_slot(collection, item, |slot| slot.end(id));
            }
            _ => {}
        }
    }

    fn set_resources(
        &mut self,
        id: NodeId,
        incarnation: Incarnation,
        resources: Amounts,
        ranges: bool,
    ) {
        let differs = self
            .node(id)
            .is_some_and(|n| n.spec.resources != resources || n.spec.ranges != ranges);
        if differs && self.is_live(id, incarnation) {
            self.edit_node(id, |node| {
                (node.spec.resources, node.spec.ranges) = (resources, ranges)
            });
        }
    }

    fn set_weights(&mut self, weights: Vec<(CollectionId, Item, Amounts)>) {
        for (id, item, weight) in weights {
            let slot = self.collection(id).and_then(|c| c.slots.get(&item));
            if slot.is_some_and(|slot| slot.target().is_some()) {
                self.edit_slot(id, item, |slot| slot.weight = weight);
            }
        }
    }

    fn record_failure(&mut self, at_ms: u64, node: NodeId, held: &AssignmentRef, error: &str) {
        if let (Some(collection), Some(node)) = (self.collection(held.collection), self.node(node))
        {
            let what = format!(
                "{} failed to load {}",
                node.name(),
                collection.describe(held.item)
            );
            self.record(
                Event::new(at_ms, what, error)
                    .within(collection.name())
                    .on(node.name()),
            );
        }
    }
}

impl Slot {
    fn fail(&mut self, id: AssignmentId, node: NodeId, error: String) {
        self.assignments.retain(|a| a.id != id);
        self.failure.get_or_insert_default().add(node, error);
    }
}
