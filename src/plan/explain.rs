//! Why something is where it is, or what it waits for.

use std::collections::BTreeSet;

use super::balance::{Band, Mobility};
use super::blockers::rounded;
use super::check;
use super::planner_state::PlannerState;
use super::roster::Pool;
use super::spread::{Entry, Need, Spread};
use crate::model::{CollectionName, Error, Kind, Name};
use crate::state::placement::{Collection, Item, Node, NodeId, Pin, Replica};

/// Of the collections that keep a draining node from being empty, this many are gone into.
const COLLECTIONS_LISTED: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Collection(CollectionName),
    Channel(CollectionName, u32),
    Segment(CollectionName, Name),
    Node(Name),
}

impl PlannerState {
    /// Plain sentences.
    pub(crate) fn explain(&self, subject: &Subject) -> Result<Vec<String>, Error> {
        let placement = &self.placement;
        let mut sentences = match subject {
            Subject::Collection(name) => self.explain_collection(placement.collection_named(name)?),
            Subject::Channel(name, channel) => {
                let collection = placement.collection_named(name)?;
                collection.check_channel(*channel)?;
                self.explain_channel(collection, *channel)
            }
            Subject::Segment(name, segment) => {
                let collection = placement.collection_named(name)?;
                let (_, key) = collection.segment_named(segment)?;
                let sentences = self.explain_items(
                    collection,
                    Kind::Segment,
                    |item| matches!(item, Item::Segment { segment, .. } if segment == key),
                );
                if sentences.is_empty() {
                    vec![format!(
                        "segment {segment} is on no node, because {name} is not loaded"
                    )]
                } else {
                    sentences
                }
            }
            Subject::Node(name) => self.explain_node(placement.node_named(name)?),
        };
        let scope = match subject {
            Subject::Collection(name) | Subject::Channel(name, _) | Subject::Segment(name, _) => {
                Some(placement.collection_named(name)?)
            }
            Subject::Node(_) => None,
        };
        sentences.extend(scope.into_iter().flat_map(|c| self.nodes_in_backoff(c)));
        sentences.extend(self.cluster_blockers(scope));
        if !self.balancing_is_on() {
            let how = match placement.meta.balance_paused.map(|pause| pause.until_ms) {
                Some(Some(_)) => "paused, until the time that `config get` shows",
                Some(None) => "paused, until `balance resume`",
                None => "off, until `checker enable balance`",
            };
            sentences.push(format!("balancing is {how}"));
        }
        Ok(sentences)
    }

    /// Why nodes that could have a share of the collection get none.
    fn nodes_in_backoff(&self, collection: &Collection) -> Vec<String> {
        let crashing = self.crashing_nodes(Some(collection));
        let mut sentences: Vec<_> = crashing
            .filter_map(|node| self.describe_crashes(node))
            .take(COLLECTIONS_LISTED)
            .collect();
        let failing = self.backoff.shunned_for(collection.id(), self.now);
        sentences.extend((!failing.is_empty()).then(|| {
            format!(
                "its loads keep failing on {}, which for now gets only what no other node can take",
                self.names(&failing)
            )
        }));
        sentences
    }

    fn explain_collection(&self, collection: &Collection) -> Vec<String> {
        let (name, wanted) = (collection.name(), self.placement.wanted(collection));
        let mut sentences = vec![if collection.info.loaded {
            let groups: BTreeSet<_> = wanted
                .group_of_each_replica()
                .iter()
                .map(Name::to_string)
                .collect();
            format!(
                "{name} is loaded with replicas = {} (set on the {}) and groups = {} (set on the {})",
                wanted.replicas,
                wanted.replicas_from.name(),
                Vec::from_iter(groups).join(","),
                wanted.groups_from.name()
            )
        } else {
            format!("{name} is not loaded, so its channels have owners and no readers")
        }];
        sentences.extend(
            collection
                .replicas
                .values()
                .map(|replica| self.describe_replica(collection, replica)),
        );
        for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
            let spreads = check::items(self, collection, kind).spreads;
            sentences.extend(
                spreads
                    .iter()
                    .filter_map(|spread| self.describe_spread(spread))
                    .take(COLLECTIONS_LISTED),
            );
        }
        let blockers = self.collection_blockers(collection);
        if blockers.is_empty() {
            sentences.push("all that is wanted is served, and no move is due".to_owned());
        }
        sentences.extend(blockers);
        // A failed move leaves its item served, so it blocks nothing; but it should be seen.
        let failed = collection
            .slots
            .iter()
            .filter(|(_, slot)| slot.is_stable() && slot.is_failing(&self.placement));
        let failed = failed.filter_map(|(&item, slot)| {
            Some(format!(
                "{} is served, but {}",
                collection.describe(item),
                self.describe_failure(slot)?
            ))
        });
        sentences.extend(failed.take(COLLECTIONS_LISTED));
        sentences
    }

    fn describe_replica(&self, collection: &Collection, replica: &Replica) -> String {
        let channels = collection.info.channels;
        let complete = (0..channels)
            .filter(|&channel| {
                self.placement
                    .live_route(collection, replica.id, channel)
                    .is_some()
            })
            .count();
        let nodes = replica.nodes();
        let nodes = if nodes.is_empty() {
            "no nodes".to_owned()
        } else {
            self.names(&nodes)
        };
        format!(
            "replica {} in group {} has {nodes}, and complete routes for {complete} of {channels} channels",
            replica.id.0, replica.group
        )
    }

    /// How evenly the items lie.
    fn describe_spread(&self, spread: &Spread) -> Option<String> {
        let mut amounts = vec![0; self.roster.width()];
        for entry in &spread.entries {
            if let Some(amount) = entry
                .planned()
                .and_then(|node| amounts.get_mut(node.0 as usize))
            {
                *amount += self.amount(spread, entry);
            }
        }
        let amounts = || spread.open.iter().map(|node| amounts[node.0 as usize]);
        let (least, most) = (amounts().min()?, amounts().max().filter(|&most| most > 0)?);
        let whose = spread.replica.map_or(String::new(), |replica| {
            format!(" of replica {}", replica.0)
        });
        let unit = if self.rule(&spread.pool).by_rows {
            " rows"
        } else {
            ""
        };
        let (kind, nodes) = (spread.pool.kind(), self.names(&spread.open));
        Some(format!(
            "the {kind}s{whose} lie on {nodes}, with {}{unit} on each",
            range(least, most)
        ))
    }

    fn explain_channel(&self, collection: &Collection, channel: u32) -> Vec<String> {
        let mut sentences = Vec::new();
        for kind in [Kind::Owner, Kind::Reader] {
            sentences
                .extend(self.explain_items(collection, kind, |item| item.channel() == channel));
        }
        let latest = collection.latest_version(channel).version;
        for replica in collection.replicas.values() {
            let id = replica.id.0;
            sentences.push(match self.placement.live_route(collection, replica.id, channel).map(|route| route.channel_version.version) {
                Some(version) if version == latest => format!("replica {id} has a complete route, at the latest version, {latest}"),
                Some(version) => format!("replica {id} has a complete route at version {version}, and the latest is {latest}"),
                None => format!("replica {id} has no complete route"),
            });
        }
        for spread in check::items(self, collection, Kind::Segment).spreads {
            let entries = spread
                .entries
                .iter()
                .filter(|entry| entry.item.channel() == channel);
            let waits = entries.filter_map(|entry| {
                Some(self.describe_wait(
                    collection,
                    &spread,
                    entry,
                    self.wait_of(collection, entry)?,
                ))
            });
            sentences.extend(waits.take(COLLECTIONS_LISTED));
        }
        sentences
    }

    fn explain_items(
        &self,
        collection: &Collection,
        kind: Kind,
        which: impl Fn(Item) -> bool,
    ) -> Vec<String> {
        let mut sentences = Vec::new();
        for spread in check::items(self, collection, kind).spreads {
            for entry in spread.entries.iter().filter(|entry| which(entry.item)) {
                sentences.extend(match (self.wait_of(collection, entry), entry.target) {
                    (Some(wait), _) => Some(self.describe_wait(collection, &spread, entry, wait)),
                    (None, node) => {
                        node.map(|node| self.describe_stay(collection, &spread, entry, node))
                    }
                });
            }
        }
        sentences
    }

    /// Why an item that is at rest stays on `node`.
    fn describe_stay(
        &self,
        collection: &Collection,
        spread: &Spread,
        entry: &Entry,
        node: NodeId,
    ) -> String {
        let slot = collection.slots.get(&entry.item);
        let rest = self
            .backoff
            .rest(collection.id(), entry.item)
            .filter(|rest| rest.optional > self.now);
        let why = match (
            slot.and_then(|slot| slot.pin),
            rest,
            slot.and_then(|slot| self.describe_failure(slot)),
        ) {
            (Some(Pin::To(_)), ..) => {
                "an operator moved it there, and it is pinned until `unpin`".to_owned()
            }
            (_, Some(rest), Some(failure)) => format!(
                "no move is tried for {}, since {failure}",
                rounded(rest.optional - self.now)
            ),
            _ if spread.pool == Pool::Streaming && entry.need == Need::Nothing(Mobility::Fixed) => {
                "that streaming node owns the channel".to_owned()
            }
            _ if !self.roster.working.contains(node) => {
                "that node is cordoned, and keeps what it has".to_owned()
            }
            _ if !spread.open.contains(node) => {
                "the balancer leaves that node alone for now".to_owned()
            }
            _ => self.describe_share(spread, node),
        };
        format!(
            "{} is served by {}: {why}",
            collection.describe(entry.item),
            self.roster.name(node)
        )
    }

    fn describe_share(&self, spread: &Spread, node: NodeId) -> String {
        let (mut total, mut here) = (0, 0);
        for entry in spread.entries.iter().filter(|entry| {
            entry
                .planned()
                .is_some_and(|node| spread.open.contains(node))
        }) {
            total += self.amount(spread, entry);
            here += if entry.planned() == Some(node) {
                self.amount(spread, entry)
            } else {
                0
            };
        }
        let all = spread
            .open
            .iter()
            .map(|node| u64::from(self.roster.capacity(node)))
            .sum();
        let band = Band::around(
            total,
            self.roster.capacity(node),
            all,
            self.rule(&spread.pool).by_rows,
        );
        let resigned = !band.holds(here) && self.balancing_is_on();
        format!(
            "that node has {here} of the {total} {}, and its fair share is {}{}",
            self.unit(&spread.pool),
            range(band.low, band.high),
            if resigned {
                ", but no move would lower the imbalance"
            } else {
                ""
            }
        )
    }

    fn amount(&self, spread: &Spread, entry: &Entry) -> u64 {
        if self.rule(&spread.pool).by_rows {
            entry.rows
        } else {
            1
        }
    }

    fn unit(&self, pool: &Pool) -> &'static str {
        match pool.kind() {
            Kind::Segment if self.rule(pool).by_rows => "rows",
            Kind::Segment => "segments",
            Kind::Owner | Kind::Reader => "channels",
        }
    }

    fn explain_node(&self, node: &Node) -> Vec<String> {
        let (name, totals) = (node.name(), self.placement.totals(node.id));
        let left = self.placement.held_by(node.id).count() as u64;
        let state = match node {
            _ if !node.is_up() => "is down, and gets no work",
            _ if node.drained && left > 0 => "is draining, and gets no work until `node undrain`",
            _ if node.drained => "is drained, and gets no work until `node undrain`",
            _ if node.stopping => "is stopping, and gets no more work",
            _ if node.cordoned => {
                "is cordoned: it keeps what it has, and gets no more until `node uncordon`"
            }
            _ if self.unreachable.contains(node.id) => {
                "is out of touch, and gets no work until it is heard from"
            }
            _ if self.crashing.contains(node.id) => "is up, but keeps dying",
            _ if self.shunned.contains(node.id) => {
                "keeps failing loads, and for now gets only work that no other node can take"
            }
            _ => "is up, and takes work",
        };
        let place = match &node.group {
            Some(group) => format!("it is in group {group}"),
            None if node.is_streaming() => {
                "it is a streaming node, which takes readers and no segments, and joins no group"
                    .to_owned()
            }
            None if node.spec.roles.query => "it has yet to join a group".to_owned(),
            None => "it lacks the role query, so it takes no readers or segments".to_owned(),
        };
        let limit = node
            .spec
            .max_rows
            .map_or(String::new(), |max| format!(", of at most {max}"));
        let mut sentences = vec![
            format!("node {name} {state}"),
            place,
            format!(
                "it has {}, {} and {}, with {}{limit}",
                counted(totals.owners, "owner"),
                counted(totals.readers, "reader"),
                counted(totals.segments, "segment"),
                counted(totals.rows, "row")
            ),
        ];
        sentences.extend(
            (!node.spec.roles.data)
                .then(|| "it lacks the role data, so it owns no channels".to_owned()),
        );
        sentences.extend((totals.loading > 0).then(|| {
            format!(
                "it is loading {}, and max-loads-per-node is {}",
                totals.loading, self.placement.meta.settings.max_loads_per_node
            )
        }));
        // What it waits for, or why it gets no work, matters more than the rest.
        if node.is_up() && node.is_draining() {
            sentences.splice(1..1, self.explain_drain(node, left));
        } else {
            let failing = self.backoff.collections_failing_on(node.id, self.now);
            let failing = failing.filter_map(|id| self.placement.collection(id));
            let failing = failing.take(COLLECTIONS_LISTED).map(|collection| {
                format!(
                    "it keeps failing loads of {}, and for now gets only those that no other node can take",
                    collection.name()
                )
            });
            sentences.splice(
                1..1,
                self.describe_crashes(node.id).into_iter().chain(failing),
            );
        }
        sentences
    }

    fn explain_drain(&self, node: &Node, left: u64) -> Vec<String> {
        let mut sentences = vec![match left {
            0 => "the drain has left nothing on it".to_owned(),
            _ if self.roster.staying.contains(node.id) => {
                "nothing leaves it while the node checker is disabled".to_owned()
            }
            _ => format!("the drain has {} to go", counted(left, "assignment")),
        }];
        let collections: BTreeSet<_> = self
            .placement
            .held_by(node.id)
            .map(|(_, held)| held.collection)
            .collect();
        for collection in collections
            .into_iter()
            .filter_map(|id| self.placement.collection(id))
            .take(COLLECTIONS_LISTED)
        {
            let blockers = self.drain_blockers(collection, node.id).into_iter();
            sentences.extend(blockers.map(|sentence| format!("{}: {sentence}", collection.name())));
        }
        sentences
    }
}

fn range(least: u64, most: u64) -> String {
    if least == most {
        least.to_string()
    } else {
        format!("{least} to {most}")
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
