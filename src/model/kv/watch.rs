//! What to watch, and the events that a watch yields.

use super::{Entry, KeyRange, Revision};

/// A request to watch the changes to a range of keys.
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
    /// Watches `range` from now on.
    pub fn new(range: impl Into<KeyRange>) -> Self {
        Self {
            range: range.into(),
            start: None,
            previous: false,
            puts: true,
            deletes: true,
        }
    }

    /// Watches the keys that begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::new(KeyRange::prefix(prefix))
    }

    /// Starts at `revision`, which may be in the past or the future. 0 means now.
    pub fn starting_at(mut self, revision: Revision) -> Self {
        self.start = (revision != 0).then_some(revision);
        self
    }

    /// Includes the key's previous entry in each event.
    pub fn with_previous(mut self) -> Self {
        self.previous = true;
        self
    }

    /// Omits the events for puts.
    pub fn without_puts(mut self) -> Self {
        self.puts = false;
        self
    }

    /// Omits the events for deletions.
    pub fn without_deletes(mut self) -> Self {
        self.deletes = false;
        self
    }

    /// Whether the watch wants a put of `key`, or with `deletion` its deletion.
    pub(crate) fn wants(&self, key: &[u8], deletion: bool) -> bool {
        (if deletion { self.deletes } else { self.puts }) && self.range.contains(key)
    }
}

/// One change to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The key after the change. For a deleted key, only `key` and `mod_revision` are set.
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
