//! Explains a collection, a channel or a segment: where its items are, and why they stay there.

use std::collections::BTreeSet;

use super::blockers::collection_blockers;
use super::bounds::describe_set_bounds;
use super::hot_channels::describe_hot_channels;
use super::items::{describe_failure, describe_wait};
use super::load::{describe_set_load, describe_use};
use super::resizes::describe_resize;
use super::standbys::{describe_standbys, explain_channel_standbys};
use super::text::{MAX_LISTED, range, seconds};
use super::zones;
use crate::model::{Error, Kind, Name};
use crate::plan::balance::{Band, Mobility};
use crate::plan::check::{self, Entry, ItemSet, Requirement};
use crate::plan::dirty::DirtySets;
use crate::plan::rules;
use crate::plan::view::{ClusterView, Pool};
use crate::state::placement::{Collection, Item, NodeId, Pin};

pub(super) fn explain_collection(
    view: &ClusterView,
    dirty: &DirtySets,
    collection: &Collection,
) -> Vec<String> {
    let (placement, channels) = (view.placement(), collection.channel_count());
    let (name, wanted) = (collection.name(), placement.wanted(collection));
    let mut sentences = vec![if collection.info.loaded {
        let groups = wanted.group_of_each_replica();
        let groups: BTreeSet<_> = groups.iter().map(Name::as_str).collect();
        format!(
            "{name} is loaded with replicas = {} (set on the {}) and groups = {} (set on the {})",
            wanted.replicas,
            wanted.replicas_from.name(),
            Vec::from_iter(groups).join(","),
            wanted.groups_from.name()
        )
    } else if !collection.info.has_owners() {
        format!("{name} is not loaded and has no owners, so nothing of it is placed")
    } else {
        format!("{name} is not loaded, so its channels have owners and no readers")
    }];
    for replica in collection.replicas.values() {
        let routes = collection
            .routed_channels()
            .filter_map(|c| placement.live_route(collection, replica.id, c));
        let (id, group, complete) = (replica.id.0, &replica.group, routes.count());
        let names = view.nodes().names(&replica.nodes());
        let nodes = if names.is_empty() { "no nodes" } else { &names };
        sentences.push(format!(
            "replica {id} in group {group} has {nodes}, and complete routes for {complete} of {channels} channels"
        ));
    }
    for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
        let sets = check::items(view, collection, kind).sets;
        let described = sets.iter().filter_map(|set| describe_balance(view, set));
        sentences.extend(described.take(MAX_LISTED));
        let bounds =
            (sets.iter()).flat_map(|set| describe_set_bounds(view, collection, set, |_| true));
        sentences.extend(bounds.take(MAX_LISTED));
        let loads = sets
            .iter()
            .flat_map(|set| describe_set_load(view, collection, set));
        sentences.extend(loads.take(MAX_LISTED));
    }
    sentences.extend(describe_hot_channels(view, collection, |_| true));
    sentences.extend(zones::describe(view, collection));
    sentences.extend(describe_standbys(view, collection));
    let blockers = collection_blockers(view, dirty, collection, None);
    if blockers.is_empty() {
        sentences.push("all that is wanted is served, and no move is due".to_owned());
    }
    sentences.extend(blockers);
    // A failed move leaves its item served, so it blocks nothing, but it should be reported.
    let slots = collection.slots.iter();
    let failed = slots.filter(|(_, slot)| slot.is_stable() && slot.is_failing(placement));
    let failed = failed.filter_map(|(&item, slot)| {
        let (item, failure) = (collection.describe(item), describe_failure(view, slot)?);
        Some(format!("{item} is served, but {failure}"))
    });
    sentences.extend(failed.take(MAX_LISTED));
    sentences
}

pub(super) fn explain_channel(
    view: &ClusterView,
    collection: &Collection,
    channel: u32,
) -> Result<Vec<String>, Error> {
    collection.check_channel(channel)?;
    let in_channel = |item: Item| item.channel() == channel;
    let resize = collection.stage(channel).resize();
    let mut sentences =
        Vec::from_iter(resize.map(|resize| describe_resize(view, collection, resize)));
    sentences.extend(explain_items(view, collection, Kind::Owner, in_channel));
    if !collection.info.has_owners() {
        let name = collection.name();
        sentences.push(format!(
            "channel {channel} has no owner, because {name} only serves reads"
        ));
    }
    sentences.extend(describe_hot_channels(view, collection, |other| {
        other == channel
    }));
    sentences.extend(explain_channel_standbys(view, collection, channel));
    sentences.extend(explain_items(view, collection, Kind::Reader, in_channel));
    let latest = collection.latest_version(channel).version;
    for &id in collection.replicas.keys() {
        let route = view.placement().live_route(collection, id, channel);
        let route = match route.map(|route| route.channel_version.version) {
            Some(at) if at == latest => format!("a complete route, at the latest version, {at}"),
            Some(at) => format!("a complete route at version {at}, and the latest is {latest}"),
            None => "no complete route".to_owned(),
        };
        sentences.push(format!("replica {} has {route}", id.0));
    }
    for set in check::items(view, collection, Kind::Segment).sets {
        let entries = set.entries.iter().filter(|entry| in_channel(entry.item));
        let waits = entries.filter_map(|entry| describe_wait(view, collection, &set, entry));
        sentences.extend(waits.take(MAX_LISTED));
    }
    Ok(sentences)
}

pub(super) fn explain_segment(
    view: &ClusterView,
    collection: &Collection,
    name: &Name,
) -> Result<Vec<String>, Error> {
    let (_, key) = collection.segment_named(name)?;
    let is_copy = |item| matches!(item, Item::Segment { segment, .. } if segment == key);
    let mut sentences = explain_items(view, collection, Kind::Segment, is_copy);
    if sentences.is_empty() {
        let why = format!("{} is not loaded", collection.name());
        sentences.push(format!("segment {name} is on no node, because {why}"));
    }
    Ok(sentences)
}

fn explain_items(
    view: &ClusterView,
    collection: &Collection,
    kind: Kind,
    which: impl Fn(Item) -> bool,
) -> Vec<String> {
    let mut sentences = Vec::new();
    for set in check::items(view, collection, kind).sets {
        for entry in set.entries.iter().filter(|entry| which(entry.item)) {
            let wait = describe_wait(view, collection, &set, entry);
            sentences.extend(wait.or_else(|| describe_stay(view, collection, &set, entry)));
            sentences.extend(describe_use(view, collection, entry.item));
        }
        sentences.extend(describe_set_bounds(view, collection, &set, &which));
    }
    sentences
}

/// Why an item that waits for nothing stays on its node.
fn describe_stay(
    view: &ClusterView,
    collection: &Collection,
    set: &ItemSet,
    entry: &Entry,
) -> Option<String> {
    let (node, slot) = (entry.target?, collection.slots.get(&entry.item)?);
    let attempts = view.backoff().attempts(collection.id(), entry.item);
    let why = if matches!(slot.pin, Some(Pin::To(_))) {
        "an operator moved it there, and it is pinned until `unpin`".to_owned()
    } else if let Some(attempts) = attempts.filter(|attempts| attempts.balance_at > view.now())
        && let Some(failure) = describe_failure(view, slot)
    {
        let left = seconds(attempts.balance_at - view.now());
        format!("no move is tried for {left}, since {failure}")
    } else if let Some(home) = slot.home {
        format!(
            "it goes back to {} after its restart",
            view.nodes().name(home.node)
        )
    } else if set.pool == Pool::Streaming && entry.needs == Requirement::Stay(Mobility::Fixed) {
        "that streaming node owns the channel".to_owned()
    } else if set.nodes.contains(node) && view.uses(collection, entry.item).is_some() {
        "it is balanced by load, so it stays until a node is over an amount or well away from its share".to_owned()
    } else if set.nodes.contains(node) {
        describe_share(view, set, node)
    } else if let Some(node) = view.nodes().get(node)
        && let Some(reason) = rules::why_excluded(view, collection, entry.item, node)
    {
        format!("that node {reason}")
    } else {
        "the balancer leaves that node alone for now".to_owned()
    };
    let (item, node) = (collection.describe(entry.item), view.nodes().name(node));
    Some(format!("{item} is served by {node}: {why}"))
}

/// How much of the set is planned for each node, by node id: in rows, or as a count.
fn amounts(view: &ClusterView, set: &ItemSet) -> Vec<u64> {
    let by_rows = view.objective(&set.pool).by_rows;
    let mut amounts = vec![0; view.nodes().id_bound()];
    for entry in &set.entries {
        if let Some(amount) = entry.planned().and_then(|n| amounts.get_mut(n.0 as usize)) {
            *amount += if by_rows { entry.rows } else { 1 };
        }
    }
    amounts
}

fn describe_balance(view: &ClusterView, set: &ItemSet) -> Option<String> {
    let amounts = amounts(view, set);
    let amounts = || set.nodes.iter().map(|node| amounts[node.0 as usize]);
    let each = range(amounts().min()?, amounts().max().filter(|&most| most > 0)?);
    let whose = (set.replica).map_or(String::new(), |id| format!(" of replica {}", id.0));
    let by_rows = view.objective(&set.pool).by_rows;
    let unit = if by_rows { " rows" } else { "" };
    let (kind, nodes) = (set.pool.kind(), view.nodes().names(&set.nodes));
    Some(format!(
        "the {kind}s{whose} lie on {nodes}, with {each}{unit} on each"
    ))
}

fn describe_share(view: &ClusterView, set: &ItemSet, node: NodeId) -> String {
    let (amounts, by_rows) = (amounts(view, set), view.objective(&set.pool).by_rows);
    let here = amounts[node.0 as usize];
    let total = set.nodes.iter().map(|node| amounts[node.0 as usize]).sum();
    let all = view.nodes().total_capacity(&set.nodes);
    let band = Band::around(total, view.nodes().capacity(node), all, by_rows);
    let unit = match set.pool.kind() {
        Kind::Segment if by_rows => "rows",
        Kind::Segment => "segments",
        Kind::Owner | Kind::Reader => "channels",
    };
    let but = match !band.holds(here) && view.balancing_is_on() {
        true => ", but no move would lower the imbalance",
        false => "",
    };
    let share = range(band.low, band.high);
    format!("that node has {here} of the {total} {unit}, and its fair share is {share}{but}")
}
