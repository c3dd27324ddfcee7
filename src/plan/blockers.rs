//! What keeps a collection, or the cluster, from being settled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::agenda::Intent;
use super::check;
use super::planner_state::PlannerState;
use super::roster::Pool;
use super::spread::{Entry, Need, Spread};
use crate::model::{Checker, CollectionName, Error, Kind};
use crate::state::placement::{Collection, Item, NodeId, NodeSet, Phase, Reason, Replica, Slot};

const MAX_SENTENCES: usize = 20;
/// Of items that wait for the same thing, this many get a sentence each.
const EXAMPLES: usize = 3;
const NAMES_LISTED: usize = 5;

impl PlannerState {
    /// Plain sentences; none means settled. A balancing move in back-off is not due.
    pub(crate) fn blockers(
        &self,
        collection: Option<&CollectionName>,
    ) -> Result<Vec<String>, Error> {
        let scope = collection
            .map(|name| self.placement.collection_named(name))
            .transpose()?;
        let candidates: BTreeSet<_> = match scope {
            Some(collection) => BTreeSet::from([collection.id()]),
            None => {
                let routes = self.routes_due.iter().map(|&(id, _)| id);
                self.restless()
                    .chain(self.due.keys().copied())
                    .chain(routes)
                    .collect()
            }
        };
        let mut sentences = self.cluster_blockers(scope);
        // The end of a back-off brings moves. A node that never gets that far would keep a
        // collection's waiters for ever, so it holds up only those who ask about the cluster.
        let returning = self.crashing_nodes(scope).filter(|&node| {
            let record = self.crashes.of(node);
            scope.is_none() || record.is_some_and(|record| !record.died_in_backoff)
        });
        sentences.extend(
            returning
                .filter_map(|node| self.describe_crashes(node))
                .take(NAMES_LISTED),
        );
        let mut candidates = candidates
            .into_iter()
            .filter_map(|id| self.placement.collection(id));
        while sentences.len() < MAX_SENTENCES
            && let Some(collection) = candidates.next()
        {
            let blockers = self.collection_blockers(collection).into_iter();
            sentences.extend(blockers.map(|sentence| format!("{}: {sentence}", collection.name())));
        }
        let more = sentences.len().saturating_sub(MAX_SENTENCES) + candidates.count();
        sentences.truncate(MAX_SENTENCES);
        sentences.extend((more > 0).then(|| format!("and about {more} more")));
        Ok(sentences)
    }

    /// The nodes that would get work, of `scope` if there is one, did they not keep dying.
    pub(super) fn crashing_nodes(
        &self,
        scope: Option<&Collection>,
    ) -> impl Iterator<Item = NodeId> {
        let concerned = move |pool: Pool| {
            scope.is_none_or(|collection| {
                let mut replicas = collection.replicas.values();
                pool == Pool::Owners || replicas.any(|replica| pool.serves(replica))
            })
        };
        let nodes = self.crashing.iter().filter_map(|id| self.roster.node(id));
        nodes
            .filter(move |node| node.takes_work() && Pool::of(node).any(concerned))
            .map(|node| node.id)
    }

    /// `None` unless the node is in back-off for dying, or will be when it is back.
    pub(super) fn describe_crashes(&self, id: NodeId) -> Option<String> {
        let (node, record) = (self.roster.node(id)?, self.crashes.of(id)?);
        let rest = match node.is_up() {
            true => format!("another {}", rounded(record.expiry(self.now)? - self.now)),
            false => rounded(record.backoff),
        };
        Some(format!(
            "node {} has died {} times in a row, and is in back-off: until it has stayed up for {rest}, it gets only work that no other node can take",
            node.name(),
            record.deaths
        ))
    }

    /// What concerns more than one collection. With a `scope`, only what matters to that one.
    pub(super) fn cluster_blockers(&self, scope: Option<&Collection>) -> Vec<String> {
        let mut sentences = Vec::new();
        if self.placement.meta.window_open {
            sentences.push(
                "nodes are still joining, and placement waits for the join window to close"
                    .to_owned(),
            );
        }
        let unreachable = match scope {
            Some(collection) => self
                .out_of_touch_for_owners()
                .union(&self.out_of_touch_for_replicas(collection)),
            None => self.unreachable.clone(),
        };
        if !unreachable.is_empty() {
            sentences.push(format!(
                "the leader is waiting to hear from {}",
                self.names(&unreachable)
            ));
        }
        if self.groups_due {
            sentences.push("nodes are changing groups".to_owned());
        }
        if self.balance_due {
            sentences.push("the balancer has yet to finish looking for moves".to_owned());
        }
        sentences
    }

    pub(super) fn collection_blockers(&self, collection: &Collection) -> Vec<String> {
        if collection.info.dropped {
            return vec![format!(
                "it is dropped, and nodes have yet to release {} of its parts",
                collection.slots.len()
            )];
        }
        let mut sentences = self.replica_blockers(collection);
        sentences.extend(self.item_blockers(collection, None));
        sentences.extend(self.route_blocker(collection, sentences.is_empty()));
        if sentences.is_empty() && self.due.contains_key(&collection.id()) {
            sentences.push("the planner has yet to look at it".to_owned());
        }
        sentences
    }

    /// What keeps the collection's items on a node that is being emptied.
    pub(super) fn drain_blockers(&self, collection: &Collection, node: NodeId) -> Vec<String> {
        if collection.info.dropped {
            return self.collection_blockers(collection);
        }
        let mut sentences = self.item_blockers(collection, Some(node));
        let mut replicas = collection.replicas.values();
        if let Some(replica) = replicas.find(|replica| replica.ro.contains(node))
            && !replica.retiring
            && replica.rw.intersection(&self.roster.working).is_empty()
            && let Some(sibling) = check::node::mending_sibling(self, collection, replica.id)
        {
            sentences.push(format!(
                "replica {} releases nothing without a replacement while replica {} is loading or releasing",
                replica.id.0, sibling.0
            ));
        }
        sentences.extend(self.replica_blockers(collection));
        sentences
    }

    /// With `on`, only of the items that this node holds.
    fn item_blockers(&self, collection: &Collection, on: Option<NodeId>) -> Vec<String> {
        let concerned = |entry: &&Entry| {
            on.is_none_or(|node| {
                let slot = collection.slots.get(&entry.item);
                slot.is_some_and(|slot| slot.assignments.iter().any(|a| a.node == node))
            })
        };
        let mut sentences = Vec::new();
        let mut waiting: BTreeMap<(Kind, u8), (usize, Vec<String>)> = BTreeMap::new();
        for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
            for spread in check::items(self, collection, kind).spreads {
                for entry in spread.entries.iter().filter(concerned) {
                    let Some(wait) = self.wait_of(collection, entry) else {
                        continue;
                    };
                    let (count, examples) = waiting.entry((kind, wait.rank())).or_default();
                    *count += 1;
                    if examples.len() < EXAMPLES {
                        examples.push(self.describe_wait(collection, &spread, entry, wait));
                    }
                }
            }
        }
        let mut waiting: Vec<_> = waiting.into_iter().collect();
        waiting.sort_by_key(|&((_, rank), _)| rank);
        for (_, (count, mut examples)) in waiting {
            if let Some(last) = examples.last_mut().filter(|_| count > EXAMPLES) {
                last.push_str(&format!(" (and {} more likewise)", count - EXAMPLES));
            }
            sentences.append(&mut examples);
        }
        sentences
    }

    fn replica_blockers(&self, collection: &Collection) -> Vec<String> {
        let mut sentences = Vec::new();
        let retiring = collection.replicas.values().any(|replica| replica.retiring);
        if !check::replica::has_wanted_replicas(&self.placement, collection) {
            if !self.placement.meta.runs(Checker::Replica) {
                sentences.push("its replicas are not those that are wanted, and the replica checker is disabled".to_owned());
            } else if !retiring {
                sentences.push("its replicas are about to change".to_owned());
            }
        }
        for replica in collection.replicas.values() {
            let (id, ro) = (replica.id.0, replica.ro.union(&replica.ro_streaming));
            if replica.retiring {
                let serves = (0..collection.info.channels).find(|&channel| {
                    self.placement
                        .live_route(collection, replica.id, channel)
                        .is_some()
                });
                sentences.push(match serves {
                    Some(channel) => format!("replica {id} is retiring, and serves channel {channel} until another replica does"),
                    None => format!("replica {id} is retiring, and its nodes are letting go"),
                });
                continue;
            }
            let needs_rw = replica.rw_streaming.is_empty() || !collection.segments.is_empty();
            if replica.rw.is_empty() && needs_rw {
                sentences.push(format!(
                    "replica {id} is waiting for nodes: {}",
                    self.why_no_nodes(collection, replica)
                ));
            } else if let Some(cause) = self.why_no_rw_node(collection, replica) {
                sentences.push(format!("replica {id} is waiting for nodes: {cause}"));
            }
            if !ro.is_empty() {
                sentences.push(format!("replica {id} is emptying {}", self.names(&ro)));
            }
        }
        sentences
    }

    pub(super) fn why_no_nodes(&self, collection: &Collection, replica: &Replica) -> String {
        let (meta, group) = (&self.placement.meta, &replica.group);
        let nodes = self
            .roster
            .group(group)
            .intersection(&self.roster.working)
            .len();
        let replicas = collection
            .replicas
            .values()
            .filter(|other| !other.retiring && other.group == *group)
            .count();
        if meta.window_open {
            "nodes are still joining".to_owned()
        } else if let Some(checker) = [Checker::Replica, Checker::Group]
            .into_iter()
            .find(|&checker| !meta.runs(checker))
        {
            format!("the {} checker is disabled", checker.name())
        } else if nodes == 0 {
            format!(
                "group {group} has no node that takes work; start one, or raise the group's requests"
            )
        } else if nodes < replicas {
            format!(
                "group {group} has nodes for {nodes} of its {replicas} replicas; add nodes, or ask for fewer replicas"
            )
        } else {
            format!("another replica has yet to empty a node of group {group}")
        }
    }

    /// Only worth saying if nothing else explains it, or the checker is off.
    fn route_blocker(&self, collection: &Collection, quiet: bool) -> Option<String> {
        let runs = self.placement.meta.runs(Checker::Route);
        let mut channels = (0..collection.info.channels).filter(|_| quiet || !runs);
        let channel = channels.find(|&channel| {
            !check::route::advance(&self.placement, collection, channel).is_empty()
        })?;
        let why = if runs {
            "is about to advance"
        } else {
            "can't advance: the route checker is disabled"
        };
        Some(format!("the route of channel {channel} {why}"))
    }

    pub(super) fn wait_of<'a>(
        &self,
        collection: &'a Collection,
        entry: &Entry,
    ) -> Option<Wait<'a>> {
        let slot = collection.slots.get(&entry.item);
        let unwanted = collection.segment(entry.item).zip(entry.item.replica());
        let unwanted = unwanted.is_some_and(|(segment, replica)| {
            !collection.wants(replica, entry.item.channel(), segment)
        });
        match (&entry.need, entry.intent, slot) {
            (Need::Rest, ..) => Some(Wait::Rest),
            (Need::Room(_), ..) => Some(Wait::Node),
            (_, Some(intent), _) if !intent.is_balancing() || self.balancing_is_on() => {
                Some(Wait::Turn(intent))
            }
            (
                Need::AnyNode {
                    reason: Reason::Balance,
                    ..
                },
                ..,
            ) if slot.is_some_and(Slot::is_stable) => None,
            (&Need::AnyNode { reason, .. } | &Need::Node(_, reason), None, _)
                if reason != Reason::Balance =>
            {
                Some(Wait::Node)
            }
            (_, _, Some(slot)) if !slot.assignments.is_empty() && !slot.is_stable() => {
                Some(Wait::Report(slot))
            }
            _ if unwanted && entry.target.is_some() => Some(Wait::Release),
            _ => None,
        }
    }

    pub(super) fn describe_wait(
        &self,
        collection: &Collection,
        spread: &Spread,
        entry: &Entry,
        wait: Wait<'_>,
    ) -> String {
        let thing = collection.describe(entry.item);
        let place = match entry.target {
            Some(node) => format!("has to leave {}", self.roster.name(node)),
            None => "has no node".to_owned(),
        };
        let sentence = match wait {
            Wait::Node => format!(
                "{thing} {place}: {}",
                self.why_no_node(collection, spread, entry)
            ),
            Wait::Rest => {
                let until = self
                    .backoff
                    .rest(collection.id(), entry.item)
                    .map_or(self.now, |rest| rest.needed);
                format!(
                    "{thing} {place}, and is tried again in {}",
                    rounded(until.saturating_sub(self.now))
                )
            }
            Wait::Turn(intent) => {
                let node = self.roster.name(intent.node);
                format!(
                    "{thing} goes to {node} because {}, and waits for its turn",
                    intent.reason.text()
                )
            }
            Wait::Report(slot) => format!("{thing} {}", self.describe_progress(entry.item, slot)),
            Wait::Release => format!("{thing} is dropped, and has yet to be released"),
        };
        match collection
            .slots
            .get(&entry.item)
            .and_then(|slot| self.describe_failure(slot))
        {
            Some(failure) => format!("{sentence}; {failure}"),
            None => sentence,
        }
    }

    fn why_no_node(&self, collection: &Collection, spread: &Spread, entry: &Entry) -> String {
        let (kind, other) = (
            entry.item.kind(),
            if entry.target.is_some() { "other " } else { "" },
        );
        let mut others = spread
            .open
            .iter()
            .filter(|&node| Some(node) != entry.target)
            .peekable();
        if let Some(embargo) = check::embargo(self, collection, kind) {
            embargo.to_owned()
        } else if let Need::Room(node) = entry.need {
            format!(
                "it is pinned to {}, whose max-rows leaves no room; `unpin` ends that",
                self.roster.name(node)
            )
        } else if others.peek().is_none() {
            let pool = if kind == Kind::Owner {
                "node with the role data"
            } else {
                "rw node of the replica"
            };
            format!("no {other}{pool} is up, in touch, and neither draining nor cordoned")
        } else if others.all(|node| self.room(node) < entry.rows) {
            format!(
                "its {} rows fit under no {other}node's max-rows",
                entry.rows
            )
        } else {
            "the planner has yet to choose one".to_owned()
        }
    }

    fn describe_progress(&self, item: Item, slot: &Slot) -> String {
        let stages = slot
            .assignments
            .iter()
            .filter(|a| a.phase != Phase::Serving)
            .map(|a| {
                let node = self.roster.name(a.node);
                match a.phase {
                    Phase::Loading if item.is_owner() => format!("is being prepared on {node}"),
                    Phase::Loading | Phase::Serving => format!("is loading on {node}"),
                    Phase::Prepared => format!("is ready on {node}"),
                    Phase::Granted => {
                        format!("is granted to {node}, which has yet to report serving")
                    }
                    Phase::Lingering if !self.placement.meta.runs(Checker::Route) => {
                        format!("stays on {node} while the route checker is disabled")
                    }
                    Phase::Lingering => format!("stays on {node} until release-delay is over"),
                    Phase::Releasing => format!("is being released by {node}"),
                    Phase::Fenced => {
                        format!("waits for the lease of an earlier run of {node} to end")
                    }
                }
            });
        stages.collect::<Vec<_>>().join(", and ")
    }

    pub(super) fn describe_failure(&self, slot: &Slot) -> Option<String> {
        let failure = slot.failure.as_ref()?;
        let node = self.roster.name(*failure.nodes.last()?);
        let times = if failure.count == 1 {
            "once".to_owned()
        } else {
            format!("{} times, last", failure.count)
        };
        Some(format!(
            "its load failed {times} on {node}: {}",
            failure.error
        ))
    }

    pub(super) fn names(&self, nodes: &NodeSet) -> String {
        let listed: Vec<_> = nodes
            .iter()
            .take(NAMES_LISTED)
            .map(|node| self.roster.name(node))
            .collect();
        match nodes.len() - listed.len() {
            0 => listed.join(", "),
            more => format!("{} and {more} more", listed.join(", ")),
        }
    }
}

/// What an item is waiting for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wait<'a> {
    Rest,
    Node,
    Report(&'a Slot),
    Turn(Intent),
    Release,
}

impl Wait<'_> {
    /// Those that won't pass by themselves come first.
    fn rank(self) -> u8 {
        match self {
            Self::Rest => 0,
            Self::Report(slot) if slot.failure.is_some() => 0,
            Self::Node => 1,
            Self::Report(_) => 2,
            Self::Turn(_) => 3,
            Self::Release => 4,
        }
    }
}

pub(super) fn rounded(time: Duration) -> String {
    format!("{:.1}s", time.as_secs_f64())
}
