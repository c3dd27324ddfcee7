//! Each channel's routes, version by version.

use std::collections::BTreeMap;

use super::span::Span;
use crate::chaos::history::{Channel, Event, History, Server};

pub(super) struct Version<'a> {
    number: u64,
    pub servers: &'a [Server],
    /// It took effect at some time in this span.
    pub began: Span,
}

pub(super) fn by_channel(history: &History) -> BTreeMap<&Channel, Vec<Version<'_>>> {
    let mut channels = BTreeMap::<_, Vec<_>>::new();
    for entry in history.entries() {
        if let Event::Routes {
            channel,
            version,
            servers,
        } = &entry.event
        {
            channels.entry(channel).or_default().push(Version {
                number: *version,
                servers,
                began: Span::of(entry),
            });
        }
    }
    for versions in channels.values_mut() {
        versions.sort_by_key(|version| version.number);
    }
    channels
}

/// The pairs of consecutive versions that name different servers.
pub(super) fn changes<'a>(
    versions: &'a [Version<'a>],
) -> impl Iterator<Item = (&'a Version<'a>, &'a Version<'a>)> {
    let pairs = versions.iter().zip(versions.iter().skip(1));
    pairs.filter(|(old, new)| old.servers != new.servers)
}
