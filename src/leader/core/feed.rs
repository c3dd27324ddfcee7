//! Keeps one node in step with the state over one stream.
//!
//! First the state catches up with the node: its holdings are recorded until they hold no more
//! news. Only then do commands flow, as the difference between what the node was last told and
//! what the state has now. Because of that order, no report from before the stream can end an
//! assignment whose token is sent on it.
//!
//! A node may hold millions of assignments, and the same task renews every lease. So messages are
//! only queued as they arrive, and all work on them is taken out of a budget, and can be resumed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::{mem, vec};

use imbl::OrdMap;

use super::leases::Holder;
use super::outbox::Outbox;
use crate::model::protocol::{Load, Report, Status};
use crate::model::{AssignmentId, Error, Kind, limits};
use crate::state::Placement;
use crate::state::placement::{AssignmentRef, Phase, Reported};
use crate::state::record::differences;

/// With the longest names, and without its checkpoint.
const LOAD_BYTES: usize = 512;
const RELEASE_BYTES: usize = 128;
const FIRST: AssignmentId = AssignmentId(0);

type Assignments = OrdMap<AssignmentId, AssignmentRef>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The node's holdings are arriving, or the news in them is being recorded.
    Listening,
    /// `has` is being compared with `told`, from this id on. Both hold still until that ends.
    Comparing {
        from: AssignmentId,
        has_news: bool,
    },
    /// There was no news. What is only in `has` is being sorted into strays and unwanted ones.
    Sorting,
    Telling,
}

#[derive(Clone, Copy)]
enum Order {
    Load(AssignmentId),
    Release(AssignmentId),
}

pub(super) struct Feed {
    holder: Holder,
    stage: Stage,
    /// The holdings and reports that have yet to be looked at, and how many they are.
    inbox: VecDeque<vec::IntoIter<Report>>,
    queued: usize,
    /// Whether the last of the node's holdings has arrived.
    complete: bool,
    /// Whether they have been compared with the state.
    compared: bool,
    /// What the node has, until commands flow.
    has: BTreeMap<AssignmentId, Report>,
    /// What the node has been told, once `orders` and `untold` are out.
    told: Assignments,
    /// The rest of a large difference: what `told` was before, and the id to go on from.
    untold: Option<(Assignments, AssignmentId)>,
    /// One difference at most. The next is taken when this is out, so a slow node costs no queue.
    orders: VecDeque<Order>,
    /// Served by the node, unknown to the state, and on offer to the planner.
    strays: Arc<BTreeSet<AssignmentId>>,
    /// Strays that the planner is done with, and the id from which they have yet to be released.
    declined: Option<(Arc<BTreeSet<AssignmentId>>, AssignmentId)>,
    /// Unknown to the state, and being released.
    unwanted: BTreeSet<AssignmentId>,
}

impl Feed {
    pub fn new(holder: Holder) -> Self {
        Self {
            holder,
            stage: Stage::Listening,
            inbox: VecDeque::new(),
            queued: 0,
            complete: false,
            compared: false,
            has: BTreeMap::new(),
            told: Assignments::new(),
            untold: None,
            orders: VecDeque::new(),
            strays: Arc::default(),
            declined: None,
            unwanted: BTreeSet::new(),
        }
    }

    /// Whether the node has sent all its holdings, and they have been looked at.
    pub fn has_reported(&self) -> bool {
        self.compared
    }

    /// Whether the state has caught up with the node.
    pub fn is_telling(&self) -> bool {
        self.stage == Stage::Telling
    }

    /// The strays that the planner may adopt, if there are any.
    pub fn offered_strays(&self) -> Option<&Arc<BTreeSet<AssignmentId>>> {
        let offered = self.is_telling() && self.declined.is_none() && !self.strays.is_empty();
        offered.then_some(&self.strays)
    }

    /// Has those of `offered` released that the planner has not adopted.
    pub fn decline_strays(&mut self, offered: Arc<BTreeSet<AssignmentId>>) {
        if self.is_telling() {
            self.declined = Some((offered, FIRST));
        }
    }

    /// How many things the node holds that the state lacks.
    pub fn extras(&self) -> usize {
        self.strays.len() + self.unwanted.len()
    }

    pub fn take_holdings(&mut self, reports: Vec<Report>, more: bool) -> Result<(), Error> {
        if mem::replace(&mut self.complete, !more) {
            return Err(Error::invalid(
                "holdings came twice on one stream: send reports instead",
            ));
        }
        self.take_reports(reports)
    }

    pub fn take_reports(&mut self, mut reports: Vec<Report>) -> Result<(), Error> {
        if !reports.is_empty() {
            reports.iter_mut().for_each(shorten);
            self.queued += reports.len();
            self.inbox.push_back(reports.into_iter());
        }
        let kept = self.has.len().max(self.extras()).max(self.orders.len());
        limits::check("holdings", kept.max(self.queued), limits::HOLDINGS_PER_NODE)
    }

    /// Records what the node has said that the state doesn't know. Once its holdings say nothing
    /// new, begins to tell.
    pub fn listen(&mut self, placement: &Placement, outbox: &mut Outbox, budget: &mut usize) {
        let assignments = self.assignments(placement);
        while *budget > 0 {
            match self.stage {
                Stage::Listening => {
                    while let Some(report) = self.next_report(budget) {
                        self.has.insert(report.id, report);
                    }
                    if self.queued > 0 || !self.complete || outbox.has_reports_of(self.holder) {
                        return;
                    }
                    self.told = assignments.clone();
                    let (from, has_news) = (FIRST, false);
                    self.stage = Stage::Comparing { from, has_news };
                }
                Stage::Comparing { from, has_news } => self.compare(from, has_news, outbox, budget),
                Stage::Sorting => self.sort_extras(budget),
                Stage::Telling => {
                    while let Some(report) = self.next_report(budget) {
                        self.take_report(report, &assignments, outbox);
                    }
                    return self.release_declined(&assignments, budget);
                }
            }
        }
    }

    fn next_report(&mut self, budget: &mut usize) -> Option<Report> {
        while *budget > 0 {
            if let Some(report) = self.inbox.front_mut()?.next() {
                (self.queued, *budget) = (self.queued - 1, *budget - 1);
                return Some(report);
            }
            self.inbox.pop_front();
        }
        None
    }

    fn take_report(&mut self, report: Report, assignments: &Assignments, outbox: &mut Outbox) {
        let Report { id, status, .. } = report;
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

    fn compare(
        &mut self,
        from: AssignmentId,
        mut has_news: bool,
        outbox: &mut Outbox,
        budget: &mut usize,
    ) {
        for (&id, held) in self.told.range(from..) {
            if !spend(budget) {
                self.stage = Stage::Comparing { from: id, has_news };
                return;
            }
            let report = self.has.get(&id);
            if let Some(news) = news(held, report.map(|report| &report.status)) {
                outbox.report(self.holder, id, news);
                has_news = true;
            } else if !has_news && held.phase != Phase::Fenced {
                self.orders.extend(first_order(id, held, report));
            }
        }
        if has_news {
            self.orders.clear();
            (self.stage, self.compared) = (Stage::Listening, true);
        } else {
            self.stage = Stage::Sorting;
        }
    }

    fn sort_extras(&mut self, budget: &mut usize) {
        while *budget > 0 {
            let Some((id, report)) = self.has.pop_first() else {
                (self.stage, self.compared) = (Stage::Telling, true);
                return;
            };
            *budget -= 1;
            if self
                .told
                .get(&id)
                .is_some_and(|held| held.phase != Phase::Fenced)
            {
                continue;
            }
            match report.status {
                Status::Serving => _ = Arc::make_mut(&mut self.strays).insert(id),
                Status::Loading | Status::Prepared | Status::Releasing => self.turn_away(id),
                Status::Released | Status::Failed(_) => {}
            }
        }
    }

    fn release_declined(&mut self, assignments: &Assignments, budget: &mut usize) {
        let Some((declined, from)) = self.declined.take() else {
            return;
        };
        for &id in declined.range(from..) {
            if !spend(budget) {
                self.declined = Some((declined.clone(), id));
                return;
            }
            if !assignments.contains_key(&id) && self.forget_stray(id) {
                self.turn_away(id);
            }
        }
    }

    /// The next loads and releases to send, in about `limit` bytes. Both are empty if there are
    /// none, or the budget ran out first.
    pub fn next_batch(
        &mut self,
        placement: &Placement,
        outbox: &mut Outbox,
        limit: usize,
        budget: &mut usize,
    ) -> (Vec<Load>, Vec<AssignmentId>) {
        let assignments = self.assignments(placement);
        let (mut loads, mut releases, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < limit && *budget > 0 {
            let Some(order) = self.orders.pop_front() else {
                if let Some((before, from)) = self.untold.take() {
                    self.resume_difference(before, from, outbox, budget);
                // A node takes a batch's releases before its loads, so two differences never share one.
                } else if bytes == 0 && !self.told.ptr_eq(&assignments) {
                    self.take_difference(&assignments, outbox, budget);
                } else {
                    break;
                }
                continue;
            };
            *budget -= 1;
            match order {
                Order::Release(id) => {
                    bytes += RELEASE_BYTES;
                    releases.push(id);
                }
                Order::Load(id) => {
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

    fn take_difference(
        &mut self,
        assignments: &Assignments,
        outbox: &mut Outbox,
        budget: &mut usize,
    ) {
        let before = mem::replace(&mut self.told, assignments.clone());
        for (&id, old, new) in differences(&before, assignments) {
            if !spend(budget) {
                self.untold = Some((before.clone(), id));
                return;
            }
            self.take_change(id, old, new, outbox);
        }
    }

    /// A diff can't start in the middle, so the rest of a large one is found by walking both maps.
    fn resume_difference(
        &mut self,
        before: Assignments,
        from: AssignmentId,
        outbox: &mut Outbox,
        budget: &mut usize,
    ) {
        let after = self.told.clone();
        let [mut old, mut new] = [&before, &after].map(|map| map.range(from..).peekable());
        while let Some(id) = [old.peek(), new.peek()]
            .into_iter()
            .flatten()
            .map(|&(&id, _)| id)
            .min()
        {
            if !spend(budget) {
                self.untold = Some((before.clone(), id));
                return;
            }
            let [old, new] = [&mut old, &mut new].map(|rest| {
                rest.next_if(|&(&other, _)| other == id)
                    .map(|(_, held)| held)
            });
            self.take_change(id, old, new, outbox);
        }
    }

    fn take_change(
        &mut self,
        id: AssignmentId,
        old: Option<&AssignmentRef>,
        new: Option<&AssignmentRef>,
        outbox: &mut Outbox,
    ) {
        match (old, new) {
            _ if old == new => {}
            (Some(old), Some(new)) => self.orders.extend(next_order(id, old, new)),
            (None, Some(new)) => self.take_new(id, new, outbox),
            // It ended without a release command. A load still in flight may have restarted it.
            (Some(old), None) if !matches!(old.phase, Phase::Releasing | Phase::Fenced) => {
                self.turn_away(id)
            }
            (_, None) => {}
        }
    }

    fn take_new(&mut self, id: AssignmentId, held: &AssignmentRef, outbox: &mut Outbox) {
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
fn news(held: &AssignmentRef, status: Option<&Status>) -> Option<Reported> {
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
fn first_order(id: AssignmentId, held: &AssignmentRef, report: Option<&Report>) -> Option<Order> {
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
fn next_order(id: AssignmentId, old: &AssignmentRef, new: &AssignmentRef) -> Option<Order> {
    match new.phase {
        Phase::Releasing => (old.phase != Phase::Releasing).then_some(Order::Release(id)),
        Phase::Granted => Some(Order::Load(id)),
        _ => (old.version != new.version).then_some(Order::Load(id)),
    }
}

fn is_gone(status: &Status) -> bool {
    matches!(status, Status::Released | Status::Failed(_))
}

/// Takes one item out of the budget, unless it is used up.
fn spend(budget: &mut usize) -> bool {
    budget.checked_sub(1).map(|left| *budget = left).is_some()
}

fn shorten(report: &mut Report) {
    if let Status::Failed(error) = &mut report.status {
        error.truncate(error.floor_char_boundary(limits::LOAD_ERROR_BYTES));
        error.shrink_to_fit();
    }
}
