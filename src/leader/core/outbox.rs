//! Facts on their way into the log, one batch at a time.
//!
//! A batch may be applied twice. So nobody adds a fact that would undo one that is still here: a
//! node is not registered while its death is, nor the other way round.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use super::Limits;
use super::leases::Holder;
use crate::model::{AssignmentId, cbor};
use crate::state::Placement;
use crate::state::placement::{Fact, NodeId, Reported};

const REPORT_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Outbox {
    /// Everything but reports. These go first, so that a death never waits behind a flood.
    urgent: VecDeque<Fact>,
    /// At most one for each assignment that the state has, which bounds them.
    reports: BTreeMap<Holder, BTreeMap<AssignmentId, Reported>>,
    /// Whose reports are waiting, longest first.
    turns: VecDeque<Holder>,
    report_count: usize,
    /// The batch in flight: its urgent facts, and the nodes whose reports it has.
    flight: Option<(Vec<Fact>, BTreeSet<NodeId>)>,
}

impl Outbox {
    pub fn push(&mut self, fact: Fact) {
        self.urgent.push_back(fact);
    }

    pub fn report(&mut self, holder: Holder, id: AssignmentId, reported: Reported) {
        let reports = self.reports.entry(holder).or_insert_with(|| {
            self.turns.push_back(holder);
            BTreeMap::new()
        });
        // The end of an assignment is final, whatever the node says of the id afterwards.
        if !matches!(
            reports.get(&id),
            Some(Reported::Released | Reported::Failed(_))
        ) {
            self.report_count += usize::from(reports.insert(id, reported).is_none());
        }
    }

    pub fn has_reports_of(&self, holder: Holder) -> bool {
        self.reports.contains_key(&holder)
            || self
                .flight
                .as_ref()
                .is_some_and(|(_, nodes)| nodes.contains(&holder.0))
    }

    /// The facts, other than reports, that have yet to be recorded.
    pub fn urgent(&self) -> impl Iterator<Item = &Fact> {
        self.flight
            .iter()
            .flat_map(|(facts, _)| facts)
            .chain(&self.urgent)
    }

    pub fn waiting(&self) -> usize {
        self.urgent.len() + self.report_count
    }

    /// Each batch takes one step of any teardown. So does one that may begin a teardown, so that a
    /// small one takes no second entry.
    pub fn next_batch(&mut self, placement: &Placement, limits: &Limits) -> Option<Vec<Fact>> {
        if self.flight.is_some() || (self.waiting() == 0 && !placement.has_teardown()) {
            return None;
        }
        let (mut facts, mut bytes) = (Vec::new(), 0);
        while let Some(fact) = self.urgent.pop_front_if(|_| bytes < limits.fact_bytes) {
            bytes += cbor::encode(&fact).len();
            facts.push(fact);
        }
        let may_begin =
            |fact: &Fact| matches!(fact, Fact::LeaseEnded { .. } | Fact::Registered { .. });
        if placement.tears_down_in_steps()
            && (placement.has_teardown() || facts.iter().any(may_begin))
        {
            let limit = limits.teardown_step;
            facts.push(Fact::Teardown { limit });
        }
        let (urgent, mut nodes) = (facts.clone(), BTreeSet::new());
        while let Some(holder) = self.turns.pop_front_if(|_| bytes < limits.fact_bytes) {
            let (node, incarnation) = holder;
            let reports = self.take_reports(holder, &mut bytes, limits.fact_bytes);
            facts.push(Fact::Reports {
                node,
                incarnation,
                reports,
            });
            nodes.insert(node);
        }
        self.flight = Some((urgent, nodes));
        Some(facts)
    }

    fn take_reports(
        &mut self,
        holder: Holder,
        bytes: &mut usize,
        limit: usize,
    ) -> Vec<(AssignmentId, Reported)> {
        let mut waiting = self.reports.remove(&holder).unwrap_or_default();
        let mut taken = Vec::new();
        while *bytes < limit
            && let Some((id, reported)) = waiting.pop_first()
        {
            *bytes += REPORT_BYTES;
            if let Reported::Failed(error) = &reported {
                *bytes += error.len();
            }
            taken.push((id, reported));
        }
        self.report_count -= taken.len();
        if !waiting.is_empty() {
            self.reports.insert(holder, waiting);
            self.turns.push_back(holder);
        }
        taken
    }

    /// Returns the batch's urgent facts, and the nodes whose reports it had.
    pub fn recorded(&mut self) -> (Vec<Fact>, BTreeSet<NodeId>) {
        mem::take(&mut self.flight).unwrap_or_default()
    }
}
