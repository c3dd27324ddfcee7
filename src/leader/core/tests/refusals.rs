//! Proposals that the state machine refuses.

use super::*;
use crate::leader::core::ViewId;
use crate::model::Error;
use crate::plan::Subject;

impl Bench {
    /// Refuses every proposal that is held back for ten seconds, and returns how many those were.
    fn refuse(&mut self, refusal: fn(Effect) -> Input) -> u64 {
        let mut count = 0;
        for stamp in 0..200 {
            while let Some(effect) = self.held.pop() {
                count += 1;
                assert!(count < 100, "it does not back off");
                self.hand_in(refusal(effect));
            }
            self.say(1, NodeMessage::Heartbeat { stamp });
            self.pass(Duration::from_millis(50));
        }
        count
    }

    fn explain(&mut self) -> String {
        let holds = std::mem::replace(&mut self.holds, |effect| matches!(effect, Effect::View(..)));
        self.hand_in(Input::ViewRequested(ViewId(1)));
        self.holds = holds;
        let Some(Effect::View(_, Ok(survey))) = self.held.pop() else {
            panic!("no answer")
        };
        let node = Subject::Node(Name::parse("node", "w1").unwrap());
        survey.explain(&node).unwrap().join("\n")
    }

    fn recover(&mut self) {
        self.let_through();
        for stamp in 200..206 {
            self.say(1, NodeMessage::Heartbeat { stamp });
            self.pass(LEASE / 5);
        }
        assert!(!self.explain().contains("refused"));
    }
}

#[test]
fn refused_facts_are_retried_with_back_off_counted_and_explained() {
    let mut bench = Bench::new(1);
    let id = bench.take_loads(1)[0].id;
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    bench.say(1, NodeMessage::Reports(vec![report(id, Status::Prepared)]));
    let count = bench.refuse(|effect| match effect {
        Effect::Record(facts) => Input::FactsRefused(facts, Error::invalid("out of ink")),
        _ => unreachable!(),
    });
    assert_eq!((count, bench.core.metrics().refusals_total), (8, 8));
    assert!(
        bench
            .explain()
            .contains("8 times in a row, and the leader keeps trying: out of ink")
    );
    bench.recover();
    assert!(bench.take_loads(1)[0].token.is_some());
}

#[test]
fn refused_or_endlessly_void_decisions_are_made_again_with_back_off_counted_and_explained() {
    type Refuse = fn(Effect) -> Input;
    let refusals: [(Refuse, _); 2] = [
        (
            |_| Input::DecisionRefused(Error::invalid("out of ink")),
            "out of ink",
        ),
        (|_| Input::DecisionVoid, "none of its steps"),
    ];
    for (refusal, cause) in refusals {
        let mut bench = Bench::new(1);
        bench.take_loads(1);
        bench.holds = |effect| matches!(effect, Effect::Decide(_));
        let name = "films".parse().unwrap();
        bench.change(Change::CreateCollection { name, channels: 1 });
        bench.refuse(refusal);
        assert_eq!(bench.core.metrics().refusals_total, 8);
        assert!(bench.explain().contains(cause));
        bench.recover();
        assert_eq!(bench.take_loads(1).len(), 1);
    }
}
