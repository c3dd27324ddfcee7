//! What to watch, and the events that a watch yields.

use super::{Entry, KeyRange, Revision};

/// A request to follow the changes to a range of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Watch {
    pub(crate) range: KeyRange,
    pub(crate) start: Option<Revision>,
    pub(crate) previous: bool,
    pub(crate) puts: bool,
    pub(crate) deletes: bool,
}

impl Watch {
    /// Follows `range` from now on.
    pub fn new(range: impl Into<KeyRange>) -> Self {
        Self {
            range: range.into(),
            start: None,
            previous: false,
            puts: true,
            deletes: true,
        }
    }

    /// Follows the keys that begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::new(KeyRange::prefix(prefix))
    }

    /// Begins with the changes of `revision`, which may be past or still to come. 0 means now.
    pub fn starting_at(self, revision: Revision) -> Self {
        Self {
            start: (revision != 0).then_some(revision),
            ..self
        }
    }

    /// Asks for the entry that each event replaces.
    pub fn with_previous(self) -> Self {
        Self {
            previous: true,
            ..self
        }
    }

    /// Leaves writes out.
    pub fn without_puts(self) -> Self {
        Self {
            puts: false,
            ..self
        }
    }

    /// Leaves deletions out.
    pub fn without_deletes(self) -> Self {
        Self {
            deletes: false,
            ..self
        }
    }

    /// Whether a write, or else a deletion, of `key` is of interest.
    pub(crate) fn wants(&self, key: &[u8], deletion: bool) -> bool {
        (if deletion { self.deletes } else { self.puts }) && self.range.contains(key)
    }
}

/// One change to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The key after the change. Of a deleted key, only `key` and `mod_revision` are set.
    pub entry: Entry,
    /// The key before the change, if it existed, was asked for and has not been compacted.
    pub previous: Option<Entry>,
}

impl Event {
    /// The revision of the change. The events of one transaction share it.
    pub fn revision(&self) -> Revision {
        self.entry.mod_revision
    }

    /// Whether the key was deleted, and not written.
    pub fn is_delete(&self) -> bool {
        self.entry.version == 0
    }

    pub(crate) fn size(&self) -> usize {
        self.entry.size() + self.previous.as_ref().map_or(0, Entry::size)
    }
}
