//! What Raft promises, in place of Raft: one committed log, and one term at a time that can add to it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::world::World;
use crate::chaos::digest::digest;
use crate::chaos::history::Event;
use crate::model::change::Change;
use crate::model::{ClusterVersion, Error, cbor};
use crate::state::{Command, Loader, Outcome, Placement, Position, Proposal, State};

#[derive(Default)]
pub(super) struct Log {
    pub position: Position,
    /// That of a member which has applied every entry.
    pub state: State,
    /// Nothing is committed or confirmed before this.
    pub quorum_at: Duration,
    pub restores: u64,
    /// That of a member which reads entries from their bytes, and restarts from its records at
    /// every election.
    pub restarted: State,
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    /// What `records` are of.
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
}

impl World {
    pub fn placement(&self) -> &Placement {
        &self.log.state.placement
    }

    /// Whether the leader of `term` could gather a quorum now.
    pub fn has_quorum(&self, term: u64) -> bool {
        term == self.log.position.term && self.now >= self.log.quorum_at
    }

    pub fn commit(&mut self, command: Command) -> Outcome {
        let proposal = Proposal {
            at_ms: self.wall_ms(),
            request: None,
            command,
        };
        let log = &mut self.log;
        log.position.index += 1;
        let read_back = cbor::decode(&cbor::encode(&proposal)).expect("a proposal reads back");
        let _ = log.restarted.apply(log.position, read_back);
        let revision = log.state.kv.revision();
        let outcome = log.state.apply(log.position, proposal);
        let wrote_keys = log.state.kv.revision() > revision;
        let (term, delay) = (log.position.term, self.latency());
        let applied = self.applied();
        self.after(delay, move |world| world.show_leader(term, applied, None));
        if wrote_keys {
            self.wake_watchers();
        }
        outcome
    }

    /// The leader of `term` appends a command, which is committed once it has a quorum, or never if
    /// the term ends first.
    pub fn append(
        &mut self,
        term: u64,
        command: Command,
        then: impl FnOnce(&mut Self, Outcome) + 'static,
    ) {
        let delay = self.latency();
        self.at(self.log.quorum_at.max(self.now) + delay, move |world| {
            if world.has_quorum(term) {
                let outcome = world.commit(command);
                world.watch();
                then(world, outcome);
            } else if world.log.position.term == term {
                world.append(term, command, then);
            }
        });
    }

    /// An operator's command.
    pub fn change(&mut self, change: Change) -> Result<(), Error> {
        let command = format!("{change:?}").into();
        let before = self.placement().clone();
        let outcome = self.commit(Command::Change(Box::new(change)));
        let error = outcome.as_ref().err().map(|error| error.message().into());
        self.record(Event::Command { command, error });
        self.watch_orders(&before);
        self.watch();
        outcome.map(drop)
    }

    /// As `cluster upgrade` does.
    pub fn upgrade(&mut self) {
        let version = ClusterVersion::LATEST;
        self.compare_members();
        let outcome = self.commit(Command::Upgrade(version));
        self.record(Event::Command {
            command: format!("Upgrade({version})").into(),
            error: outcome.err().map(|error| error.message().into()),
        });
        self.watch();
    }

    /// Replaces the cluster with one that is restored from `backup`.
    #[cfg(test)]
    pub fn restore(&mut self, mut backup: State) {
        backup.jump(1 << 20);
        self.end_reign(self.log.position.term, true);
        (self.log.state, self.log.restarted) = (backup.clone(), backup);
        self.log.restores += 1;
        self.elect();
    }

    /// Restarts the cluster on a copy of its data from `term`, which raises no epoch.
    #[cfg(test)]
    pub fn roll_back(&mut self, copy: State, term: u64) {
        self.end_reign(self.log.position.term, false);
        (self.log.state, self.log.restarted) = (copy.clone(), copy);
        self.log.position.term = term;
        self.elect();
    }

    /// Restarts the second member from its records, and has both show their digests.
    pub fn compare_members(&mut self) {
        let Log {
            restarted,
            records,
            stored,
            ..
        } = &mut self.log;
        restarted.changes_since(stored, &mut |change| match change.new {
            Some(value) => _ = records.insert(change.key, value),
            None => _ = records.remove(&change.key),
        });
        let mut loader = Loader::default();
        let loaded = records
            .iter()
            .try_for_each(|(key, value)| loader.push(key, value));
        *restarted = loaded
            .and_then(|()| loader.finish())
            .expect("records read back");
        *stored = restarted.clone();

        let index = self.log.position.index;
        for (member, digest) in [
            ("steady", digest(&self.log.state)),
            ("restarted", digest(&self.log.restarted)),
        ] {
            self.record(Event::Digest {
                member: member.into(),
                supports: ClusterVersion::LATEST.0,
                index,
                digest,
            });
        }
    }
}
