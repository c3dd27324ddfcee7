//! The queue of facts that the leader proposes, with one batch in flight at a time.
//!
//! A batch may be applied twice. So callers never add a fact that would undo one that is still
//! here: a node is not registered while its death is queued, nor the other way round.
//!
//! A refused batch is split by service, and each part is retried by itself. Until a part has been
//! recorded, only that service's later facts wait for it. Refused weights are dropped, so that
//! no teardown waits for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::leases::LeaseHolder;
use super::limits::Limits;
use super::refusals::{Refusal, Refusals};
use crate::model::{AssignmentId, Error, Name, cbor};
use crate::state::Placement;
use crate::state::placement::{Fact, Facts, NodeId, Reported};

const REPORT_BYTES: usize = 16;

/// The service that a fact concerns. `None` for those that concern no single one.
type Scope = Option<Name>;

/// One scope's part of a refused batch. It holds deaths and reports, so it is never dropped.
#[derive(Default)]
struct Refused {
    facts: Vec<Fact>,
    refusals: Refusals,
}

#[derive(Default)]
pub(super) struct FactQueue {
    term: u64,
    /// Everything but reports. These go first, so that a death never waits behind many reports.
    urgent: VecDeque<Fact>,
    /// At most one for each assignment that the state has, which bounds them.
    reports: BTreeMap<LeaseHolder, BTreeMap<AssignmentId, Reported>>,
    /// The keys of `reports`, in round-robin order. Each service gets an equal part of a batch.
    reporters: VecDeque<LeaseHolder>,
    report_count: usize,
    /// A `Fact::Weights`, which goes last.
    weights: Option<Fact>,
    weights_in_flight: bool,
    /// The batch in flight: its urgent facts, and the nodes whose reports it has.
    in_flight: Option<(Vec<Fact>, BTreeSet<NodeId>)>,
    refused: BTreeMap<Scope, Refused>,
    /// Set if the batch in flight is a copy of one of those.
    retrying: Option<Scope>,
}

impl FactQueue {
    pub fn new(term: u64) -> Self {
        Self {
            term,
            ..Self::default()
        }
    }

    pub fn push(&mut self, fact: Fact) {
        self.urgent.push_back(fact);
    }

    pub fn report(&mut self, holder: LeaseHolder, id: AssignmentId, reported: Reported) {
        let reports = self.reports.entry(holder).or_insert_with(|| {
            self.reporters.push_back(holder);
            BTreeMap::new()
        });
        // The end of an assignment is final, whatever the node says of the id afterwards.
        let earlier = reports.get(&id);
        if !matches!(earlier, Some(Reported::Released | Reported::Failed(_))) {
            self.report_count += usize::from(reports.insert(id, reported).is_none());
        }
    }

    /// Call only while [`Self::has_weights`] is false.
    pub fn push_weights(&mut self, fact: Fact) {
        self.weights = Some(fact);
    }

    pub fn has_weights(&self) -> bool {
        self.weights.is_some() || self.weights_in_flight
    }

    pub fn has_reports_of(&self, holder: LeaseHolder) -> bool {
        let in_flight = self.in_flight.as_ref();
        self.reports.contains_key(&holder)
            || in_flight.is_some_and(|(_, nodes)| nodes.contains(&holder.0))
            || self.refused_facts().any(|f| reporter(f) == Some(holder.0))
    }

    fn refused_facts(&self) -> impl Iterator<Item = &Fact> {
        self.refused.values().flat_map(|part| &part.facts)
    }

    /// The nodes whose `Stopping` has yet to be recorded.
    pub fn stopping_nodes(&self) -> impl Iterator<Item = NodeId> {
        let in_flight = self.in_flight.iter().flat_map(|(facts, _)| facts);
        let all = in_flight.chain(&self.urgent).chain(self.refused_facts());
        all.filter_map(|fact| match fact {
            Fact::Stopping { node, .. } | Fact::Restarting { node, .. } => Some(*node),
            _ => None,
        })
    }

    pub fn waiting(&self) -> usize {
        self.urgent.len() + self.report_count
    }

    /// The next batch, or a refused part if its retry is due. While a teardown runs, each batch
    /// includes one step of it. A batch whose facts may start a teardown includes a step too, so that
    /// a small teardown starts and finishes in the same log entry.
    pub fn next_batch(
        &mut self,
        state: &Placement,
        limits: &Limits,
        now: Duration,
    ) -> Option<Facts> {
        if self.in_flight.is_some() {
            return None;
        }
        if let Some(retry) = self.retry(now) {
            return Some(retry);
        }
        if self.waiting() == 0 && self.weights.is_none() && !state.has_teardown() {
            return None;
        }
        let (mut facts, mut bytes) = (Vec::new(), 0);
        if state.has_several_services() {
            self.interleave_urgent(state);
        }
        let mut held_back = Vec::new();
        while let Some(fact) = self.urgent.pop_front_if(|_| bytes < limits.fact_bytes) {
            if self.refused.contains_key(&scope_of(&fact, state).cloned()) {
                held_back.push(fact);
            } else {
                bytes += cbor::encode(&fact).len();
                facts.push(fact);
            }
        }
        for fact in held_back.into_iter().rev() {
            self.urgent.push_front(fact);
        }
        let shared_wait = self.refused.contains_key(&None);
        let may_begin =
            |fact: &Fact| matches!(fact, Fact::LeaseEnded { .. } | Fact::Registered { .. });
        if !shared_wait
            && state.tears_down_in_steps()
            && (state.has_teardown() || facts.iter().any(may_begin))
        {
            let limit = limits.teardown_step;
            facts.push(Fact::Teardown { limit });
        }
        let (urgent, mut nodes) = (facts.clone(), BTreeSet::new());
        // Reports always get some room, since a failover needs them while another service's nodes keep joining.
        let limit = limits.fact_bytes.max(bytes + limits.fact_bytes.div_ceil(4));
        let mut reporters = std::mem::take(&mut self.reporters);
        if !self.refused.is_empty() {
            let scope = |holder: &LeaseHolder| Some(state.service_of_node(holder.0).clone());
            let waits = |holder: &LeaseHolder| self.refused.contains_key(&scope(holder));
            (self.reporters, reporters) = reporters.into_iter().partition(waits);
        }
        let services = state.split_by_service(reporters, |holder| state.service_of_node(holder.0));
        let count = services.len();
        for (done, reporters) in services.into_iter().enumerate() {
            let until = bytes + (limit.saturating_sub(bytes) / (count - done)).max(1);
            let mut reporters = VecDeque::from(reporters);
            while let Some(holder) = reporters.pop_front_if(|_| bytes < until) {
                let (node, incarnation) = holder;
                let reports = self.take_reports(holder, &mut bytes, until);
                facts.push(Fact::Reports {
                    node,
                    incarnation,
                    reports,
                });
                nodes.insert(node);
                reporters.extend(self.reports.contains_key(&holder).then_some(holder));
            }
            self.reporters.append(&mut reporters);
        }
        let weights = (self.weights).take_if(|_| !shared_wait && bytes < limits.fact_bytes);
        self.weights_in_flight = weights.is_some();
        facts.extend(weights);
        if facts.is_empty() {
            return None;
        }
        self.in_flight = Some((urgent, nodes));
        let term = self.term;
        Some(Facts { term, facts })
    }

    /// The refused part whose retry is the most overdue.
    fn retry(&mut self, now: Duration) -> Option<Facts> {
        let parts = self.refused.iter();
        let due = parts.filter(|(_, part)| part.refusals.retry_at() <= now);
        let (scope, part) = due.min_by_key(|(_, part)| part.refusals.retry_at())?;
        let (term, facts) = (self.term, part.facts.clone());
        let urgent = facts.iter().filter(|fact| reporter(fact).is_none());
        let nodes = facts.iter().filter_map(reporter).collect();
        self.in_flight = Some((urgent.cloned().collect(), nodes));
        self.retrying = Some(scope.clone());
        Some(Facts { term, facts })
    }

    /// Lets the services' urgent facts alternate. Those of one service keep their order.
    fn interleave_urgent(&mut self, state: &Placement) {
        let mut counts = BTreeMap::<Name, usize>::new();
        let ranked = self.urgent.drain(..).map(|fact| {
            let service = scope_of(&fact, state).unwrap_or(Name::or_default(&None));
            let count = counts.entry(service.clone()).or_default();
            *count += 1;
            (*count, fact)
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        self.urgent.extend(ranked.into_iter().map(|(_, fact)| fact));
    }

    fn take_reports(
        &mut self,
        holder: LeaseHolder,
        bytes: &mut usize,
        limit: usize,
    ) -> Vec<(AssignmentId, Reported)> {
        let mut waiting = self.reports.remove(&holder).unwrap_or_default();
        let mut taken = Vec::new();
        while *bytes < limit
            && let Some((id, reported)) = waiting.pop_first()
        {
            *bytes += REPORT_BYTES;
            if let Reported::Failed(error) | Reported::CatchUpFailed(error) = &reported {
                *bytes += error.len();
            }
            taken.push((id, reported));
        }
        self.report_count -= taken.len();
        if !waiting.is_empty() {
            self.reports.insert(holder, waiting);
        }
        taken
    }

    /// Returns the batch's urgent facts, and the nodes whose reports it had.
    pub fn recorded(&mut self) -> (Vec<Fact>, BTreeSet<NodeId>) {
        if let Some(scope) = self.retrying.take() {
            self.refused.remove(&scope);
        }
        self.weights_in_flight = false;
        self.in_flight.take().unwrap_or_default()
    }

    pub fn refused(&mut self, batch: Facts, error: &Error, state: &Placement, now: Duration) {
        (self.in_flight, self.weights_in_flight) = (None, false);
        let mut scopes = BTreeSet::from_iter(self.retrying.take());
        if scopes.is_empty() {
            let is_kept = |fact: &Fact| !matches!(fact, Fact::Weights { .. });
            for fact in batch.facts.into_iter().filter(is_kept) {
                let scope = scope_of(&fact, state).cloned();
                (self.refused.entry(scope.clone()).or_default().facts).push(fact);
                scopes.insert(scope);
            }
        }
        for scope in scopes {
            let part = self.refused.entry(scope).or_default();
            part.refusals.add(error.message(), now);
        }
    }

    pub fn retry_due(&self) -> Duration {
        let waiting = self.refused.values().filter(|_| self.in_flight.is_none());
        (waiting.map(|part| part.refusals.retry_at()).min()).unwrap_or(Duration::MAX)
    }

    pub fn refusals(&self) -> impl Iterator<Item = Refusal> {
        self.refused.iter().filter_map(|(scope, part)| {
            Some(Refusal {
                services: scope.iter().cloned().collect(),
                sentence: part.refusals.describe("the leader's reports on nodes")?,
            })
        })
    }
}

fn reporter(fact: &Fact) -> Option<NodeId> {
    match fact {
        Fact::Reports { node, .. } => Some(*node),
        _ => None,
    }
}

fn scope_of<'a>(fact: &'a Fact, state: &'a Placement) -> Option<&'a Name> {
    Some(match fact {
        Fact::Registered { spec, .. } => spec.service(),
        Fact::WindowClosed => Name::or_default(&None),
        Fact::ServiceWindowClosed { service } => service,
        Fact::Stopping { node, .. }
        | Fact::Restarting { node, .. }
        | Fact::TimeLeft { node, .. }
        | Fact::LeaseEnded { node, .. }
        | Fact::Resources { node, .. }
        | Fact::Reports { node, .. } => state.service_of_node(*node),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_teardown_does_not_wait_for_refused_weights() {
        let (state, error) = (Placement::default(), Error::invalid("out of ink"));
        let weights = || Fact::Weights {
            weights: Vec::new(),
        };
        let batch = |facts| Facts { term: 1, facts };
        let mut queue = FactQueue::new(1);
        queue.refused(batch(vec![weights()]), &error, &state, Duration::ZERO);
        assert!(queue.refused.is_empty() && !queue.has_weights());

        let facts = vec![Fact::Teardown { limit: 1 }, weights()];
        queue.refused(batch(facts), &error, &state, Duration::ZERO);
        let retry = queue.retry(Duration::MAX).unwrap();
        assert!(matches!(retry.facts[..], [Fact::Teardown { .. }]));
    }
}
