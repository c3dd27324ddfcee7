//! The replicated state machine: applies proposals, and converts the state to and from records.

use super::placement::{self, Placement};
use super::record::Sink;
use super::sessions::{self, Sessions};
use super::{Command, Outcome, Position, Proposal, Reply, kv};
use crate::model::history::Event;
use crate::model::{ClusterVersion, Error};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub placement: Placement,
    pub kv: kv::Store,
    sessions: Sessions,
}

impl State {
    /// The state of a newly bootstrapped cluster. `State::default()` is at version 1.
    pub(crate) fn new(version: ClusterVersion) -> Self {
        Self {
            placement: Placement::new(version),
            ..Self::default()
        }
    }

    /// The cluster version in force.
    pub(crate) fn version(&self) -> ClusterVersion {
        self.placement.version()
    }

    /// [`Self::apply_recording`], without the events.
    #[cfg(test)]
    pub(crate) fn apply(&mut self, position: Position, proposal: Proposal) -> Outcome {
        self.apply_recording(position, proposal, &mut Vec::new())
    }

    /// Applies a proposal, and appends its events to `events`.
    pub(crate) fn apply_recording(
        &mut self,
        position: Position,
        proposal: Proposal,
        events: &mut Vec<Event>,
    ) -> Outcome {
        // Checked before the request id is recorded, because an older release that cannot decode the command records
        // nothing either.
        proposal.check_version(self.version())?;
        let Some(request) = proposal.request else {
            return self.run(position, proposal, events);
        };
        if let Some(response) = self.sessions.previous_outcome(request) {
            return response;
        }
        let outcome = self.run(position, proposal, events);
        self.sessions.record(request, position.index, &outcome);
        outcome
    }

    fn run(&mut self, position: Position, proposal: Proposal, events: &mut Vec<Event>) -> Outcome {
        let (at_ms, scope) = (proposal.at_ms, proposal.scope.as_deref());
        if let Some(scope) = scope {
            self.authorize(scope, &proposal.command)?;
        }
        let (placement, actor) = (&mut self.placement, proposal.actor.map(|actor| *actor));
        let index = position.index;
        let (outcome, recorded) = match proposal.command {
            Command::Kv(command) => {
                let applied = self.kv.apply(position, at_ms, command, scope, placement);
                return applied.map(Reply::Kv);
            }
            Command::Change(change) => placement.recorded(index, at_ms, |placement| {
                let warnings = placement.change_by(at_ms, actor, *change);
                warnings.map(|warnings| Reply::Changed { warnings })
            }),
            Command::Commit(commit) => placement.recorded(index, at_ms, |placement| {
                placement
                    .commit(*commit)
                    .map(|version| Reply::Committed { version })
            }),
            Command::Decide(decision) => {
                check_term(decision.term, position)?;
                placement.recorded(index, at_ms, |placement| {
                    let skipped = placement.decide(at_ms, decision);
                    Ok(Reply::Decided { skipped })
                })
            }
            Command::Observe(facts) => {
                check_term(facts.term, position)?;
                placement.recorded(index, at_ms, |placement| {
                    placement.observe(at_ms, facts.facts);
                    Ok(Reply::Observed)
                })
            }
            Command::Upgrade(version) => placement.recorded(index, at_ms, |placement| {
                placement.upgrade(at_ms, version);
                let warnings = Vec::new();
                Ok(Reply::Changed { warnings })
            }),
            Command::Audit(attempt) => placement.recorded(index, at_ms, |placement| {
                placement.audit(actor, *attempt);
                Ok(Reply::Observed)
            }),
        };
        events.extend(recorded);
        outcome
    }

    /// Calls `sink` with every record that differs from `old`. Against `State::default()`, that is the whole state, in
    /// an order that a [`Loader`] accepts.
    pub(crate) fn changes_since(&self, old: &Self, sink: Sink<'_>) {
        self.placement.changes_since(&old.placement, sink);
        self.sessions.changes_since(&old.sessions, sink);
        self.kv.changes_since(&old.kv, sink);
    }

    /// Prepares a restored or recovered state: raises every counter by `amount`, past any value that the lost part of
    /// the log can have issued.
    pub(crate) fn jump(&mut self, amount: u64) {
        self.placement.jump(amount);
        self.kv.jump(amount);
        self.sessions = Sessions::default();
    }
}

/// A leader's facts and decisions apply only in the term in which it made them.
fn check_term(term: u64, position: Position) -> Result<(), Error> {
    if term != position.term {
        return Err(Error::conflict(format!(
            "decided in term {term}, which has passed"
        )));
    }
    Ok(())
}

/// Whether a record is part of the digest that members compare. Records with messages for people are left out, because
/// another release may word them differently.
pub(crate) fn is_compared(key: &[u8]) -> bool {
    let worded = [
        placement::EVENTS,
        placement::CAUSES,
        placement::MOVES,
        sessions::RESPONSES,
    ];
    !worded.iter().any(|table| table.holds(key))
}

/// Rebuilds a [`State`] from its records, given in key order or as `changes_since` gave them.
#[derive(Default)]
pub(crate) struct Loader {
    state: State,
}

impl Loader {
    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let state = &mut self.state;
        if state.placement.load(key, value)?
            || state.sessions.load(key, value)?
            || state.kv.load(key, value)?
        {
            return Ok(());
        }
        let kind = key.first().copied().unwrap_or_default();
        Err(Error::internal(format!(
            "a record of unknown kind {kind:#04x}"
        )))
    }

    pub(crate) fn finish(mut self) -> Result<State, Error> {
        self.state.placement.rebuild_indexes();
        Ok(self.state)
    }
}
