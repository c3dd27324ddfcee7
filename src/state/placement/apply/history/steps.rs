//! Follows each of the planner's steps back, from its reason to the change, the fault or the imbalance behind it.

use std::sync::Arc;

use super::changes::VERSIONS_REMEMBERED;
use super::recorder::Recorder;
use crate::model::history::{Cause, CauseKind, HistoryKind};
use crate::model::{Name, ReplicaId};
use crate::state::placement::causes::{NodePart, Part, Subject};
use crate::state::placement::{
    Collection, CollectionId, Item, Level, NodeId, Placement, Reason, Replica, SegmentKey, Slot,
    Step,
};

/// An imbalance names the last change to its service only if that is at most this old.
const RECENT_MS: u64 = 10 * 60_000;

type Found = Option<Arc<Cause>>;

impl Placement {
    /// Call before a step is applied.
    pub(in super::super) fn note_step(&mut self, id: CollectionId, step: &Step) {
        self.note(|placement, recorder| {
            let trace = |collection| {
                Trace {
                    placement,
                    recorder,
                    collection,
                }
                .step(step)
            };
            let cause = placement.collection(id).and_then(trace);
            recorder.cause = cause;
        });
    }

    /// Call before the planner puts a node in a group.
    pub(in super::super) fn note_group(&mut self, id: NodeId, group: &Name, reason: Reason) {
        self.note_node(id, |placement, recorder, node| {
            let nodes = Subject::Nodes(node.service().clone());
            let behind = match reason {
                Reason::GroupJoin => [
                    Subject::Node(id, NodePart::Spec),
                    Subject::Node(id, NodePart::Group),
                ],
                Reason::GroupLabels => [Subject::Node(id, NodePart::Spec), Subject::Groups],
                _ => [nodes.clone(), Subject::Groups],
            };
            let cause = recorder
                .causes
                .latest(&behind)
                .unwrap_or_else(|| recorder.untraced(reason));
            recorder
                .causes
                .set(Subject::Node(id, NodePart::Group), &cause);
            recorder.disturb(placement, nodes, &cause);
            recorder
                .node_event(HistoryKind::NodeGrouped, &node.spec, &cause)
                .detail = Some(group.as_str().into());
        });
    }

    /// Call before a replica's record is replaced.
    pub(in super::super) fn note_replica(&mut self, id: CollectionId, new: &Replica) {
        self.note(|placement, recorder| {
            let Some((collection, cause)) = placement.collection(id).zip(recorder.cause.clone())
            else {
                return;
            };
            let old = collection.replicas.get(&new.id);
            let read_only = |replica: &Replica| replica.ro.union(&replica.ro_streaming);
            let (were, are) = (
                old.map(|old| read_only(old)).unwrap_or_default(),
                read_only(new),
            );
            for node in were.difference(&are).iter() {
                recorder
                    .causes
                    .subjects
                    .remove(&Subject::Collection(id, Part::ReadOnly(node)));
            }
            let stays_in_group = old.is_some_and(|old| old.group == new.group);
            for node in are
                .difference(&were)
                .iter()
                .filter_map(|node| placement.node(node))
            {
                let regrouped = stays_in_group
                    && node.joins_groups()
                    && node.group.as_ref() != Some(&new.group);
                let own = recorder
                    .causes
                    .of_node(node.id, NodePart::Group)
                    .filter(|_| regrouped);
                let subject = Subject::Collection(id, Part::ReadOnly(node.id));
                recorder.causes.set(subject, own.as_ref().unwrap_or(&cause));
            }

            let what = match old {
                None => {
                    let part = Part::NewReplica(new.id, placement.meta.last_id);
                    recorder.causes.set(Subject::Collection(id, part), &cause);
                    format!("was created in group {}", new.group)
                }
                Some(old) if new.retiring && !old.retiring => {
                    recorder
                        .causes
                        .set(Subject::Collection(id, Part::Retirement(new.id)), &cause);
                    "is retiring".to_owned()
                }
                Some(old) if old.group != new.group => format!("moves to group {}", new.group),
                Some(_) => return,
            };
            let event = recorder.event(HistoryKind::Replica, cause);
            event.service = Some(collection.info.service().clone());
            event.collection = Some(collection.name().clone());
            event.detail = Some(format!("replica {} {what}", new.id.0).into());
        });
    }

    /// Call when a replica's record is deleted.
    pub(in super::super) fn forget_replica(&mut self, id: CollectionId, replica: ReplicaId) {
        self.note(|_, recorder| {
            let causes = &mut recorder.causes;
            let created = |mark| Subject::Collection(id, Part::NewReplica(replica, mark));
            causes.forget(created(0), |subject| *subject <= created(u64::MAX));
            causes
                .subjects
                .remove(&Subject::Collection(id, Part::Retirement(replica)));
        });
    }

    /// Forgets up to `limit` moves each of a removed replica's readers and segments.
    pub(in super::super) fn forget_replica_moves(
        &mut self,
        id: CollectionId,
        replica: ReplicaId,
        limit: usize,
    ) {
        self.note(|_, recorder| {
            let (channel, segment) = (0, SegmentKey(0));
            for first in [
                Item::Reader { replica, channel },
                Item::Segment {
                    replica,
                    channel,
                    segment,
                },
            ] {
                recorder
                    .causes
                    .forget_moves(id, first, limit, |item| item.replica() == Some(replica));
            }
        });
    }
}

impl Recorder {
    /// For a step whose first cause is not remembered, such as one from before the cluster's upgrade.
    fn untraced(&self, reason: Reason) -> Arc<Cause> {
        Arc::new(self.cause(CauseKind::Unknown).with_detail(reason.text()))
    }
}

/// Looks for the cause of a step in one collection.
struct Trace<'a> {
    placement: &'a Placement,
    recorder: &'a Recorder,
    collection: &'a Collection,
}

impl Trace<'_> {
    /// `None` for a step that only carries on with a move.
    fn step(&self, step: &Step) -> Found {
        let (found, reason) = match *step {
            Step::Place { item, node, reason } => (self.item(item, Some(node), reason), reason),
            Step::Cancel { item, reason } | Step::Retire { item, reason } => {
                (self.item(item, None, reason), reason)
            }
            Step::Adopt { node, .. } => (self.returned(node), Reason::Return),
            Step::AddStandby {
                channel,
                node,
                reason,
            }
            | Step::DropStandby {
                channel,
                node,
                reason,
            } => (self.standby(channel, node, reason), reason),
            Step::SetReplica {
                reason: Reason::LoadConfig,
                ..
            } => (self.load_config(), Reason::LoadConfig),
            Step::SetReplica { reason, .. } => (self.node_sets(), reason),
            Step::Split { reason, .. } | Step::Merge { reason, .. } => match reason {
                Reason::Reshard => (self.part(Part::Reshard), reason),
                Reason::HotChannel => (self.load("one channel's load blocked balance"), reason),
                _ => (self.load("two neighbouring channels had gone cold"), reason),
            },
            _ => return None,
        };
        found.or_else(|| Some(self.recorder.untraced(reason)))
    }

    fn item(&self, item: Item, to: Option<NodeId>, reason: Reason) -> Found {
        let slot = || self.collection.slots.get(&item);
        match reason {
            Reason::Unplaced => self.creation(item),
            Reason::Resize => self.part(Part::Resize(item.channel())),
            Reason::Recovery | Reason::Retry | Reason::Slow => self.move_of(item),
            // A move that was planned for balance may be dispatched after its node began to drain.
            Reason::Balance => {
                let holder = slot().and_then(Slot::active);
                holder
                    .and_then(|holder| self.draining(holder.node))
                    .or_else(|| self.imbalance())
            }
            Reason::Pinned => self.part(Part::Pin(item)),
            Reason::Return => self.returned(to?),
            Reason::Drain | Reason::NoTarget | Reason::Restart => self.eviction(item, slot()?),
            Reason::Streaming => {
                let owner = self.move_of(Item::Owner {
                    channel: item.channel(),
                });
                let both = [owner, self.recorder.causes.get(&self.nodes())];
                both.into_iter().flatten().max_by_key(|cause| cause.index)
            }
            Reason::Unwanted => match self
                .collection
                .segment(item)
                .and_then(|segment| segment.dropped)
            {
                Some(version) => self.version(item.channel(), version.get()),
                None => self
                    .part(Part::Retirement(item.replica()?))
                    .or_else(|| self.load_config()),
            },
            _ => self.node_sets(),
        }
    }

    fn standby(&self, channel: u32, node: NodeId, reason: Reason) -> Found {
        let (id, owner) = (self.collection.id(), Item::Owner { channel });
        let standbys = self
            .collection
            .slots
            .get(&owner)
            .into_iter()
            .flat_map(Slot::standbys);
        let mut nodes = std::iter::once(node).chain(standbys.map(|standby| standby.node));
        let own = match reason {
            Reason::Balance => self.imbalance(),
            Reason::Return => self.returned(node),
            Reason::Unwanted => self.part(Part::Properties),
            Reason::Drain => nodes.find_map(|node| self.draining(node)),
            Reason::Cordoned => nodes.find_map(|node| {
                self.placement.node(node).filter(|node| node.cordoned)?;
                self.recorder.causes.of_node(node, NodePart::Cordon)
            }),
            Reason::OwnersZone => self
                .move_of(owner)
                .or_else(|| self.recorder.causes.latest(&[Subject::Zones, self.nodes()])),
            _ => None,
        };
        let parts = [
            Part::Creation,
            Part::Properties,
            Part::Standby(channel),
            Part::Resize(channel),
        ];
        own.or_else(|| {
            self.recorder
                .causes
                .latest(&parts.map(|part| Subject::Collection(id, part)))
        })
    }

    /// Why the item exists.
    fn creation(&self, item: Item) -> Found {
        let Some(replica) = item.replica() else {
            return self
                .part(Part::Resize(item.channel()))
                .or_else(|| self.part(Part::Creation));
        };
        let created =
            |mark| Subject::Collection(self.collection.id(), Part::NewReplica(replica, mark));
        let mut found = self
            .recorder
            .causes
            .subjects
            .range(created(0)..=created(u64::MAX));
        let (last_id, cause) = match found.next() {
            Some((&Subject::Collection(_, Part::NewReplica(_, last_id)), cause)) => {
                (last_id, Some(cause.clone()))
            }
            _ => (0, None),
        };
        match item {
            Item::Segment {
                channel, segment, ..
            } if segment.0 > last_id => self.version(channel, self.collection.segment(item)?.added),
            _ => {
                let both = [cause, self.part(Part::Resize(item.channel()))];
                both.into_iter().flatten().max_by_key(|cause| cause.index)
            }
        }
    }

    /// Who made a version of a channel.
    fn version(&self, channel: u32, version: u64) -> Found {
        self.part(Part::Version(channel, version)).or_else(|| {
            let age = self
                .collection
                .latest_version(channel)
                .version
                .saturating_sub(version);
            let commit = self.recorder.cause(CauseKind::Commit);
            (age <= VERSIONS_REMEMBERED)
                .then(|| Arc::new(commit.with_detail(format!("version {version}"))))
        })
    }

    /// Why the item may not stay where it is, or go where it was going.
    fn eviction(&self, item: Item, slot: &Slot) -> Found {
        let nodes = || {
            slot.active()
                .into_iter()
                .chain(slot.incoming())
                .map(|a| a.node)
        };
        let leaves_replica = || {
            let replica = self.collection.replicas.get(&item.replica()?)?;
            let mut read_only =
                nodes().filter(|&n| replica.ro.contains(n) || replica.ro_streaming.contains(n));
            self.part(Part::Retirement(replica.id))
                .or_else(|| self.part(Part::ReadOnly(read_only.next()?)))
        };
        // A move off a lost node may be applied just after a standby has taken over from that node.
        let failover = || {
            let is_arriving = slot.active().is_some() && slot.serving().is_none();
            self.move_of(item)
                .filter(|cause| is_arriving && cause.node.is_some())
        };
        let no_longer_suits = || {
            let node = slot.target()?.node;
            let [spec, group] =
                [NodePart::Spec, NodePart::Group].map(|part| Subject::Node(node, part));
            let properties = Subject::Collection(self.collection.id(), Part::Properties);
            let subjects = [spec, group, properties, Subject::Zones];
            let both = [self.recorder.causes.latest(&subjects), failover()];
            both.into_iter().flatten().max_by_key(|cause| cause.index)
        };
        let draining = |node: NodeId| {
            self.placement
                .node(node)
                .is_some_and(|node| node.is_draining())
        };
        match nodes().find(|&node| draining(node)) {
            Some(node) => self.draining(node),
            None => leaves_replica().or_else(no_longer_suits),
        }
    }

    /// The drain or the stop of a node, whichever came first.
    fn draining(&self, id: NodeId) -> Found {
        let node = self.placement.node(id)?;
        let parts = [
            (NodePart::Drain, node.drained),
            (NodePart::Stop, node.stopping),
        ];
        let parts = parts.into_iter().filter(|&(_, holds)| holds);
        let causes = parts.filter_map(|(part, _)| self.recorder.causes.of_node(id, part));
        causes.min_by_key(|cause| cause.index)
    }

    fn load_config(&self) -> Found {
        let wanted = self.placement.wanted(self.collection);
        let own = Subject::Collection(self.collection.id(), Part::Load);
        let level = |level| match level {
            Level::Cluster => Subject::Replicas,
            Level::Database => Subject::Database(self.collection.name().database.clone()),
            Level::Collection => own.clone(),
        };
        self.recorder.causes.latest(&[
            level(wanted.replicas_from),
            level(wanted.groups_from),
            own.clone(),
        ])
    }

    /// Why the nodes are divided among the replicas anew.
    fn node_sets(&self) -> Found {
        let others = self.recorder.causes.latest(&[Subject::Zones, self.nodes()]);
        [others, self.load_config()]
            .into_iter()
            .flatten()
            .max_by_key(|cause| cause.index)
    }

    fn imbalance(&self) -> Found {
        let items = Subject::Items(self.collection.info.service().clone());
        let last =
            self.recorder
                .causes
                .latest(&[items, self.nodes(), Subject::Balancing, Subject::Zones]);
        let recent =
            last.filter(|last| self.recorder.at_ms.saturating_sub(last.at_ms) <= RECENT_MS);
        Some(Arc::new(Cause {
            after: recent.map(|last| {
                Box::new(Cause {
                    after: None,
                    ..Cause::clone(&last)
                })
            }),
            ..self.recorder.cause(CauseKind::Imbalance)
        }))
    }

    /// An imbalance that no move could mend.
    fn load(&self, detail: &str) -> Found {
        let cause = self.recorder.cause(CauseKind::Imbalance);
        Some(Arc::new(cause.with_detail(detail)))
    }

    fn returned(&self, node: NodeId) -> Found {
        let name = self.placement.node(node)?.name();
        Some(
            self.recorder
                .node_cause(CauseKind::NodeReturned, name, None),
        )
    }

    fn move_of(&self, item: Item) -> Found {
        let found = self
            .recorder
            .causes
            .moves
            .get(&(self.collection.id(), item));
        found.map(|found| found.cause.clone())
    }

    fn part(&self, part: Part) -> Found {
        self.recorder.causes.of_part(self.collection.id(), part)
    }

    fn nodes(&self) -> Subject {
        Subject::Nodes(self.collection.info.service().clone())
    }
}
