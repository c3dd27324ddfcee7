//! Properties that hold for random sequences of inputs.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fixture::*;
use crate::model::{AssignmentId, Token};

/// What user code and an observer of events can rely on, whatever the inputs.
#[derive(Default)]
struct Invariants {
    lease_end: Duration,
    /// For each item that user code holds something of: the instance, and its last step that took effect.
    held: BTreeMap<(u32, Kind), (InstanceKey, Step)>,
    acquired: BTreeSet<(AssignmentId, Option<Token>)>,
}

impl Invariants {
    fn check(&mut self, node: &Node) {
        let now = Duration::from_millis(node.now_ms);
        let item = |call: &Call| (call.load.channel, call.load.kind);
        let items = BTreeSet::from_iter(node.running.iter().map(item));
        assert_eq!(items.len(), node.running.len(), "an item's calls overlap");
        let deadline = node.core.deadline();
        assert!(deadline.is_none_or(|at| at > now), "the driver would spin");
        for effect in &node.effects {
            match effect {
                Effect::Renewed(end) => self.lease_end = *end,
                Effect::Call(Call { key, step, load }) => {
                    let before = match (step, load.kind) {
                        (Step::Load, Kind::Owner) | (Step::Discard | Step::CatchUp, _) => {
                            Some((*key, Step::Prepare))
                        }
                        (Step::Prepare | Step::Load, _) => None,
                        (Step::Update | Step::Release, _) => Some((*key, Step::Load)),
                    };
                    let held = self.held.get(&(load.channel, load.kind));
                    assert_eq!(held.copied(), before, "{effect:?}");
                    assert!(*step != Step::Load || load.token.is_none() || now < self.lease_end);
                }
                Effect::Event {
                    kind: EventKind::Prepared | EventKind::Discarded,
                    ..
                } => {}
                Effect::Event { kind, at, load } => {
                    assert!(load.token.is_none() || *at <= self.lease_end, "{effect:?}");
                    let key = (load.id, load.token);
                    assert!(if *kind == EventKind::Acquired {
                        self.acquired.insert(key)
                    } else {
                        self.acquired.remove(&key)
                    });
                }
                _ => {}
            }
        }
    }

    fn finish(&mut self, node: &mut Node, nth: usize, succeed: bool) {
        let Call { key, step, load } = node.running.remove(nth % node.running.len());
        match step {
            Step::Prepare | Step::Load if succeed => {
                _ = self.held.insert((load.channel, load.kind), (key, step))
            }
            Step::Discard | Step::Release => _ = self.held.remove(&(load.channel, load.kind)),
            _ => {}
        }
        let result = if succeed { Ok(()) } else { Err("no".into()) };
        node.input(Input::Done(key, result));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn calls_pair_up_and_never_overlap_and_no_owner_acts_out_of_lease(steps in prop::collection::vec((0..19u8, 0..6000u64), 1..300)) {
        let (mut node, mut invariants) = (Node::holding(&[]), Invariants { lease_end: Duration::from_millis(LEASE_MS), ..Invariants::default() });
        for ((action, number), token) in steps.into_iter().zip(1..) {
            let id = [1, 2, 11, 21][number as usize % 4];
            match action {
                0 => _ = node.command(&[ungranted(id)], &[]),
                1 | 2 => _ = node.command(&[owner(id, token)], &[]),
                3 => _ = node.command(&[reader(id + 100, number)], &[]),
                4 => _ = node.command(&[], &[id + 100 * (token % 2)]),
                5 => _ = node.at(node.now_ms + number),
                6 => _ = node.input(Input::Closed),
                7 | 8 => _ = node.welcome("c", 1),
                9 => _ = node.renew(node.now_ms),
                17 | 18 => _ = node.command(&[Load { standby: true, version: number, ..ungranted(id) }], &[]),
                16 => _ = node.input(Input::Failed(InstanceKey(number % token), "crashed".into())),
                _ if node.running.is_empty() => continue,
                _ => invariants.finish(&mut node, number as usize, action != 10),
            }
            invariants.check(&node);
        }
        node.input(Input::Stop(Duration::ZERO));
        invariants.check(&node);
        while !node.running.is_empty() {
            invariants.finish(&mut node, 0, true);
            invariants.check(&node);
        }
        prop_assert!(invariants.held.is_empty() && invariants.acquired.is_empty());
    }
}
