//! Stands in for Raft: commits commands to the log while their term has a quorum.

use super::router;
use super::world::World;
use crate::chaos::digest::digest;
use crate::chaos::history::Event;
use crate::model::change::Change;
use crate::model::{ClusterVersion, Error, Scope};
use crate::state::{Command, Outcome, Placement, Proposal};

impl World {
    pub fn placement(&self) -> &Placement {
        &self.log.state().placement
    }

    /// Whether the leader of `term` could gather a quorum now.
    pub fn has_quorum(&self, term: u64) -> bool {
        term == self.log.term() && self.now() >= self.log.quorum_at
    }

    /// Records the changes of nodes and routes since the last call.
    pub fn record_changes(&mut self) {
        for event in self.router.observe(&self.log, &self.workers) {
            self.record(event);
        }
    }

    /// Clients' calls need a leader with a quorum.
    pub fn takes_calls(&self) -> bool {
        self.leader().is_some_and(|term| self.has_quorum(term))
    }

    /// Commits and applies a command at once, whoever leads.
    pub fn commit(&mut self, command: Command) -> Outcome {
        self.commit_as(None, command)
    }

    /// The same, for a credential that may be limited.
    pub fn commit_as(&mut self, scope: Option<Scope>, command: Command) -> Outcome {
        let asked = self.request_in(&command);
        let proposal = Proposal {
            actor: asked
                .as_ref()
                .and_then(|(actor, _)| actor.clone().map(Box::new)),
            scope: scope.map(Box::new),
            at_ms: self.wall_ms(),
            request: None,
            command,
        };
        let revision = self.log.state().kv.revision();
        let (outcome, events) = self.log.apply(proposal);
        if let Some((actor, request)) = asked.filter(|_| outcome.is_ok()) {
            self.record_request(actor, request);
        }
        self.record_moves(&events);
        let (term, delay, applied) = (self.log.term(), self.latency(), self.applied());
        self.after(delay, move |world| world.publish_state(term, applied, None));
        if self.log.state().kv.revision() > revision {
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
        self.at(self.log.quorum_at.max(self.now()) + delay, move |world| {
            if world.has_quorum(term) {
                let before =
                    matches!(command, Command::Decide(_)).then(|| world.placement().clone());
                let outcome = world.commit(command);
                if let Some(before) = before {
                    world.record_room(&before);
                }
                world.record_changes();
                then(world, outcome);
            } else if world.log.term() == term {
                world.append(term, command, then);
            }
        });
    }

    /// An operator's command.
    pub fn change(&mut self, mut change: Change) -> Result<(), Error> {
        self.assign_services(&mut change);
        let command = format!("{change:?}").into();
        let before = self.placement().clone();
        let outcome = self.commit(Command::Change(Box::new(change)));
        let error = outcome.as_ref().err().map(|error| error.message().into());
        self.record(Event::Command { command, error });
        for event in router::removals(&before, self.placement()) {
            self.record(event);
        }
        self.record_changes();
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
        self.record_changes();
    }

    /// Restarts the second member from its records, and records both members' digests.
    pub fn compare_members(&mut self) {
        self.log.restart_member();

        let (index, digests) = (self.log.index(), self.log.members().map(digest));
        for (member, digest) in ["steady", "restarted"].into_iter().zip(digests) {
            self.record(Event::Digest {
                member: member.into(),
                supports: ClusterVersion::LATEST.0,
                index,
                digest,
            });
        }
    }
}
