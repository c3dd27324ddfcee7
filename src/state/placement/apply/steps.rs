//! Applies the planner's decisions. Each function here returns `None` for a step that is skipped.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{AssignmentId, ClusterVersion, Kind, ReplicaId, limits};
use crate::state::placement::teardown::CollectionTeardown;
use crate::state::placement::{
    Assignment, ClusterStep, Collection, CollectionId, CollectionPlan, Decision, Event, Item, Node,
    NodeId, NodeStatus, Phase, Pin, Placement, Reason, Replica, RouteProgress, Slot, Step,
};

/// A decision records at most this many events, plus one that counts the rest. Otherwise a large placement would format
/// a message for every step, and evict all earlier events.
const EVENTS_PER_DECISION: u64 = 200;

/// Counts for the decision that is being applied.
struct DecisionOutcome {
    at_ms: u64,
    skipped: u64,
    events: u64,
}

impl Placement {
    /// Returns how many steps were skipped.
    pub(crate) fn decide(&mut self, at_ms: u64, mut decision: Decision) -> u64 {
        let steps = decision.step_count();
        self.remove_outdated_steps(&mut decision);
        let mut outcome = DecisionOutcome {
            at_ms,
            skipped: (steps - decision.step_count()) as u64,
            events: 0,
        };
        for step in decision.cluster {
            outcome.skipped += u64::from(self.apply_cluster_step(at_ms, step).is_none());
        }
        for plan in decision.collections {
            self.apply_plan(plan, &mut outcome);
        }
        if outcome.events > EVENTS_PER_DECISION {
            let what = format!("took {} more steps", outcome.events - EVENTS_PER_DECISION);
            let reason = "they were part of the same decision";
            self.record(Event::new(at_ms, what, reason));
        }
        outcome.skipped
    }

    fn apply_cluster_step(&mut self, at_ms: u64, step: ClusterStep) -> Option<()> {
        match step {
            ClusterStep::SetGroup {
                node,
                group,
                reason,
            } => {
                self.groups.get(&group)?;
                self.node(node)
                    .filter(|node| node.is_up() && node.joins_groups())?;
                self.record_node(at_ms, node, &format!("joins group {group}"), reason.text());
                self.note_group(node, &group, reason);
                self.edit_node(node, |node| node.group = Some(group));
            }
            ClusterStep::NodeReady { node } => self.node_ready(at_ms, node)?,
            ClusterStep::RebuildWaited { node, waited_ms } => {
                self.node(node)
                    .filter(|node| node.status == NodeStatus::Down)?;
                self.meta.rebuild_waited_ms.insert(node, waited_ms);
            }
            ClusterStep::ResumeBalance => {
                self.meta.balance_paused.take()?;
                self.bump_topology();
                let reason = "the pause has run out";
                self.record(Event::new(at_ms, "balancing resumes", reason));
            }
            ClusterStep::PauseLeft { left_ms } => {
                let pause = self.meta.balance_paused.as_mut();
                pause.filter(|pause| pause.until_ms.is_some())?.left_ms = Some(left_ms);
            }
        }
        Some(())
    }

    fn apply_plan(&mut self, plan: CollectionPlan, outcome: &mut DecisionOutcome) {
        let id = plan.collection;
        if self
            .collection(id)
            .is_none_or(|c| c.info.version != plan.version || c.info.dropped)
        {
            outcome.skipped += plan.steps.len() as u64;
            return;
        }
        self.bump_collection(id);
        let mut last_routes = BTreeMap::new();
        for step in plan.steps {
            let is_outdated = match step {
                Step::Retire { item, .. } => self.is_last_route(id, item, &mut last_routes),
                Step::Place { item, node, reason } => self.has_recovered(id, item, node, reason),
                _ => false,
            };
            if is_outdated {
                outcome.skipped += 1;
                continue;
            }
            let has_event = step.has_event();
            let listed = has_event && outcome.events < EVENTS_PER_DECISION;
            let event = listed
                .then(|| self.describe_step(outcome.at_ms, id, &step))
                .flatten();
            if self.apply_step(id, step).is_none() {
                outcome.skipped += 1;
                continue;
            }
            outcome.events += u64::from(has_event);
            if let Some(event) = event {
                self.record(event);
            }
        }
    }

    /// Whether `item` serves its channel's only complete route. Reports don't invalidate a plan, so that may have
    /// changed since the plan was made. `known` caches the results for one plan.
    fn is_last_route(
        &self,
        id: CollectionId,
        item: Item,
        known: &mut BTreeMap<(ReplicaId, u32), bool>,
    ) -> bool {
        let (Some(c), Some(replica)) = (self.collection(id), item.replica()) else {
            return false;
        };
        let channel = item.channel();
        let complete = |replica| self.has_live_route(c, replica, channel);
        c.info.loaded
            && c.segment(item)
                .is_none_or(|segment| c.wants(replica, channel, segment))
            && *known.entry((replica, channel)).or_insert_with(|| {
                let mut others = c.replicas.keys().filter(|&&other| other != replica);
                complete(replica) && !others.any(|&other| complete(other))
            })
    }

    /// Whether an item that was to recover on `node` is loaded elsewhere by now: a standby has taken over, or a
    /// slow load has ended.
    fn has_recovered(&self, id: CollectionId, item: Item, node: NodeId, reason: Reason) -> bool {
        // An owner is also unplaced after its checkpoint was set.
        (matches!(reason, Reason::Recovery | Reason::Retry | Reason::Slow)
            || (reason == Reason::Unplaced && item.is_owner()))
            && self.version() >= ClusterVersion::V2
            && (self.slot(id, item).and_then(Slot::target)).is_some_and(|target| {
                target.node != node && target.phase != Phase::Loading && !self.is_lost(target.node)
            })
    }

    fn apply_step(&mut self, id: CollectionId, step: Step) -> Option<()> {
        self.note_step(id, &step);
        match step {
            Step::Place { item, node, .. } => self.place(id, item, node)?,
            Step::Adopt { item, node } => self.adopt(id, item, node)?,
            Step::Cancel { item, .. } => {
                self.slot(id, item)?.incoming()?;
                self.edit_slot(id, item, Slot::cancel_incoming);
            }
            Step::Retire { item, .. } => {
                self.slot(id, item)?.target()?;
                let next = if item.is_owner() {
                    Phase::Releasing
                } else {
                    Phase::Lingering
                };
                self.edit_slot(id, item, |slot| {
                    slot.cancel_incoming();
                    slot.change_phases(Phase::is_active, next);
                    slot.pin = None;
                });
            }
            Step::Release {
                item,
                id: assignment,
            } => {
                self.slot(id, item)?
                    .get(assignment)
                    .filter(|a| a.phase == Phase::Lingering)?;
                self.edit_slot(id, item, |slot| {
                    slot.set_phase(assignment, Phase::Releasing)
                });
            }
            Step::Unpin { item } => {
                self.slot(id, item)?.pin?;
                self.edit_slot(id, item, |slot| slot.pin = None);
            }
            Step::ClearHome { item } => {
                self.slot(id, item)?.home?;
                self.edit_slot(id, item, |slot| slot.home = None);
            }
            Step::ClearFailure { item } => {
                self.slot(id, item).filter(|slot| slot.is_stable())?;
                self.edit_slot(id, item, |slot| slot.failure = None);
            }
            Step::AddStandby { channel, node, .. } => self.add_standby(id, channel, node)?,
            Step::DropStandby { channel, node, .. } => self.drop_standby(id, channel, node)?,
            Step::Split { channel, cut, .. } => self.begin_split(id, channel, cut).ok()?,
            Step::Merge { channels, .. } => self.begin_merge(id, channels).ok()?,
            Step::SetReplica { replica, .. } => self.set_replica(id, *replica)?,
            Step::RemoveReplica { replica } => self.remove_replica(id, replica)?,
            Step::AdvanceRoute { replica, channel } => self.advance_route(id, replica, channel)?,
        }
        Some(())
    }

    pub(super) fn slot(&self, id: CollectionId, item: Item) -> Option<&Slot> {
        self.collection(id)?.slots.get(&item)
    }

    /// Whether `item` exists, and `node` has the service, the role and the place in the replica to hold it.
    pub(crate) fn may_hold(&self, collection: &Collection, item: Item, node: &Node) -> bool {
        let replica = item
            .replica()
            .and_then(|replica| collection.replicas.get(&replica));
        let suits = match (item.kind(), replica) {
            (Kind::Owner, _) => node.spec.roles.data,
            (Kind::Reader, Some(r)) => r.rw.contains(node.id) || r.rw_streaming.contains(node.id),
            (Kind::Segment, Some(r)) => r.rw.contains(node.id) && !node.is_streaming(),
            (_, None) => false,
        };
        let in_service =
            node.service() == collection.info.service() && collection.suits_code_of(node);
        // A cordoned node keeps what it has, also through a restart.
        let takes_it_back = || {
            let home = collection.slots.get(&item).and_then(|slot| slot.home);
            node.is_running() && !node.drained && home.is_some_and(|home| home.node == node.id)
        };
        in_service && suits && (node.takes_work() || takes_it_back()) && collection.has(item)
    }

    fn place(&mut self, id: CollectionId, item: Item, node: NodeId) -> Option<()> {
        let collection = self.collection(id)?;
        let waits = self.name_is_still_held(collection)
            || self.is_lost(node)
            || item.is_owner() && self.meta.owners_on_hold;
        if waits || !self.may_hold(collection, item, self.node(node)?) {
            return None;
        }
        let existing = (collection.slots.get(&item))
            .and_then(|slot| slot.on(node))
            .map(|a| (a.id, a.phase));
        let (assignment, phase) = match existing {
            Some((_, Phase::Releasing)) => return None,
            // It may be stuck, and must not hold up the channel after the present owner has let go.
            Some((_, Phase::FarBehind)) => return self.drop_standby(id, item.channel(), node),
            Some((assignment, phase)) => (assignment, Some(phase)),
            None => (AssignmentId(self.meta.next_id()), None),
        };
        self.start_route(id, item);
        self.edit_slot(id, item, |slot| {
            if !phase.is_some_and(Phase::is_incoming) {
                slot.cancel_incoming();
            }
            match phase {
                None => slot.assignments.push(Assignment::new(assignment, node)),
                Some(Phase::Lingering) => slot.serve(assignment),
                Some(phase) if phase.is_standby() => slot.promote(assignment),
                Some(_) => {}
            }
            match slot.pin {
                Some(Pin::AwayFrom(from)) if from != node => slot.pin = Some(Pin::To(node)),
                Some(pin) if pin != Pin::To(node) => slot.pin = None,
                _ => {}
            }
        });
        Some(())
    }

    fn adopt(&mut self, id: CollectionId, item: Item, node: NodeId) -> Option<()> {
        let record = self.node(node);
        let collection = self
            .collection(id)
            .filter(|c| c.has(item) && !self.is_lost(node))
            .filter(|c| record.is_none_or(|node| c.suits_code_of(node)))?;
        collection
            .replicas
            .get(&item.replica()?)
            .filter(|replica| replica.contains(node))?;
        let slot = self
            .slot(id, item)
            .filter(|s| s.serving().is_none() && s.on(node).is_none())?;
        let last = **slot.last.as_ref().filter(|last| last.node == node)?;
        self.start_route(id, item);
        self.edit_slot(id, item, |slot| {
            slot.cancel_incoming();
            slot.assignments.push(Assignment::new(last.id, node));
            slot.serve(last.id);
        });
        Some(())
    }

    /// Records the version that a reader starts from, before the reader is sent its load command.
    fn start_route(&mut self, id: CollectionId, item: Item) {
        if let Item::Reader { replica, channel } = item
            && let Some(collection) = self.collection_mut(id)
            && !collection.routes.contains_key(&(replica, channel))
        {
            let progress = RouteProgress {
                current: None,
                next: Some(collection.latest_version(channel)),
            };
            collection.routes.insert((replica, channel), progress);
        }
    }

    fn advance_route(&mut self, id: CollectionId, replica: ReplicaId, channel: u32) -> Option<()> {
        let reader = Item::Reader { replica, channel };
        let progress = self
            .collection(id)
            .filter(|c| c.has(reader))?
            .advanced_route(replica, channel, &self.lost_nodes())?;
        let collection = self.collection_mut(id)?;
        collection.routes.insert((replica, channel), progress);
        collection.forget_unused_segments(channel);
        // The slot is unchanged, but the index must pick up the reader's new version.
        self.edit_slot(id, reader, |_| {});
        Some(())
    }

    fn set_replica(&mut self, id: CollectionId, mut replica: Replica) -> Option<()> {
        let collection = self.collection(id)?;
        let before = collection.replicas.get(&replica.id);
        let may_create = collection.info.loaded
            && replica.id.0 > collection.info.last_replica
            // Retiring replicas come on top of the wanted ones.
            && collection.replicas.len() < 2 * limits::REPLICAS_PER_COLLECTION;
        let had = before.map(|r| r.nodes()).unwrap_or_default();
        let has = replica.nodes();
        let (joining, leaving) = (has.difference(&had), had.difference(&has));

        let in_one_set = has.len() == replica.sets().iter().map(|set| set.len()).sum::<usize>();
        let (taken, service) = (collection.replica_nodes(), collection.info.service());
        let suits =
            |node: &Node| node.is_up() && node.spec.roles.query && node.service() == service;
        let free = |node| !taken.contains(node) && self.node(node).is_some_and(suits);
        let abandons_assignments = !leaving.is_empty()
            && collection
                .holders(replica.id)
                .any(|node| leaving.contains(node));
        if !(before.is_some() || may_create)
            || !in_one_set
            || !joining.iter().all(free)
            || abandons_assignments
        {
            return None;
        }

        self.note_replica(id, &replica);
        let collection = self.collection_mut(id)?;
        collection.info.last_replica = collection.info.last_replica.max(replica.id.0);
        replica.former = replica.former.difference(&has);
        self.edit_replicas(id, |replicas| {
            replicas.insert(replica.id, Arc::new(replica));
        });
        Some(())
    }

    fn remove_replica(&mut self, id: CollectionId, replica: ReplicaId) -> Option<()> {
        let collection = self
            .collection(id)
            .filter(|c| c.replicas.contains_key(&replica) && !c.is_releasing())?;
        if collection.holders(replica).next().is_some() {
            return None;
        }

        self.forget_replica(id, replica);
        let in_steps = self.tears_down_in_steps();
        self.edit_replicas(id, |replicas| _ = replicas.remove(&replica));
        let collection = self.collection_mut(id)?;
        for channel in 0..collection.info.channels {
            collection.forget_unused_segments(channel);
        }
        if !in_steps {
            collection.delete_parts_of(replica, usize::MAX);
            self.forget_replica_moves(id, replica, usize::MAX);
            return Some(());
        }
        let mut removed = match collection.info.teardown.take() {
            Some(CollectionTeardown::Replicas(removed)) => removed,
            _ => Vec::new(),
        };
        removed.push(replica);
        self.set_teardown(id, Some(CollectionTeardown::Replicas(removed)));
        Some(())
    }
}

impl Assignment {
    fn new(id: AssignmentId, node: NodeId) -> Self {
        Self {
            id,
            node,
            phase: Phase::Loading,
            grant: None,
        }
    }
}

impl Collection {
    /// Whether `item` is something that the collection could place now.
    pub(super) fn has(&self, item: Item) -> bool {
        let in_replica = |replica| {
            self.info.loaded && !self.is_releasing() && self.replicas.contains_key(&replica)
        };
        self.places(item)
            && (!item.is_owner() || self.info.has_owners())
            && item.replica().is_none_or(in_replica)
            && (item.kind() != Kind::Segment || self.segment(item).is_some())
    }
}
