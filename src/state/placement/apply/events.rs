//! Appends to the bounded list of recent events, and words the events of the planner's steps.

use std::sync::Arc;

use crate::model::limits;
use crate::state::placement::{
    CollectionId, Event, Node, NodeId, Placement, Reason, Replica, Slot, Step,
};

const MAX_EVENTS: usize = 1_000;
/// The reason given for whatever a user asked for.
pub(super) const REQUESTED: &str = "it was requested";

impl Placement {
    pub(super) fn record(&mut self, event: Event) {
        let last = self.events.get_max();
        let number = last.map_or(1, |(last, _)| last.saturating_add(1));
        self.events.insert(number, Arc::new(event));
        if self.events.len() > MAX_EVENTS
            && let Some(&(oldest, _)) = self.events.get_min()
        {
            self.events.remove(&oldest);
        }
    }

    pub(super) fn record_node(&mut self, at_ms: u64, id: NodeId, what: &str, reason: &str) {
        if let Some(name) = self.node(id).map(Node::name) {
            self.record(Event::new(at_ms, format!("node {name} {what}"), reason).on(name));
        }
    }

    /// The event for a step that is about to be taken.
    pub(super) fn describe_step(&self, at_ms: u64, id: CollectionId, step: &Step) -> Option<Event> {
        let collection = self.collection(id)?;
        let name = |node: NodeId| self.node(node).map(Node::name);
        let holder = |item| {
            self.slot(id, item)
                .and_then(Slot::active)
                .and_then(|a| name(a.node))
        };
        let event =
            |what: String, reason: &str| Event::new(at_ms, what, reason).within(collection.name());
        Some(match *step {
            Step::Place { item, node, reason } => {
                let (thing, to) = (collection.describe(item), name(node)?);
                let what = match holder(item).filter(|&from| from != to) {
                    Some(from) => format!("move {thing} from {from} to {to}"),
                    None => format!("place {thing} on {to}"),
                };
                event(what, reason.text()).on(to)
            }
            Step::Adopt { item, node } => {
                let what = format!("keep {} on {}", collection.describe(item), name(node)?);
                event(what, "the node came back with it").on(name(node)?)
            }
            Step::Cancel { item, reason } => event(
                format!("stop loading {}", collection.describe(item)),
                reason.text(),
            ),
            Step::Retire { item, reason } => {
                let what = format!("release {}", collection.describe(item));
                Event {
                    node: holder(item).cloned(),
                    ..event(what, reason.text())
                }
            }
            Step::SetReplica {
                ref replica,
                reason,
            } => {
                let before = collection.replicas.get(&replica.id);
                let what = describe_replica(before.map(Arc::as_ref), replica);
                event(what, reason.text())
            }
            Step::AddStandby {
                channel,
                node,
                reason,
            } => {
                let what = format!("place a standby of channel {channel} on {}", name(node)?);
                event(what, reason.text()).on(name(node)?)
            }
            Step::DropStandby {
                channel,
                node,
                reason,
            } => {
                let what = format!(
                    "release the standby of channel {channel} on {}",
                    name(node)?
                );
                event(what, reason.text()).on(name(node)?)
            }
            Step::Split {
                channel, reason, ..
            } => event(format!("split channel {channel}"), reason.text()),
            Step::Merge {
                channels: [low, high],
                reason,
            } => event(format!("merge channels {low} and {high}"), reason.text()),
            Step::RemoveReplica { replica } => event(
                format!("remove replica {}", replica.0),
                Reason::Unwanted.text(),
            ),
            Step::Release { .. }
            | Step::Unpin { .. }
            | Step::AdvanceRoute { .. }
            | Step::ClearHome { .. }
            | Step::ClearFailure { .. } => return None,
        })
    }
}

fn describe_replica(before: Option<&Replica>, after: &Replica) -> String {
    let (id, group) = (after.id.0, &after.group);
    match before {
        None => format!("create replica {id} in group {group}"),
        Some(before) if after.retiring && !before.retiring => format!("retire replica {id}"),
        Some(before) if before.group != *group => format!("move replica {id} to group {group}"),
        Some(_) => {
            let rw = after.rw.len() + after.rw_streaming.len();
            let ro = after.ro.len() + after.ro_streaming.len();
            format!("give replica {id} {rw} rw and {ro} ro nodes")
        }
    }
}

impl Step {
    /// Whether the step is recorded as an event. Routine follow-up steps are not.
    pub(super) fn has_event(&self) -> bool {
        !matches!(
            self,
            Self::Release { .. }
                | Self::Unpin { .. }
                | Self::AdvanceRoute { .. }
                | Self::ClearHome { .. }
                | Self::ClearFailure { .. }
        )
    }
}

/// Truncates a node's error text and removes control characters, so that it cannot forge a line in a table or log.
pub(super) fn one_short_line(text: &str) -> String {
    text[..text.floor_char_boundary(limits::LOAD_ERROR_BYTES)].replace(char::is_control, " ")
}
