//! Reads owners and events, and picks values out of JSON listings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::cluster::Cluster;
use super::event::Event;

/// The owner of one channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub node: String,
    pub token: u64,
}

impl Cluster {
    /// The owners in a collection's routes, by channel.
    #[track_caller]
    pub fn owners(&self, collection: &str) -> BTreeMap<u64, Owner> {
        let routes = self.json(["routes", collection]);
        let owner = |route: &Value| {
            let owner = Owner {
                node: route["owner"]["node"].as_str()?.into(),
                token: route["owner"]["token"].as_u64()?,
            };
            Some((route["channel"].as_u64()?, owner))
        };
        rows(&routes["channels"]).iter().filter_map(owner).collect()
    }

    /// Every assignment, as a line that begins with its kind and has no token.
    pub fn layout(&self) -> BTreeSet<String> {
        let keys = [
            "kind",
            "collection",
            "channel",
            "segment",
            "replica",
            "node",
            "state",
        ];
        let describe = |row: &Value| keys.map(|key| row[key].to_string()).join(" ");
        let assignments = self.json("assignments");
        rows(&assignments).iter().map(describe).collect()
    }

    /// The events of the workers `w1` to `wN`, in order of time.
    pub fn events_of(&self, workers: usize) -> Vec<Event> {
        let mut events: Vec<_> = (1..=workers)
            .flat_map(|n| self.events(&format!("w{n}")))
            .collect();
        events.sort_by_key(|event| event.at_ms);
        events
    }
}

#[track_caller]
pub fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("no list: {list}"))
}

/// Whether a list has `value`.
#[track_caller]
pub fn contains(list: &Value, value: impl Into<Value>) -> bool {
    rows(list).contains(&value.into())
}

/// One key of each entry of a list.
#[track_caller]
pub fn column(list: &Value, key: &str) -> Value {
    rows(list).iter().map(|row| row[key].clone()).collect()
}

/// The entry of a list whose `key` is `value`.
#[track_caller]
pub fn row(list: &Value, key: &str, value: &str) -> Value {
    let found = rows(list).iter().find(|row| row[key] == value);
    found
        .unwrap_or_else(|| panic!("no {value} in {list}"))
        .clone()
}

/// How many of `events` are of the kind `event`.
pub fn count(events: &[Event], event: &str) -> usize {
    events.iter().filter(|other| other.event == event).count()
}
