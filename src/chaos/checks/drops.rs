//! Tells a dropped collection from a new one of its name. A grant can reach its worker after the drop, so only its
//! token says which of the two it is of.

use std::collections::BTreeMap;

use crate::chaos::history::{Event, History, Text};
use crate::model::Token;

/// For each name, the last token that had been issued at each of its drops.
pub(super) struct Drops<'a>(BTreeMap<&'a Text, Vec<Token>>);

impl<'a> Drops<'a> {
    pub fn of(history: &'a History) -> Self {
        let mut drops = BTreeMap::<_, Vec<_>>::new();
        for entry in history.entries() {
            if let Event::Dropped {
                collection,
                last_token,
            } = &entry.event
            {
                drops.entry(collection).or_default().push(*last_token);
            }
        }
        Self(drops)
    }

    /// Whether a collection of this name was dropped after one of the tokens was issued, and before the other.
    pub fn lie_between(&self, collection: &Text, one: Token, other: Token) -> bool {
        let mut drops = self.0.get(collection).into_iter().flatten();
        drops.any(|&last| (one <= last) != (other <= last))
    }
}
