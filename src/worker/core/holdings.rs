//! What the node holds, and which call of user code each assignment is due next.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::signals::{Call, Effect, EventKind, Step, Ticket};
use crate::model::protocol::{Load, Report, Status};
use crate::model::{AssignmentId, Kind, Token};

/// The last step that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Empty,
    Prepared,
    Loaded,
}

#[derive(Clone, Debug)]
struct Stay {
    load: Arc<Load>,
    stage: Stage,
    running: Option<Step>,
    /// Set once it is on its way out, to what the leader is told in the end.
    leaving: Option<Status>,
    /// It has had its `Acquired` event, and no other yet.
    announced: bool,
    /// A reader's checkpoint that user code has yet to be told.
    outdated: bool,
}

impl Stay {
    fn report(&self) -> Report {
        let status = match self.stage {
            _ if self.leaving.is_some() => Status::Releasing,
            Stage::Loaded => Status::Serving,
            Stage::Prepared if self.load.token.is_none() => Status::Prepared,
            Stage::Prepared | Stage::Empty => Status::Loading,
        };
        Report {
            id: self.load.id,
            status,
            version: self.load.version,
        }
    }

    fn next_step(&self) -> Option<Step> {
        match (self.stage, self.leaving.is_some()) {
            (Stage::Empty, true) => None,
            (Stage::Prepared, true) => Some(Step::Discard),
            (Stage::Loaded, true) => Some(Step::Release),
            (Stage::Empty, false) if self.load.kind == Kind::Owner => Some(Step::Prepare),
            (Stage::Empty, false) => Some(Step::Load),
            (Stage::Prepared, false) => self.load.token.map(|_| Step::Load),
            (Stage::Loaded, false) => self.outdated.then_some(Step::Update),
        }
    }
}

/// An assignment as user code tells it from others: whatever its id, token or replica.
#[derive(Clone, Debug)]
struct Item(Arc<Load>);

impl Ord for Item {
    fn cmp(&self, other: &Self) -> Ordering {
        let (a, b) = (&self.0, &other.0);
        (a.channel, a.kind, &a.segment, &a.collection).cmp(&(
            b.channel,
            b.kind,
            &b.segment,
            &b.collection,
        ))
    }
}

impl PartialOrd for Item {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Item {}

#[derive(Clone, Debug, Default)]
pub(super) struct Holdings {
    stays: BTreeMap<Ticket, Stay>,
    /// The stays that the leader knows of. The rest are over, but for user code.
    known: BTreeMap<AssignmentId, Ticket>,
    /// Only an item's oldest stay gets calls, so those for one item never overlap.
    turns: BTreeSet<(Item, Ticket)>,
    /// When revoked owners are ended, if user code hasn't let go.
    limits: BTreeSet<(Duration, Ticket)>,
    /// While everything is being released, the newest stay that has yet to be.
    unreleased: Option<Ticket>,
    issued: u64,
    highest_token: Option<Token>,
    /// Tokens rise across the cluster, so one at or below this was granted under a lease that has lapsed.
    void_token: Option<Token>,
    pub effects: Vec<Effect>,
    pub reports: Vec<Report>,
}

impl Holdings {
    pub fn is_empty(&self) -> bool {
        self.stays.is_empty()
    }

    /// Up to `count` of what the node holds, from the id `from` on, and the id that comes next.
    pub fn page(&self, from: AssignmentId, count: usize) -> (Vec<Report>, Option<AssignmentId>) {
        let mut known = self.known.range(from..);
        let stays = known
            .by_ref()
            .take(count)
            .filter_map(|(_, ticket)| self.stays.get(ticket));
        (
            stays.map(Stay::report).collect(),
            known.next().map(|(&id, _)| id),
        )
    }

    pub fn deadline(&self) -> Option<Duration> {
        let limit = self.limits.first().map(|(at, _)| *at);
        self.unreleased.map(|_| Duration::ZERO).or(limit)
    }

    pub fn load(&mut self, load: Load, now: Duration) {
        if let Some(&ticket) = self.known.get(&load.id) {
            let held = self.stays.get(&ticket).and_then(|stay| stay.load.token);
            if held.is_none() || load.token <= held {
                return self.amend(ticket, load, now);
            }
            // A second grant of one id means that the leader counts the first as over.
            self.end(ticket, now, now);
        }
        if load.token.is_some() && load.token <= self.void_token {
            return self.reports.push(Report {
                id: load.id,
                status: Status::Released,
                version: 0,
            });
        }
        self.highest_token = self.highest_token.max(load.token);
        self.issued += 1;
        let (ticket, load) = (Ticket(self.issued), Arc::new(load));
        self.known.insert(load.id, ticket);
        self.turns.insert((Item(load.clone()), ticket));
        let stay = Stay {
            load,
            stage: Stage::Empty,
            running: None,
            leaving: None,
            announced: false,
            outdated: false,
        };
        self.stays.insert(ticket, stay);
        self.advance(ticket, now);
    }

    /// Takes what is new in a repeated load: an owner's token, or a reader's checkpoint.
    fn amend(&mut self, ticket: Ticket, load: Load, now: Duration) {
        let Some(stay) = self.stays.get_mut(&ticket) else {
            return;
        };
        let is_new = match stay.load.kind {
            Kind::Owner => stay.load.token.is_none() && load.token.is_some(),
            Kind::Reader => stay.load.version != load.version,
            Kind::Segment => false,
        };
        if is_new && stay.leaving.is_none() {
            if load.token.is_some() && load.token <= self.void_token {
                return self.revoke(ticket, Status::Released, now, now);
            }
            self.highest_token = self.highest_token.max(load.token);
            let Load {
                token,
                checkpoint,
                version,
                ..
            } = load;
            stay.load = Arc::new(Load {
                token,
                checkpoint,
                version,
                ..Load::clone(&stay.load)
            });
            stay.outdated = stay.load.kind == Kind::Reader;
        }
        let report = stay.report();
        if report.status != Status::Loading {
            self.reports.push(report);
        }
        self.advance(ticket, now);
    }

    /// An owner is ended at `limit` at the latest.
    pub fn release(&mut self, id: AssignmentId, limit: Duration, now: Duration) {
        match self.known.get(&id) {
            Some(&ticket) => self.revoke(ticket, Status::Released, limit, now),
            None => self.reports.push(Report {
                id,
                status: Status::Released,
                version: 0,
            }),
        }
    }

    /// Releases `count` stays and every owner now. [`Self::release_more`] does the rest.
    pub fn release_all(&mut self, count: usize, limit: Duration, now: Duration) {
        let served = |kind| {
            let stays = self.stays.values().filter(|stay| stay.load.kind == kind);
            stays
                .filter(|stay| stay.stage == Stage::Loaded && stay.leaving.is_none())
                .count()
        };
        let [owners, readers, segments] = [Kind::Owner, Kind::Reader, Kind::Segment].map(served);
        if owners + readers + segments > 0 {
            tracing::warn!(
                owners,
                readers,
                segments,
                "stopping with work that was not handed over: its channels may have no owner, or no complete route, until another node loads it"
            );
        }
        self.unreleased = Some(Ticket(self.issued));
        self.release_more(count, limit, now);
        for ticket in self.owners() {
            self.revoke(ticket, Status::Released, limit, now);
        }
    }

    pub fn release_more(&mut self, count: usize, limit: Duration, now: Duration) {
        let Some(newest) = self.unreleased else {
            return;
        };
        // Newest first, or a stay that waits for its turn would get it.
        let mut tickets = self.stays.range(..=newest).rev().map(|(&ticket, _)| ticket);
        let batch: Vec<_> = tickets.by_ref().take(count).collect();
        self.unreleased = tickets.next();
        for ticket in batch {
            self.revoke(ticket, Status::Released, limit, now);
        }
    }

    /// Newest first.
    fn owners(&self) -> Vec<Ticket> {
        let stays = self.stays.iter().rev();
        let owners = stays.filter(|(_, stay)| stay.load.kind == Kind::Owner);
        owners.map(|(&ticket, _)| ticket).collect()
    }

    /// Ends every owner as of `at`, with no word to the leader: they are missing from the next holdings.
    pub fn void_owners(&mut self, at: Duration, now: Duration) {
        self.void_token = self.highest_token;
        for ticket in self.owners() {
            self.end(ticket, at, now);
        }
    }

    /// Ends the owners whose time to let go is up.
    pub fn enforce_limits(&mut self, now: Duration) {
        while let Some(&(at, ticket)) = self.limits.first().filter(|(at, _)| *at <= now) {
            self.limits.pop_first();
            self.report_gone(ticket);
            self.end(ticket, at, now);
        }
    }

    pub fn done(
        &mut self,
        ticket: Ticket,
        result: Result<(), String>,
        limit: Duration,
        now: Duration,
    ) {
        let Some(stay) = self.stays.get_mut(&ticket) else {
            return;
        };
        let Some(step) = stay.running.take() else {
            return;
        };
        match (step, result) {
            (Step::Prepare | Step::Load, Err(error)) => {
                return self.revoke(ticket, Status::Failed(error), limit, now);
            }
            (Step::Prepare, Ok(())) => stay.stage = Stage::Prepared,
            (Step::Load, Ok(())) => stay.stage = Stage::Loaded,
            (Step::Discard | Step::Release, _) => stay.stage = Stage::Empty,
            (Step::Update, _) => {}
        }
        let report = stay.report();
        if step == Step::Load {
            self.announce(ticket, now);
        }
        if step != Step::Update && matches!(report.status, Status::Prepared | Status::Serving) {
            self.reports.push(report);
        }
        self.advance(ticket, now);
    }

    /// Gives a stay its one `Acquired` event, unless it is over.
    pub fn announce(&mut self, ticket: Ticket, now: Duration) {
        if let Some(stay) = self.stays.get_mut(&ticket)
            && self.known.get(&stay.load.id) == Some(&ticket)
            && !std::mem::replace(&mut stay.announced, true)
        {
            self.effects.push(Effect::Event {
                kind: EventKind::Acquired,
                at: now,
                load: stay.load.clone(),
            });
        }
    }

    /// It changes nothing for an assignment that is already on its way out.
    pub fn fail(&mut self, ticket: Ticket, error: String, limit: Duration, now: Duration) {
        self.revoke(ticket, Status::Failed(error), limit, now);
    }

    fn revoke(&mut self, ticket: Ticket, outcome: Status, limit: Duration, now: Duration) {
        let Some(stay) = self.stays.get_mut(&ticket) else {
            return;
        };
        if stay.leaving.is_none() {
            stay.leaving = Some(outcome);
            if stay.running.is_some() {
                self.effects.push(Effect::Cancel(ticket));
            }
            if stay.load.kind == Kind::Owner && limit > now {
                self.limits.insert((limit, ticket));
                self.effects
                    .push(Effect::EndOwnership { ticket, at: limit });
            }
        }
        self.advance(ticket, now);
    }

    /// Ends an ownership without waiting for user code, which is still called to let go.
    fn end(&mut self, ticket: Ticket, at: Duration, now: Duration) {
        self.forget(ticket, EventKind::Lost, at);
        self.revoke(ticket, Status::Released, now, now);
    }

    /// Closes a stay for everyone but user code.
    fn forget(&mut self, ticket: Ticket, kind: EventKind, at: Duration) {
        let Some(stay) = self.stays.get_mut(&ticket) else {
            return;
        };
        if self.known.get(&stay.load.id) != Some(&ticket) {
            return;
        }
        self.known.remove(&stay.load.id);
        if stay.load.token.is_some() {
            self.effects.push(Effect::EndOwnership { ticket, at });
        }
        if std::mem::take(&mut stay.announced) {
            self.effects.push(Effect::Event {
                kind,
                at,
                load: stay.load.clone(),
            });
        }
    }

    fn report_gone(&mut self, ticket: Ticket) {
        if let Some(Stay {
            load,
            leaving: Some(status),
            ..
        }) = self.stays.get(&ticket)
            && self.known.get(&load.id) == Some(&ticket)
        {
            self.reports.push(Report {
                id: load.id,
                status: status.clone(),
                version: 0,
            });
        }
    }

    /// Makes the stay's next call; or, if it is over, removes it and turns to the next stay of its item.
    fn advance(&mut self, ticket: Ticket, now: Duration) {
        let mut next = Some(ticket);
        while let Some(ticket) = next {
            let Some(stay) = self
                .stays
                .get_mut(&ticket)
                .filter(|stay| stay.running.is_none())
            else {
                return;
            };
            let item = Item(stay.load.clone());
            if let Some(step) = stay.next_step() {
                if stay.stage != Stage::Empty || first_turn(&self.turns, &item) == Some(ticket) {
                    (stay.running, stay.outdated) = (Some(step), false);
                    self.effects.push(Effect::Call(Call {
                        ticket,
                        step,
                        load: item.0,
                    }));
                }
                return;
            }
            if stay.leaving.is_none() {
                return;
            }
            self.report_gone(ticket);
            self.forget(ticket, EventKind::Released, now);
            self.stays.remove(&ticket);
            self.turns.remove(&(item.clone(), ticket));
            next = first_turn(&self.turns, &item);
        }
    }
}

fn first_turn(turns: &BTreeSet<(Item, Ticket)>, item: &Item) -> Option<Ticket> {
    turns
        .range((item.clone(), Ticket(0))..)
        .next()
        .filter(|(other, _)| other == item)
        .map(|(_, ticket)| *ticket)
}
