//! The commits of checkpoints in a history.

use crate::chaos::history::{Channel, Entry, Event};
use crate::model::Token;

#[derive(Clone, Copy)]
pub(super) struct Commit<'a> {
    /// The entry's position in the history.
    pub index: usize,
    pub entry: &'a Entry,
    pub channel: &'a Channel,
    pub token: Token,
    pub checkpoint: u64,
    pub acknowledged: bool,
}

impl<'a> Commit<'a> {
    pub fn of((index, entry): (usize, &'a Entry)) -> Option<Self> {
        match entry.event {
            Event::Committed {
                ref channel,
                token,
                checkpoint,
                acknowledged,
            } => Some(Self {
                index,
                entry,
                channel,
                token,
                checkpoint,
                acknowledged,
            }),
            // It comes after the commits of every token so far, and before those of any later one.
            Event::CheckpointSet {
                ref channel,
                checkpoint,
                last_token,
            } => Some(Self {
                index,
                entry,
                channel,
                token: last_token,
                checkpoint,
                acknowledged: true,
            }),
            _ => None,
        }
    }

    /// Whether it was certainly sent after the entry at `index`.
    pub fn is_after(self, index: usize, entry: &Entry) -> bool {
        match self.entry.since_ms {
            None => index < self.index,
            Some(since_ms) => entry.at_ms < since_ms,
        }
    }

    pub fn is_overwritten_by(self, other: Self) -> bool {
        self.token < other.token || (self.acknowledged && other.is_after(self.index, self.entry))
    }
}
