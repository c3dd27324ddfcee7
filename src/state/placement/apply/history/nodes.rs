//! The events of nodes, and the faults that their items are followed back to.

use std::sync::Arc;

use super::super::events::one_short_line;
use super::recorder::Recorder;
use crate::model::history::{Cause, CauseKind, Event, HistoryKind};
use crate::model::{AssignmentId, Name, NodeSpec};
use crate::state::placement::causes::{NodePart, Subject};
use crate::state::placement::{Node, NodeId, Phase, Placement, Reported};

impl Recorder {
    pub(super) fn node_event(
        &mut self,
        kind: HistoryKind,
        spec: &NodeSpec,
        cause: &Arc<Cause>,
    ) -> &mut Event {
        let event = self.event(kind, cause.clone());
        (event.service, event.node) = (Some(spec.service().clone()), Some(spec.name.clone()));
        event
    }

    /// Remembers why a service's nodes or items last changed.
    pub(super) fn disturb(&mut self, placement: &Placement, subject: Subject, cause: &Arc<Cause>) {
        if self
            .causes
            .subjects
            .insert(subject.clone(), cause.clone())
            .is_some()
        {
            return;
        }
        // A service has no record to be deleted with, so those that are gone are forgotten when another comes.
        let services = placement.service_names();
        let known = self.causes.subjects.range(..Subject::Replicas).rev();
        let known = known
            .map(|(known, _)| known)
            .skip_while(|known| matches!(known, Subject::Database(_)));
        let known = known.map_while(|known| Some((known, service_of(known)?)));
        let gone = known.filter(|(known, name)| **known != subject && !services.contains(name));
        for gone in Vec::from_iter(gone.map(|(known, _)| known.clone())) {
            self.causes.subjects.remove(&gone);
        }
    }

    fn disturb_nodes(&mut self, placement: &Placement, spec: &NodeSpec, cause: &Arc<Cause>) {
        self.disturb(placement, Subject::Nodes(spec.service().clone()), cause);
    }

    /// The cause of the node's stop, if it has announced one.
    fn announced_stop(&self, node: &Node) -> Option<Arc<Cause>> {
        self.causes
            .of_node(node.id, NodePart::Stop)
            .filter(|_| node.stopping)
    }
}

fn service_of(subject: &Subject) -> Option<&Name> {
    match subject {
        Subject::Nodes(service) | Subject::Items(service) => Some(service),
        _ => None,
    }
}

impl Placement {
    /// Call before the node's record is replaced.
    pub(in super::super) fn note_registration(
        &mut self,
        id: NodeId,
        spec: &NodeSpec,
        stopping: bool,
        how: &str,
    ) {
        self.note(|placement, recorder| {
            let known = placement.node(id);
            let cause = match known.filter(|node| node.is_up()) {
                Some(node) => {
                    let how = Some("a new process took its place");
                    let cause = recorder.node_cause(CauseKind::NodeRestarted, &spec.name, how);
                    if !placement.is_lost(id) {
                        let loss = recorder.announced_stop(node).unwrap_or(cause.clone());
                        recorder
                            .causes
                            .set(Subject::Node(id, NodePart::Loss), &loss);
                    }
                    cause
                }
                None => recorder.node_cause(CauseKind::NodeJoined, &spec.name, Some(how)),
            };
            if known.is_none() {
                let of_node =
                    |subject: &Subject| matches!(subject, Subject::Node(node, _) if *node == id);
                recorder
                    .causes
                    .forget(Subject::Node(id, NodePart::Spec), of_node);
            }
            if stopping {
                let stop = recorder.node_cause(CauseKind::NodeStopped, &spec.name, None);
                recorder
                    .causes
                    .set(Subject::Node(id, NodePart::Stop), &stop);
            }
            recorder
                .causes
                .set(Subject::Node(id, NodePart::Spec), &cause);
            recorder.disturb_nodes(placement, spec, &cause);
            recorder.node_event(HistoryKind::NodeUp, spec, &cause);
        });
    }

    /// Call after a node has said that it is stopping.
    pub(in super::super) fn note_stop(&mut self, id: NodeId) {
        self.note_node(id, |placement, recorder, node| {
            let (kind, detail) = match placement.meta.in_grace(id) {
                true => (
                    CauseKind::NodeRestarted,
                    Some("it stopped with a grace period"),
                ),
                false => (CauseKind::NodeStopped, None),
            };
            let cause = recorder.node_cause(kind, node.name(), detail);
            recorder
                .causes
                .set(Subject::Node(id, NodePart::Stop), &cause);
            recorder.disturb_nodes(placement, &node.spec, &cause);
            recorder.node_event(HistoryKind::NodeStopping, &node.spec, &cause);
        });
    }

    /// Call before a node whose lease has ended is marked down.
    pub(in super::super) fn note_death(&mut self, id: NodeId, goodbye: bool) {
        self.note_node(id, |placement, recorder, node| {
            let stop = recorder.announced_stop(node).filter(|_| goodbye);
            let how = if goodbye {
                "its process ended"
            } else {
                "its lease ran out"
            };
            let cause = stop.unwrap_or_else(|| {
                recorder.node_cause(CauseKind::NodeDied, node.name(), Some(how))
            });
            recorder.disturb_nodes(placement, &node.spec, &cause);
            recorder.node_event(HistoryKind::NodeDown, &node.spec, &cause);
            recorder.cause = Some(cause);
        });
    }

    /// Call before a node is marked down or removed. What it holds is followed back to the cause in effect.
    pub(in super::super) fn note_loss(&mut self, id: NodeId) {
        self.note_node(id, |placement, recorder, node| {
            // A node that is still being torn down has been given nothing since its last loss.
            if let Some(cause) = recorder
                .cause
                .take()
                .filter(|_| node.is_up() && !placement.is_lost(id))
            {
                recorder
                    .causes
                    .set(Subject::Node(id, NodePart::Loss), &cause);
            }
        });
    }

    /// Call before version 1's teardown of a node.
    pub(in super::super) fn note_teardown(&mut self, id: NodeId) {
        self.note(|_, recorder| recorder.losing = Some(id));
    }

    /// Records that a node's permit or grace period has run out.
    pub(in super::super) fn note_timeout(&mut self, id: NodeId, kind: HistoryKind, why: &str) {
        self.note_node(id, |_, recorder, node| {
            let cause = recorder.node_cause(CauseKind::Timer, node.name(), Some(why));
            recorder.node_event(kind, &node.spec, &cause);
        });
    }

    pub(in super::super) fn note_ready(&mut self, id: NodeId) {
        self.note_node(id, |_, recorder, node| {
            let cause = recorder.node_cause(CauseKind::NodeReturned, node.name(), None);
            recorder.node_event(HistoryKind::NodeReady, &node.spec, &cause);
        });
    }

    /// Call before a report is applied to an assignment that is in `phase`.
    pub(in super::super) fn note_report(
        &mut self,
        node: NodeId,
        id: AssignmentId,
        phase: Phase,
        reported: &Reported,
    ) {
        let (kind, detail) = match reported {
            _ if phase.is_leaving() => return,
            Reported::Failed(error) | Reported::CatchUpFailed(error) => {
                (CauseKind::LoadFailed, Some(one_short_line(error)))
            }
            Reported::FarBehind => (CauseKind::LoadFailed, Some("it fell far behind".to_owned())),
            Reported::Released => (CauseKind::NodeGaveUp, None),
            Reported::Prepared | Reported::Serving | Reported::Behind => return,
        };
        // A promoted standby's late word on its lag only says that it is prepared.
        if !phase.is_standby()
            && matches!(reported, Reported::FarBehind | Reported::CatchUpFailed(_))
        {
            return;
        }
        self.note_node(node, |_, recorder, node| {
            let stop = recorder
                .announced_stop(node)
                .filter(|_| kind == CauseKind::NodeGaveUp);
            let cause =
                stop.unwrap_or_else(|| recorder.node_cause(kind, node.name(), detail.as_deref()));
            recorder.fault = Some((id, cause));
        });
    }

    pub(super) fn note_node(&mut self, id: NodeId, note: impl FnOnce(&Self, &mut Recorder, &Node)) {
        self.note(|placement, recorder| {
            if let Some(node) = placement.node(id) {
                note(placement, recorder, node);
            }
        });
    }
}
