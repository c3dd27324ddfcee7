//! The timers against the real state, through changes of leader.

use std::time::Duration;

use super::*;
use crate::model::ClusterVersion;
use crate::model::kv::{Command, LeaseId, Put};
use crate::state::kv::STEP_KEYS;
use crate::state::{self, Position, Proposal, State};

const TTL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);

fn id(number: i64) -> LeaseId {
    LeaseId::new(number).unwrap()
}

fn live(remaining: Duration) -> LeaseStatus {
    let ttl = TTL;
    LeaseStatus::Live { ttl, remaining }
}

struct Leader {
    state: State,
    timers: Timers,
    position: Position,
    now: Duration,
}

impl Leader {
    /// It has granted lease 1.
    fn new(version: ClusterVersion) -> Self {
        let state = State::new(version);
        let mut leader = Self {
            timers: Timers::new(1, Duration::ZERO, &state),
            state,
            position: Position { index: 0, term: 1 },
            now: Duration::ZERO,
        };
        leader.grant(1);
        leader
    }

    fn grant(&mut self, number: i64) {
        self.commit(Command::Grant {
            id: Some(id(number)),
            ttl_secs: TTL.as_secs(),
        });
    }

    fn commit(&mut self, command: Command) {
        self.position.index += 1;
        let proposal = Proposal {
            actor: None,
            scope: None,
            at_ms: 0,
            request: None,
            command: state::Command::Kv(command),
        };
        self.state.apply(self.position, proposal).unwrap();
        self.timers.advance(self.now, &self.state);
    }

    fn change_leader(&mut self) {
        self.position.term += 1;
        self.timers = Timers::new(self.position.term, self.now, &self.state);
    }

    /// Lets time pass, and proposes nothing.
    fn wait(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.now += TICK;
            self.timers.advance(self.now, &self.state);
        }
    }

    fn run(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.wait(TICK);
            while let Some(command) = self.timers.expiry().or_else(|| self.timers.checkpoint()) {
                self.commit(command);
            }
        }
    }

    fn renew(&mut self) {
        while self.timers.renew(id(1)) == LeaseStatus::NeedsCheckpoint {
            let checkpoint = self.timers.checkpoint().unwrap();
            self.commit(checkpoint);
        }
    }

    fn is_live(&self) -> bool {
        self.state.kv.lease_ids().len() > 0
    }

    /// How long the lease lasts from now, when the leader changes after every `term`.
    fn lasts(&mut self, term: Duration) -> Duration {
        let start = self.now;
        while self.is_live() && self.now - start < TTL * 5 {
            self.run(TICK);
            let elapsed = self.now - start;
            if elapsed.as_millis().is_multiple_of(term.as_millis()) {
                self.change_leader();
            }
        }
        self.now - start
    }
}

#[test]
fn a_lease_expires_a_margin_after_its_last_renewal_and_renewals_are_not_logged() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.run(TTL * 4 / 5);
    assert_eq!(leader.timers.inspect(id(1)), live(TTL / 5));
    assert_eq!(leader.timers.renew(id(1)), live(TTL));
    leader.run(TTL + TICK);
    assert_eq!(leader.position.index, 1);
    leader.run(TICK);
    assert!(!leader.is_live());
}

#[test]
fn a_proposed_expiry_prevents_renewal_and_is_repeated_until_committed() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.wait(TTL * 2);
    let expiry = leader.timers.expiry().unwrap();
    assert_eq!(
        leader.timers.renew(id(1)),
        LeaseStatus::Expired(expiry.clone())
    );
    assert_eq!(leader.timers.expiry(), Some(expiry.clone()));
    leader.commit(expiry);
    assert_eq!(leader.timers.expiry(), None);
    assert_eq!(leader.timers.renew(id(1)), LeaseStatus::Gone);
}

#[test]
fn an_id_that_is_granted_again_is_a_new_lease() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.change_leader();
    leader.run(TTL / 2);
    leader.commit(Command::Revoke(id(1)));
    leader.grant(1);
    leader.change_leader();
    assert_eq!(leader.lasts(TTL * 5), TTL + TICK * 2);
}

#[test]
fn a_leader_that_wakes_from_a_pause_expires_nothing() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.timers.advance(TTL * 3, &leader.state);
    assert_eq!(leader.timers.expiry(), None);
}

#[test]
fn a_lease_ends_within_about_twice_its_length_however_often_the_leader_changes() {
    for term_ms in [500, 1000, 2500, 5000, 9000, 10_000] {
        let lasted = Leader::new(ClusterVersion::LATEST).lasts(Duration::from_millis(term_ms));
        assert!(
            TTL < lasted && lasted < TTL * 11 / 5,
            "{lasted:?} with terms of {term_ms} ms"
        );
    }
}

#[test]
fn under_version_1_no_checkpoint_is_proposed_and_each_leader_restarts_leases() {
    let mut leader = Leader::new(ClusterVersion::V1);
    assert_eq!(leader.lasts(TTL / 2), TTL * 5);
    assert_eq!(leader.position.index, 1);
}

#[test]
fn the_next_leader_honours_the_renewal_of_an_idle_lease() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.change_leader();
    leader.run(TTL * 4 / 5);
    leader.renew();
    let logged = leader.position.index;
    for _ in 0..10 {
        leader.run(TTL / 3);
        leader.renew();
    }
    assert_eq!(
        leader.position.index, logged,
        "only the first renewal is logged"
    );
    leader.change_leader();
    assert!(leader.lasts(TTL / 5) > TTL);
}

#[test]
fn a_checkpoint_that_a_renewal_overtakes_is_ignored() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.grant(2);
    leader.change_leader();
    leader.wait(TTL / 2);
    let late = leader.timers.checkpoint().unwrap();
    leader.renew();
    leader.commit(late);
    leader.change_leader();
    assert_eq!(leader.timers.inspect(id(1)), live(TTL));
    assert_eq!(leader.timers.inspect(id(2)), live(TTL / 2));
}

#[test]
fn a_restore_restarts_idle_leases() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    leader.change_leader();
    leader.run(TTL / 2);
    leader.state.jump(1000);
    leader.change_leader();
    assert!(leader.lasts(TTL * 5) > TTL);
}

#[test]
fn leases_that_run_out_together_end_in_entries_of_at_most_one_step() {
    let mut leader = Leader::new(ClusterVersion::LATEST);
    assert_eq!(next_step(&leader.state, STEP_KEYS), None);
    leader.commit(next_step(&leader.state, 10).unwrap());
    for number in 2..=7 {
        leader.grant(number);
        for key in 0..if number == 7 { 30 } else { 4 } {
            let put = Put::new(format!("{number}/{key}"), "").lease(id(number));
            leader.commit(Command::Put(put));
        }
    }
    leader.wait(TTL * 2);
    let mut left = Vec::new();
    while let Some(expiry) = leader.timers.expiry() {
        leader.commit(expiry);
        let store = &leader.state.kv;
        left.push((store.lease_ids().len(), store.keys_to_tear_down()));
    }
    assert_eq!(left, [(4, 0), (2, 0), (1, 0), (0, 30)]);
    for _ in 0..3 {
        leader.commit(next_step(&leader.state, 10).unwrap());
    }
    assert_eq!(next_step(&leader.state, 10), None);
}
