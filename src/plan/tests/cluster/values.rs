//! Short ways to write the names, settings and changes that tests use.

use std::time::Duration;

use crate::model::change::{Change, LoadEdit, NewSegment, NodeAction};
use crate::model::{CollectionName, Group, Kind, LoadConfig, Name};

/// The collection of tests that need only one.
pub(crate) const C: &str = "c";
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const KINDS: [Kind; 3] = [Kind::Owner, Kind::Reader, Kind::Segment];

pub(crate) fn name(text: &str) -> Name {
    Name::parse("test", text).unwrap()
}

pub(crate) fn named(text: &str) -> CollectionName {
    text.parse().unwrap()
}

pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

pub(crate) fn config(replicas: Option<u32>, groups: &[&str]) -> LoadEdit {
    let groups = (!groups.is_empty()).then(|| groups.iter().map(|group| name(group)).collect());
    LoadEdit {
        inherit: false,
        set: LoadConfig { replicas, groups },
    }
}

/// A group with these bounds on its number of nodes.
pub(crate) fn bounds(requests: u32, limits: u32) -> Group {
    Group {
        requests,
        limits,
        ..Group::default()
    }
}

pub(crate) fn node_change(node: &str, action: NodeAction) -> Change {
    let name = name(node);
    Change::Node { name, action }
}

pub(crate) fn load_change(collection: &str, replicas: Option<u32>, groups: &[&str]) -> Change {
    let (name, edit) = (named(collection), config(replicas, groups));
    Change::LoadCollection { name, edit }
}

pub(crate) fn segments_change(collection: &str, add: Vec<NewSegment>, drop: &[&str]) -> Change {
    Change::EditSegments {
        collection: named(collection),
        add,
        drop: drop.iter().map(|segment| name(segment)).collect(),
    }
}
