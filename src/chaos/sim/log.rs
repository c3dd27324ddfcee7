//! The committed log, and the states of two members that apply it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::history::Event;
use crate::model::{ClusterVersion, cbor};
use crate::state::{Loader, Outcome, Position, Proposal, State};

#[derive(Default)]
pub(super) struct Log {
    position: Position,
    /// The state of a member that never restarts.
    state: State,
    /// Nothing is committed or confirmed before this.
    pub quorum_at: Duration,
    pub restores: u64,
    /// The state of a member that decodes entries from bytes, and restarts at every election.
    restarted: State,
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The state that `records` hold.
    stored: State,
}

impl Log {
    pub fn new(version: ClusterVersion) -> Self {
        Self {
            state: State::new(version),
            restarted: State::new(version),
            ..Self::default()
        }
    }

    pub fn index(&self) -> u64 {
        self.position.index
    }

    pub fn term(&self) -> u64 {
        self.position.term
    }

    pub fn set_term(&mut self, term: u64) {
        self.position.term = term;
    }

    /// The states of the member that never restarts, and of the one that does.
    pub fn members(&self) -> [&State; 2] {
        [&self.state, &self.restarted]
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    #[cfg(test)]
    pub fn replace_state(&mut self, state: State) {
        (self.state, self.restarted) = (state.clone(), state);
    }

    /// Commits an entry, and applies it on both members. From version 2, a restart must not change its events.
    pub fn apply(&mut self, proposal: Proposal) -> (Outcome, Vec<Event>) {
        self.position.index += 1;
        let decoded = cbor::decode(&cbor::encode(&proposal)).expect("a proposal reads back");
        let (mut events, mut others) = (Vec::new(), Vec::new());
        let _ = self
            .restarted
            .apply_recording(self.position, decoded, &mut others);
        let outcome = self
            .state
            .apply_recording(self.position, proposal, &mut events);
        if self.state.version() >= ClusterVersion::V2 {
            assert_eq!(events, others, "two members record different events");
        }
        (outcome, events)
    }

    /// Flushes the second member's state to its records, and loads it from them again.
    pub fn restart_member(&mut self) {
        let (state, records) = (&self.restarted, &mut self.records);
        state.changes_since(&self.stored, &mut |change| match change.new {
            Some(value) => _ = records.insert(change.key, value),
            None => _ = records.remove(&change.key),
        });
        let mut loader = Loader::default();
        for (key, value) in &self.records {
            loader.push(key, value).expect("a record reads back");
        }
        self.restarted = loader.finish().expect("the records read back");
        self.stored = self.restarted.clone();
    }
}
