//! Queries, waits and assertions on the members of a simulated cluster.

use std::time::Duration;

use super::net::Net;
use crate::consensus::Consensus;
use crate::consensus::views::{Leadership, MemberInfo, Metrics};
use crate::model::Error;
use crate::state::State;
use crate::storage::tests::put;

#[track_caller]
pub(super) fn assert_says(error: &Error, text: &str) {
    assert!(error.message().contains(text), "{error}");
}

impl Net {
    #[track_caller]
    pub fn member(&self, id: &str) -> Consensus {
        self.running(id).expect("the member should be running")
    }

    pub fn state(&self, id: &str) -> State {
        self.member(id).state().0
    }

    pub fn view(&self, id: &str) -> Leadership {
        self.member(id).leadership().borrow().clone()
    }

    pub fn metrics(&self, id: &str) -> Metrics {
        self.member(id).metrics()
    }

    pub fn members(&self, id: &str) -> Vec<MemberInfo> {
        self.member(id).members()
    }

    pub fn readiness(&self, id: &str) -> Result<(), Error> {
        self.member(id).readiness()
    }

    pub fn voters(&self, id: &str) -> Vec<String> {
        let voters = self.members(id).into_iter().filter(|member| member.voter);
        voters.map(|member| member.id).collect()
    }

    #[track_caller]
    pub fn assert_stopped(&self, id: &str, cause: &str) {
        assert_says(&self.failure(id).expect("it should have stopped"), cause);
    }

    /// Waits until the member has stopped by itself, and returns why.
    #[track_caller]
    pub fn until_stopped(&mut self, id: &str) -> Error {
        self.until("the member to stop", |net| net.failure(id).is_some());
        self.failure(id).unwrap()
    }

    #[track_caller]
    pub fn until_replaced(&mut self, leader: &str) -> Duration {
        let replaced = |net: &Net| net.leading().is_some_and(|id| id != leader);
        self.until("another leader", replaced)
    }

    /// The member that leads in the highest term.
    pub fn leading(&self) -> Option<String> {
        let term = |id: String| Some((self.running(&id)?.leadership().borrow().leading()?, id));
        Some(self.ids().into_iter().filter_map(term).max()?.1)
    }

    pub fn leader(&mut self) -> String {
        self.until("a leader", |net| net.leading().is_some());
        self.leading().unwrap()
    }

    pub fn follower(&mut self) -> String {
        let leader = self.leader();
        self.others(&leader).remove(0)
    }

    #[track_caller]
    pub fn until_ready(&mut self, ids: &[impl AsRef<str>]) {
        self.until("readiness", |net| {
            ids.iter().all(|id| {
                net.running(id.as_ref())
                    .is_some_and(|member| member.readiness().is_ok())
            })
        });
    }

    /// Waits until the members have applied the same entries.
    #[track_caller]
    pub fn until_caught_up(&mut self, ids: &[impl AsRef<str>]) {
        self.until_ready(ids);
        self.until("equal indexes", |net| {
            let last = net.metrics(ids[0].as_ref()).last_index;
            let mut all = ids.iter().map(|id| net.metrics(id.as_ref()));
            all.all(|one| (one.applied_index, one.last_index) == (last, last))
        });
    }

    /// Waits until the members have caught up, asserts that their states are equal, and returns that state.
    #[track_caller]
    pub fn agreed(&mut self, ids: &[impl AsRef<str>]) -> State {
        self.until_caught_up(ids);
        let state = self.state(ids[0].as_ref());
        for id in ids.iter().map(AsRef::as_ref) {
            assert!(self.state(id) == state, "{id} has a different state");
        }
        state
    }

    /// Proposes one put through a member, and returns the error that it must fail with.
    #[track_caller]
    pub fn failed_write(&mut self, id: &str) -> Error {
        let result = self.call(id, async |member| member.propose(put("k", b"")).await);
        result.unwrap_err()
    }

    /// Puts `count` keys at once through one member.
    #[track_caller]
    pub fn write(&mut self, id: &str, count: usize, value_bytes: usize) {
        let now = self.sim.elapsed().as_millis();
        let outcomes = self.call(id, async move |member| {
            let puts = (0..count)
                .map(|n| member.propose(put(&format!("{now}/{n}"), &vec![7; value_bytes])));
            futures::future::join_all(puts).await
        });
        for outcome in outcomes {
            outcome.unwrap().1.unwrap();
        }
    }
}
