//! Keeps one node in step with the state over one stream.
//!
//! First the state catches up with the node: its holdings are recorded until they hold no more
//! news. Only then do commands flow, as the difference between what the node was last told and
//! what the state has now. Because of that order, no report from before the stream can end an
//! assignment whose token is sent on it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use imbl::OrdMap;

use super::leases::Holder;
use super::outbox::Outbox;
use crate::model::protocol::{Load, Report, Status};
use crate::model::{AssignmentId, Error, Kind, limits};
use crate::state::Placement;
use crate::state::placement::{Held, Phase, Reported};
use crate::state::record::differences;

/// A quarter of gRPC's usual limit on a message.
const BATCH_BYTES: usize = 1 << 20;
/// With the longest names, and without its checkpoint.
const LOAD_BYTES: usize = 512;
const RELEASE_BYTES: usize = 128;

type Assignments = OrdMap<AssignmentId, Held>;

enum Stage {
    /// What the node has, and whether that is all of it.
    Listening {
        has: BTreeMap<AssignmentId, Report>,
        complete: bool,
    },
    /// What the node has been told, once `orders` are out.
    Telling { told: Assignments },
}

#[derive(Clone, Copy)]
enum Order {
    Load(AssignmentId),
    Release(AssignmentId),
}

pub(super) struct Feed {
    holder: Holder,
    stage: Stage,
    /// One difference at most. The next is taken when this is out, so a slow node costs no queue.
    orders: VecDeque<Order>,
    /// Served by the node, unknown to the state, and on offer to the planner.
    strays: Arc<BTreeSet<AssignmentId>>,
    /// Unknown to the state, and being released.
    unwanted: BTreeSet<AssignmentId>,
}

impl Feed {
    pub fn new(holder: Holder) -> Self {
        Self {
            holder,
            stage: Stage::Listening {
                has: BTreeMap::new(),
                complete: false,
            },
            orders: VecDeque::new(),
            strays: Arc::default(),
            unwanted: BTreeSet::new(),
        }
    }

    /// Whether the node has sent all its holdings.
    pub fn has_reported(&self) -> bool {
        !matches!(
            self.stage,
            Stage::Listening {
                complete: false,
                ..
            }
        )
    }

    /// Whether the state has caught up with the node.
    pub fn is_telling(&self) -> bool {
        matches!(self.stage, Stage::Telling { .. })
    }

    pub fn strays(&self) -> &Arc<BTreeSet<AssignmentId>> {
        &self.strays
    }

    /// How many things the node holds that the state lacks.
    pub fn extras(&self) -> usize {
        self.strays.len() + self.unwanted.len()
    }

    pub fn take_holdings(&mut self, reports: Vec<Report>, more: bool) -> Result<(), Error> {
        let Stage::Listening {
            has,
            complete: complete @ false,
        } = &mut self.stage
        else {
            return Err(Error::invalid(
                "holdings came twice on one stream: send reports instead",
            ));
        };
        *complete = !more;
        has.extend(
            reports
                .into_iter()
                .map(|report| (report.id, shortened(report))),
        );
        limits::check("holdings", has.len(), limits::HOLDINGS_PER_NODE)
    }

    pub fn take_reports(
        &mut self,
        reports: Vec<Report>,
        placement: &Placement,
        outbox: &mut Outbox,
    ) -> Result<(), Error> {
        if let Stage::Listening { has, .. } = &mut self.stage {
            has.extend(
                reports
                    .into_iter()
                    .map(|report| (report.id, shortened(report))),
            );
            return limits::check("holdings", has.len(), limits::HOLDINGS_PER_NODE);
        }
        let assignments = self.assignments(placement);
        for Report { id, status, .. } in reports.into_iter().map(shortened) {
            if is_gone(&status) {
                self.unwanted.remove(&id);
                self.forget_stray(id);
            }
            match assignments.get(&id) {
                Some(held) => news(held, Some(&status))
                    .into_iter()
                    .for_each(|news| outbox.report(self.holder, id, news)),
                None if is_gone(&status) || self.strays.contains(&id) => {}
                None => self.turn_away(id),
            }
        }
        limits::check(
            "holdings",
            self.extras().max(self.orders.len()),
            limits::HOLDINGS_PER_NODE,
        )
    }

    /// Records what the holdings say that the state doesn't. Once that is nothing, begins to tell.
    pub fn catch_up(&mut self, placement: &Placement, outbox: &mut Outbox) {
        let assignments = self.assignments(placement);
        let Stage::Listening {
            has,
            complete: true,
        } = &mut self.stage
        else {
            return;
        };
        if outbox.has_reports_of(self.holder) {
            return;
        }
        for (&id, held) in &assignments {
            if let Some(news) = news(held, has.get(&id).map(|report| &report.status)) {
                outbox.report(self.holder, id, news);
            }
        }
        if outbox.has_reports_of(self.holder) {
            return;
        }
        let mut has = std::mem::take(has);
        for (&id, held) in assignments
            .iter()
            .filter(|(_, held)| held.phase != Phase::Fenced)
        {
            self.orders
                .extend(first_order(id, held, has.remove(&id).as_ref()));
        }
        for Report { id, status, .. } in has.into_values() {
            match status {
                Status::Serving => _ = Arc::make_mut(&mut self.strays).insert(id),
                Status::Loading | Status::Prepared | Status::Releasing => self.turn_away(id),
                Status::Released | Status::Failed(_) => {}
            }
        }
        self.stage = Stage::Telling { told: assignments };
    }

    /// Releases those of `offered` that the planner has not adopted.
    pub fn release_strays(&mut self, offered: &BTreeSet<AssignmentId>, placement: &Placement) {
        let assignments = self.assignments(placement);
        for &id in offered.iter().filter(|&id| !assignments.contains_key(id)) {
            if self.forget_stray(id) {
                self.turn_away(id);
            }
        }
    }

    /// The next loads and releases to send; both are empty if there are none.
    pub fn next_batch(
        &mut self,
        placement: &Placement,
        outbox: &mut Outbox,
    ) -> (Vec<Load>, Vec<AssignmentId>) {
        let assignments = self.assignments(placement);
        let (mut loads, mut releases, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < BATCH_BYTES {
            // A node takes a batch's releases before its loads, so two differences never share one.
            if self.orders.is_empty() && bytes == 0 {
                self.take_difference(&assignments, outbox);
            }
            match self.orders.pop_front() {
                None => break,
                Some(Order::Release(id)) => {
                    bytes += RELEASE_BYTES;
                    releases.push(id);
                }
                Some(Order::Load(id)) => {
                    let held = assignments
                        .get(&id)
                        .filter(|held| held.phase != Phase::Releasing);
                    if let Some(load) = held.and_then(|held| placement.load_command(id, held)) {
                        bytes += LOAD_BYTES + load.checkpoint.len();
                        loads.push(load);
                    }
                }
            }
        }
        (loads, releases)
    }

    fn take_difference(&mut self, assignments: &Assignments, outbox: &mut Outbox) {
        let Stage::Telling { told } = &mut self.stage else {
            return;
        };
        let told = std::mem::replace(told, assignments.clone());
        for (&id, old, new) in differences(&told, assignments) {
            match (old, new) {
                (Some(old), Some(new)) => self.orders.extend(next_order(id, old, new)),
                (None, Some(new)) => self.take_new(id, new, outbox),
                // It ended unbidden. A load that crossed the news may have begun it again.
                (Some(old), None) if !matches!(old.phase, Phase::Releasing | Phase::Fenced) => {
                    self.turn_away(id)
                }
                (_, None) => {}
            }
        }
    }

    fn take_new(&mut self, id: AssignmentId, held: &Held, outbox: &mut Outbox) {
        let adopted = self.forget_stray(id);
        match held.phase {
            Phase::Loading => self.orders.push_back(Order::Load(id)),
            Phase::Releasing => self.orders.push_back(Order::Release(id)),
            Phase::Fenced => {}
            // The node let go of it while its adoption was in flight.
            _ if !adopted => outbox.report(self.holder, id, Reported::Released),
            // The route may have moved on since the reader was last told.
            _ if held.item.kind() == Kind::Reader => self.orders.push_back(Order::Load(id)),
            _ => {}
        }
    }

    fn turn_away(&mut self, id: AssignmentId) {
        if self.unwanted.insert(id) {
            self.orders.push_back(Order::Release(id));
        }
    }

    fn forget_stray(&mut self, id: AssignmentId) -> bool {
        self.strays.contains(&id) && Arc::make_mut(&mut self.strays).remove(&id)
    }

    fn assignments(&self, placement: &Placement) -> Assignments {
        placement
            .holdings
            .get(&self.holder.0)
            .map(|holdings| holdings.held.clone())
            .unwrap_or_default()
    }
}

/// What the state has yet to hear, given a node's word on an assignment, or its silence.
fn news(held: &Held, status: Option<&Status>) -> Option<Reported> {
    match (status, held.phase, held.item.is_owner()) {
        (_, Phase::Fenced, _) | (None, Phase::Loading, _) => None,
        // Never sent again instead: this is how a lapsed lease voids a grant.
        (None | Some(Status::Released), _, _) => Some(Reported::Released),
        (Some(Status::Failed(error)), _, _) => Some(Reported::Failed(error.clone())),
        (Some(Status::Prepared), Phase::Loading, true) => Some(Reported::Prepared),
        (Some(Status::Serving), Phase::Granted, true)
        | (Some(Status::Serving), Phase::Loading, false) => Some(Reported::Serving),
        _ => None,
    }
}

/// What a node must be told at the start of a stream, given its holdings.
fn first_order(id: AssignmentId, held: &Held, report: Option<&Report>) -> Option<Order> {
    let Some(report) = report else {
        return Some(Order::Load(id));
    };
    match (&report.status, held.phase) {
        (Status::Releasing, _) => None,
        (_, Phase::Releasing) => Some(Order::Release(id)),
        // An owner that is still loading has its token. Were it sent again, it could cross the
        // report of a failure, and start an owner whose grant that report ends.
        (Status::Prepared, Phase::Granted) => Some(Order::Load(id)),
        _ => (held.item.kind() == Kind::Reader && report.version as u32 != held.version)
            .then_some(Order::Load(id)),
    }
}

/// What a node must be told of a change to an assignment that it knows.
fn next_order(id: AssignmentId, old: &Held, new: &Held) -> Option<Order> {
    match new.phase {
        Phase::Releasing => (old.phase != Phase::Releasing).then_some(Order::Release(id)),
        Phase::Granted => Some(Order::Load(id)),
        _ => (old.version != new.version).then_some(Order::Load(id)),
    }
}

fn is_gone(status: &Status) -> bool {
    matches!(status, Status::Released | Status::Failed(_))
}

fn shortened(mut report: Report) -> Report {
    if let Status::Failed(error) = &mut report.status {
        error.truncate(error.floor_char_boundary(limits::LOAD_ERROR_BYTES));
        error.shrink_to_fit();
    }
    report
}
