//! Proposals that the state machine refuses.

use super::fixture::*;
use crate::leader::core::ViewId;
use crate::model::{Error, Name};
use crate::plan::Subject;
use crate::state::placement::{Fact, NodeId};

impl Fixture {
    /// Refuses every proposal that is held back for ten seconds, and returns how many those were.
    fn refuse(&mut self, refusal: fn(Effect) -> Input) -> u64 {
        let mut count = 0;
        for stamp in 0..200 {
            while let Some(effect) = self.held.pop() {
                count += 1;
                assert!(count < 100, "it does not back off");
                self.handle(refusal(effect));
            }
            self.heartbeat(1, stamp);
            self.pass(Duration::from_millis(50));
        }
        count
    }

    fn explain(&mut self) -> String {
        let holds = std::mem::replace(&mut self.holds, |effect| matches!(effect, Effect::View(..)));
        self.handle(Input::ViewRequested(ViewId(1)));
        self.holds = holds;
        let Some(Effect::View(_, Ok(view))) = self.held.pop() else {
            panic!("no view")
        };
        let node = Subject::Node(Name::parse("node", "w1").unwrap());
        view.explain(&node).unwrap().join("\n")
    }

    fn recover(&mut self) {
        self.execute_held();
        for stamp in 200..206 {
            self.heartbeat(1, stamp);
            self.pass(LEASE / 5);
        }
        assert!(!self.explain().contains("refused"));
    }
}

#[test]
fn refused_facts_are_retried_with_back_off_counted_and_explained() {
    let mut leader = Fixture::new(1);
    let id = leader.take_loads(1)[0].id;
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    leader.report(1, id, Status::Prepared);
    let count = leader.refuse(|effect| match effect {
        Effect::Record(facts) => Input::FactsRefused(facts, Error::invalid("out of ink")),
        _ => unreachable!(),
    });
    assert_eq!((count, leader.core.metrics().refusals_total), (8, 8));
    let sentence = "8 times in a row, and the leader keeps trying: out of ink";
    assert!(leader.explain().contains(sentence));
    leader.recover();
    assert!(leader.take_loads(1)[0].token.is_some());
}

#[test]
fn refused_or_repeatedly_skipped_decisions_are_made_again_with_back_off_counted_and_explained() {
    let refused: fn(_) -> _ = |_| Input::DecisionRefused(Error::invalid("out of ink"));
    let skipped: fn(_) -> _ = |_| Input::DecisionSkipped;
    for (refusal, cause) in [(refused, "out of ink"), (skipped, "none of its steps")] {
        let mut leader = Fixture::new(1);
        leader.take_loads(1);
        leader.holds = |effect| matches!(effect, Effect::Decide(_));
        leader.create("films", 1);
        leader.refuse(refusal);
        assert_eq!(leader.core.metrics().refusals_total, 8);
        assert!(leader.explain().contains(cause));
        leader.recover();
        assert_eq!(leader.take_loads(1).len(), 1);
    }
}

#[test]
fn refused_decisions_of_one_service_do_not_hold_up_another() {
    let mut leader = Fixture::new(1);
    leader.take_loads(1);
    leader.join_in("search", 2);
    leader.holds = |effect| matches!(effect, Effect::Decide(_));
    leader.create_in("search", "index", 1);
    // Well within a lease, and the last pause has not run out.
    for _ in 0..20 {
        while leader.held.pop().is_some() {
            leader.handle(Input::DecisionRefused(Error::invalid("out of ink")));
        }
        leader.pass(Duration::from_millis(50));
    }
    assert_eq!(leader.core.metrics().refusals_total, 5);
    assert!(!leader.explain().contains("refused"));
    assert_eq!(leader.core.refusals().len(), 1);

    leader.create("films", 1);
    leader.execute_held();
    assert_eq!(leader.take_loads(1).len(), 1);
    assert_eq!(leader.take_loads(2).len(), 1);
}

#[test]
fn refused_facts_of_one_service_do_not_hold_up_another_even_from_the_same_batch() {
    let mut leader = Fixture::new(2);
    leader.join_in("search", 2);
    leader.create_in("search", "index", 1);
    let (own, other) = (leader.take_loads(1), leader.take_loads(2));
    // While one batch is in flight, both services' reports gather for the next.
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    leader.report(1, own[0].id, Status::Prepared);
    leader.report(1, own[1].id, Status::Prepared);
    leader.report(2, other[0].id, Status::Prepared);
    leader.holds = |effect| {
        let of_search = |fact: &Fact| {
            matches!(
                fact,
                Fact::Reports {
                    node: NodeId(1),
                    ..
                }
            )
        };
        matches!(effect, Effect::Record(batch) if batch.facts.iter().any(of_search))
    };
    let first = leader.held.remove(0);
    leader.execute(first);
    assert!(matches!(&leader.held[..], [Effect::Record(batch)] if batch.facts.len() == 2));
    let count = leader.refuse(|effect| match effect {
        Effect::Record(facts) => Input::FactsRefused(facts, Error::invalid("out of ink")),
        _ => unreachable!(),
    });
    assert!(count > 4);
    let grants = [leader.take_loads(1), leader.take_loads(1)].concat();
    assert_eq!(grants.iter().filter(|load| load.token.is_some()).count(), 2);
    assert!(!leader.explain().contains("refused"));
    assert_eq!(leader.core.refusals().len(), 1);

    leader.create("films", 1);
    let id = leader.take_loads(1)[0].id;
    leader.report(1, id, Status::Prepared);
    assert!(leader.take_loads(1)[0].token.is_some());
    leader.recover();
    assert_eq!(leader.core.refusals(), [""; 0]);
}
