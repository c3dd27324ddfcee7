//! The events of what users ask for, and what each change is remembered as the cause of.

use std::sync::Arc;

use super::recorder::Recorder;
use crate::model::change::Change;
use crate::model::history::{Actor, Attempt, Cause, CauseKind, Event, HistoryKind};
use crate::model::{Error, Name};
use crate::state::placement::causes::{NodePart, Part, Subject};
use crate::state::placement::{Collection, CollectionId, Item, Node, Placement};
use crate::state::record::differences;

/// Who made a version of a channel is remembered until the channel is this many versions further.
pub(super) const VERSIONS_REMEMBERED: u64 = 128;

impl Placement {
    /// [`Self::change`], with its events.
    pub(in crate::state) fn change_by(
        &mut self,
        at_ms: u64,
        actor: Option<Actor>,
        change: Change,
    ) -> Result<Vec<String>, Error> {
        let before = self.clone();
        let is_manifest = matches!(change, Change::Apply { .. });
        let unpinned = match &change {
            Change::Unpin { collection } => {
                self.collection_named(collection).ok().map(Collection::id)
            }
            _ => None,
        };
        self.note(|placement, recorder| {
            for attempt in attempts(&change) {
                recorder.cause = Some(recorder.record_attempt(placement, actor.clone(), attempt));
            }
        });
        // Applying may take the cause.
        let cause = self
            .recording
            .recorder
            .as_ref()
            .and_then(|recorder| recorder.cause.clone());
        let warnings = match self.change(at_ms, change) {
            Ok(warnings) => warnings,
            Err(error) => {
                *self = before;
                return Err(error);
            }
        };
        self.note(|after, recorder| {
            let Some(cause) = &cause else { return };
            recorder.remember_settings(&before, after, cause);
            for (_, old, new) in differences(&before.nodes, &after.nodes) {
                if let Some((old, new)) = old.zip(new) {
                    recorder.remember_node(after, old, new, cause);
                }
            }
            for (_, old, new) in differences(&before.collections, &after.collections) {
                let Some(new) = new else { continue };
                let changed = recorder.remember_collection(old.map(Arc::as_ref), new, cause);
                if changed || unpinned == Some(new.id()) {
                    recorder.disturb(after, Subject::Items(new.info.service().clone()), cause);
                }
            }
            if is_manifest {
                for change in before.changes_by_manifest(after) {
                    let attempt = change.attempt();
                    let command: Arc<str> = attempt.command.as_str().into();
                    let event = recorder.request_event(after, cause.clone(), attempt);
                    event.detail = Some(command);
                }
            }
        });
        Ok(warnings)
    }

    /// Records an attempt that was refused, or that changed something other than placement.
    pub(in crate::state) fn audit(&mut self, actor: Option<Actor>, attempt: Attempt) {
        self.note(|placement, recorder| _ = recorder.record_attempt(placement, actor, attempt));
    }

    /// Call when a collection's record is deleted.
    pub(in super::super) fn forget_causes(&mut self, id: CollectionId) {
        self.note(|_, recorder| {
            let within =
                |subject: &Subject| matches!(subject, Subject::Collection(of, _) if *of == id);
            recorder
                .causes
                .forget(Subject::Collection(id, Part::Creation), within);
            recorder
                .causes
                .forget_moves(id, Item::Owner { channel: 0 }, usize::MAX, |_| true);
        });
    }
}

/// A change of several nodes has an event for each.
fn attempts(change: &Change) -> Vec<Attempt> {
    let each = |nodes: &[Name], one: &dyn Fn(Vec<Name>) -> Change| {
        let nodes = nodes.iter().take(crate::model::limits::NODES);
        Vec::from_iter(nodes.map(|node| one(vec![node.clone()]).attempt()))
    };
    match *change {
        Change::Permit { ref nodes, ttl_ms } => {
            each(nodes, &|nodes| Change::Permit { nodes, ttl_ms })
        }
        Change::Unpermit { ref nodes } => each(nodes, &|nodes| Change::Unpermit { nodes }),
        _ => vec![change.attempt()],
    }
}

impl Recorder {
    fn record_attempt(
        &mut self,
        placement: &Placement,
        actor: Option<Actor>,
        attempt: Attempt,
    ) -> Arc<Cause> {
        let cause = self
            .cause(CauseKind::Change)
            .with_detail(attempt.command.as_str());
        let cause = Arc::new(Cause { actor, ..cause });
        self.request_event(placement, cause.clone(), attempt);
        cause
    }

    /// Adds an event that concerns what the attempt names.
    fn request_event(
        &mut self,
        placement: &Placement,
        cause: Arc<Cause>,
        attempt: Attempt,
    ) -> &mut Event {
        let collection = attempt
            .collection
            .as_ref()
            .and_then(|name| placement.collection_named(name).ok());
        let node = attempt
            .node
            .as_ref()
            .and_then(|name| placement.node_record(name.as_str()));
        let service = collection
            .map(|c| c.info.service())
            .or(node.map(Node::service));
        let kind = match attempt.refusal {
            Some(_) => HistoryKind::Refused,
            None => HistoryKind::Change,
        };
        let event = self.event(kind, cause);
        event.service = attempt.service.or(service.cloned());
        (event.collection, event.channel, event.node) =
            (attempt.collection, attempt.channel, attempt.node);
        event.detail = attempt.refusal.map(Into::into);
        event
    }

    fn remember_settings(&mut self, before: &Placement, after: &Placement, cause: &Arc<Cause>) {
        let (old, new) = (&before.meta.settings, &after.meta.settings);
        let balancing = old.balancer != new.balancer
            || before.meta.balance_paused != after.meta.balance_paused
            || before.meta.disabled_checkers != after.meta.disabled_checkers;
        let groups = differences(&before.groups, &after.groups).next().is_some();
        for (subject, changed) in [
            (
                Subject::Replicas,
                old.replicas != new.replicas || old.groups != new.groups,
            ),
            (Subject::Zones, old.spread_by != new.spread_by),
            (Subject::Groups, groups),
            (Subject::Balancing, balancing),
        ] {
            if changed {
                self.causes.set(subject, cause);
            }
        }
        for (name, _, config) in differences(&before.databases, &after.databases) {
            let subject = Subject::Database(name.clone());
            match config {
                Some(_) => self.causes.set(subject, cause),
                None => _ = self.causes.subjects.remove(&subject),
            }
        }
    }

    fn remember_node(&mut self, placement: &Placement, old: &Node, new: &Node, cause: &Arc<Cause>) {
        for (part, changed) in [
            (NodePart::Spec, old.labels() != new.labels()),
            (NodePart::Group, old.group != new.group),
            (NodePart::Drain, old.drained != new.drained),
            (NodePart::Cordon, old.cordoned != new.cordoned),
        ] {
            if changed {
                self.causes.set(Subject::Node(new.id, part), cause);
            }
        }
        self.disturb(placement, Subject::Nodes(new.service().clone()), cause);
    }

    /// Returns whether the collection's policy changed.
    fn remember_collection(
        &mut self,
        old: Option<&Collection>,
        new: &Collection,
        cause: &Arc<Cause>,
    ) -> bool {
        let (id, is) = (new.id(), &new.info);
        let was = old.map(|old| &old.info);
        let parts = [
            (Part::Creation, was.is_none()),
            (
                Part::Load,
                was.map_or(is.loaded, |was| {
                    (&was.load, was.loaded, was.dropped) != (&is.load, is.loaded, is.dropped)
                }),
            ),
            (
                Part::Properties,
                was.is_some_and(|was| was.properties != is.properties),
            ),
            (
                Part::Reshard,
                is.reshard.is_some() && was.is_some_and(|was| was.reshard != is.reshard),
            ),
        ];
        for (part, _) in parts.iter().filter(|(_, changed)| *changed) {
            self.causes.set(Subject::Collection(id, *part), cause);
        }
        let versions = old
            .into_iter()
            .flat_map(|old| differences(&old.channel_versions, &new.channel_versions));
        for (&channel, _, latest) in versions {
            let Some(latest) = latest else { continue };
            let subject = |version| Subject::Collection(id, Part::Version(channel, version));
            let oldest = subject(latest.version.saturating_sub(VERSIONS_REMEMBERED));
            self.causes.forget(subject(0), |known| *known < oldest);
            self.causes.set(subject(latest.version), cause);
        }
        parts.iter().any(|(_, changed)| *changed)
    }
}
