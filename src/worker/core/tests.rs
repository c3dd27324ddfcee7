//! The core on scripted inputs, with a lease of 5 s, and on random ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::protocol::*;
use crate::model::{AssignmentId, Incarnation, Kind, Name, NodeSpec, Token};

const LEASE_MS: u64 = 5000;

fn assignment(id: u64, kind: Kind, token: Option<u64>) -> Load {
    Load {
        id: AssignmentId(id),
        kind,
        collection: "books".parse().unwrap(),
        // Ids 1, 11, 21... are for one channel.
        channel: (id % 10) as u32,
        replica: None,
        segment: None,
        rows: 0,
        token: token.map(Token),
        checkpoint: Default::default(),
        version: 0,
    }
}

pub(in crate::worker) fn owner(id: u64, token: u64) -> Load {
    assignment(id, Kind::Owner, Some(token))
}

fn reader(id: u64, version: u64) -> Load {
    Load {
        version,
        ..assignment(id, Kind::Reader, None)
    }
}

/// Each method hands the core one input, and returns the effects in a few words.
struct Node {
    core: Core,
    now_ms: u64,
    sequence: u64,
    running: Vec<Call>,
    effects: Vec<Effect>,
}

impl Node {
    fn new() -> Self {
        let spec = NodeSpec::new(Name::parse("node", "w1").unwrap());
        let core = Core::new(spec, Incarnation(1), Duration::ZERO);
        Self {
            core,
            now_ms: 0,
            sequence: 0,
            running: Vec::new(),
            effects: Vec::new(),
        }
    }

    fn holding(loads: &[Load]) -> Self {
        let mut node = Self::new();
        assert_eq!(node.at(0), "connect, hello");
        assert_eq!(node.welcome("c", 1), "lease 5000, holdings []");
        node.command(loads, &[]);
        while let Some(call) = node.running.first() {
            node.done(call.load.id.0);
        }
        node
    }

    fn input(&mut self, input: Input) -> String {
        self.core.handle(input, Duration::from_millis(self.now_ms));
        self.effects = self.core.take_effects();
        let calls = self.effects.iter().filter_map(|effect| {
            if let Effect::Call(call) = effect {
                Some(call)
            } else {
                None
            }
        });
        self.running.extend(calls.cloned());
        self.effects
            .iter()
            .filter_map(words)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn at(&mut self, now_ms: u64) -> String {
        self.now_ms = now_ms;
        self.input(Input::Tick)
    }

    fn hear(&mut self, message: LeaderMessage) -> String {
        self.input(Input::Message(message))
    }

    /// As release 1 does.
    fn welcome(&mut self, cluster: &str, epoch: u64) -> String {
        self.welcome_at(cluster, epoch, None)
    }

    fn welcome_at(&mut self, cluster: &str, epoch: u64, watermark: Option<Watermark>) -> String {
        let lease = Lease {
            stamp: self.now_ms * 1000,
            length_ms: LEASE_MS,
        };
        self.hear(LeaderMessage::Welcome(Welcome {
            cluster_id: cluster.into(),
            epoch,
            lease,
            members: Vec::new(),
            version: None,
            watermark,
        }))
    }

    fn renew(&mut self, asked_at_ms: u64) -> String {
        self.hear(LeaderMessage::Lease(Lease {
            stamp: asked_at_ms * 1000,
            length_ms: LEASE_MS,
        }))
    }

    /// Keeps the lease up, a second at a time.
    fn live_until(&mut self, end_ms: u64) {
        for now_ms in (self.now_ms + 1000..=end_ms).step_by(1000) {
            assert_eq!(self.at(now_ms), "heartbeat");
            self.renew(now_ms);
        }
    }

    fn command(&mut self, loads: &[Load], releases: &[u64]) -> String {
        self.sequence += 1;
        let releases = releases.iter().copied().map(AssignmentId).collect();
        self.hear(LeaderMessage::Commands(Commands {
            term: 2,
            sequence: self.sequence,
            loads: loads.to_vec(),
            releases,
        }))
    }

    fn answer(&mut self, id: u64, result: Result<(), String>) -> String {
        let call = self.running.remove(
            self.running
                .iter()
                .position(|call| call.load.id.0 == id)
                .unwrap(),
        );
        self.input(Input::Done(call.ticket, result))
    }

    fn done(&mut self, id: u64) -> String {
        self.answer(id, Ok(()))
    }
}

fn words(effect: &Effect) -> Option<String> {
    let list = |reports: &[Report]| {
        reports
            .iter()
            .map(|r| format!("{} {:?}", r.id.0, r.status))
            .collect::<Vec<_>>()
            .join("; ")
    };
    let words = match effect {
        Effect::Send(NodeMessage::Hello(hello)) => if hello.stopping {
            "hello stopping"
        } else {
            "hello"
        }
        .into(),
        Effect::Send(NodeMessage::Heartbeat { .. }) => "heartbeat".into(),
        Effect::Send(NodeMessage::Holdings { reports, .. }) => {
            format!("holdings [{}]", list(reports))
        }
        Effect::Send(NodeMessage::Reports(reports)) => format!("report [{}]", list(reports)),
        Effect::Send(message) => format!("{message:?}"),
        Effect::Call(call) => format!("{:?}({})", call.step, call.load.id.0),
        Effect::Cancel(_) => "cancel".into(),
        Effect::Renewed(end) => format!("lease {}", end.as_millis()),
        Effect::EndOwnership { .. } => return None,
        Effect::Event { kind, at, load } => format!("{kind:?} {} at {}", load.id.0, at.as_millis()),
        Effect::Connect | Effect::Disconnect | Effect::Exit(_) => format!("{effect:?}"),
    };
    Some(words.to_lowercase())
}

#[test]
fn an_owner_is_prepared_then_granted_then_released_and_repeats_change_nothing() {
    let mut node = Node::holding(&[]);
    assert_eq!(
        node.command(&[assignment(1, Kind::Owner, None)], &[]),
        "prepare(1)"
    );
    assert_eq!(node.done(1), "report [1 prepared]");
    assert_eq!(node.command(&[owner(1, 7)], &[]), "load(1)");
    assert_eq!(node.done(1), "acquired 1 at 0, report [1 serving]");
    assert_eq!(
        node.command(&[owner(1, 7), assignment(1, Kind::Owner, None)], &[]),
        "report [1 serving; 1 serving]"
    );
    assert_eq!(node.command(&[], &[1, 1]), "release(1)");
    assert_eq!(node.done(1), "released 1 at 0, report [1 released]");
    assert_eq!(node.command(&[], &[1]), "report [1 released]");
}

#[test]
fn a_failed_load_undoes_its_preparation_before_it_is_reported() {
    let mut node = Node::holding(&[assignment(1, Kind::Owner, None)]);
    node.command(&[owner(1, 7)], &[]);
    assert_eq!(node.answer(1, Err("full".into())), "discard(1)");
    assert_eq!(node.done(1), r#"report [1 failed("full")]"#);
}

#[test]
fn an_owner_that_acts_during_its_load_is_announced_once_and_serves_only_if_that_succeeds() {
    let acting = || {
        let mut node = Node::holding(&[assignment(1, Kind::Owner, None)]);
        node.command(&[owner(1, 7)], &[]);
        assert_eq!(node.input(Input::Acting(Ticket(1))), "acquired 1 at 0");
        node
    };
    assert_eq!(acting().done(1), "report [1 serving]");
    assert!(acting().at(LEASE_MS).starts_with("lost 1 at 5000"));
    let mut node = acting();
    assert_eq!(node.answer(1, Err("full".into())), "discard(1)");
    assert_eq!(
        node.done(1),
        r#"released 1 at 0, report [1 failed("full")]"#
    );
}

#[test]
fn an_owner_that_fails_while_serving_is_released_before_it_is_reported() {
    let mut node = Node::holding(&[owner(1, 7)]);
    let failed = |error: &str| Input::Failed(Ticket(1), error.into());
    assert_eq!(node.input(failed("crashed")), "release(1)");
    assert_eq!(node.input(failed("again")), "");
    assert_eq!(
        node.done(1),
        r#"released 1 at 0, report [1 failed("crashed")]"#
    );
    assert_eq!(node.input(failed("late")), "");
}

#[test]
fn a_reader_is_told_only_the_last_of_the_checkpoints_that_came_during_a_call() {
    let mut node = Node::holding(&[reader(1, 1)]);
    assert_eq!(
        node.command(&[reader(1, 2)], &[]),
        "update(1), report [1 serving]"
    );
    assert_eq!(
        node.command(&[reader(1, 3), reader(1, 4)], &[]),
        "report [1 serving; 1 serving]"
    );
    assert_eq!(node.done(1), "update(1)");
    assert_eq!(node.running[0].load.version, 4);
    assert_eq!(node.done(1), "");
}

/// F21
#[test]
fn a_frozen_node_loses_its_owners_as_of_the_leases_end_and_acts_on_no_late_message() {
    let mut node = Node::holding(&[owner(1, 7), reader(2, 0), assignment(3, Kind::Owner, None)]);
    node.now_ms = 12_000;
    let woken = node.command(&[owner(3, 8)], &[]);
    assert_eq!(
        woken,
        "discard(3), lost 1 at 5000, release(1), disconnect, connect, hello"
    );
    assert_eq!(node.renew(11_000), "");
    assert_eq!(node.welcome("c", 1), "lease 17000, holdings [2 serving]");
    assert_eq!(node.command(&[owner(1, 7)], &[]), "report [1 released]");

    // The channel comes back while user code is still letting go of it.
    assert_eq!(node.command(&[owner(11, 9)], &[]), "");
    assert_eq!(node.done(1), "prepare(11)");
}

#[test]
fn the_lease_counts_from_the_heartbeat_and_not_from_its_answer() {
    let mut node = Node::holding(&[]);
    node.at(1000);
    node.now_ms = 1900;
    assert_eq!(node.renew(1000), "lease 6000");
    assert_eq!(node.renew(50_000), "", "the node never sent that stamp");
}

/// F17
#[test]
fn a_silent_member_is_left_in_time_to_try_three_others() {
    let mut node = Node::holding(&[owner(1, 7)]);
    let mut connects = Vec::new();
    while let Some(next) = node
        .core
        .deadline()
        .map(|at| at.as_micros().div_ceil(1000) as u64)
        .filter(|at| *at < LEASE_MS)
    {
        if node.at(next).contains("connect, hello") {
            connects.push(next);
        }
    }
    assert_eq!((connects[0], connects.len()), (2250, 3));
    assert!(node.welcome("c", 1).ends_with("holdings [1 serving]"));
}

/// F22
#[test]
fn commands_of_an_earlier_term_or_sequence_change_nothing() {
    let mut node = Node::holding(&[owner(1, 7)]);
    for (term, sequence) in [(1, 99), (2, 1)] {
        let stale = Commands {
            term,
            sequence,
            loads: vec![owner(2, 8)],
            releases: vec![AssignmentId(1)],
        };
        assert_eq!(node.hear(LeaderMessage::Commands(stale)), "");
    }
}

fn watermark(term: u64, nonce: u64, token: u64) -> Option<Watermark> {
    Some(Watermark { term, nonce, token })
}

/// An owner under token 7 in term 2, whose next hello is out.
fn reconnecting_owner() -> Node {
    let mut node = Node::new();
    node.at(0);
    node.welcome_at("c", 1, watermark(2, 22, 5));
    node.command(&[owner(1, 7)], &[]);
    node.done(1);
    node.done(1);
    assert_eq!(node.input(Input::Closed), "connect, hello");
    let Some(Effect::Send(NodeMessage::Hello(hello))) = node.effects.last() else {
        panic!("no hello")
    };
    assert_eq!(hello.watermark, watermark(2, 22, 7));
    node.now_ms = 100;
    node
}

#[test]
fn a_leader_that_has_lost_history_gives_no_lease_and_ends_every_ownership() {
    for behind in [
        watermark(1, 11, 7),
        watermark(2, 33, 7),
        watermark(3, 33, 6),
    ] {
        let mut node = reconnecting_owner();
        assert_eq!(
            node.welcome_at("c", 1, behind),
            "lost 1 at 100, release(1), disconnect"
        );
        assert!(node.core.leader_is_behind());

        // A restore starts the history afresh.
        node.at(200);
        assert_eq!(node.welcome_at("c", 2, behind), "lease 5200, holdings []");
        assert!(!node.core.leader_is_behind());
    }
}

#[test]
fn the_same_leader_a_later_one_and_one_of_release_1_all_keep_an_owner() {
    for sound in [watermark(2, 22, 7), watermark(3, 33, 7), None] {
        assert_eq!(
            reconnecting_owner().welcome_at("c", 1, sound),
            "lease 5100, holdings [1 serving]"
        );
    }
}

#[test]
fn a_leader_of_release_1_that_has_lost_history_is_found_out_by_its_first_commands() {
    for (term, sequence) in [(1, 99), (2, 1)] {
        let mut node = reconnecting_owner();
        node.welcome("c", 1);
        let stale = Commands {
            term,
            sequence,
            loads: Vec::new(),
            releases: vec![AssignmentId(1)],
        };
        assert_eq!(
            node.hear(LeaderMessage::Commands(stale)),
            "lost 1 at 100, release(1), disconnect"
        );
    }
}

/// F25
#[test]
fn only_a_later_epoch_of_the_same_cluster_is_obeyed_and_it_ends_every_ownership() {
    let mut node = Node::holding(&[owner(1, 7), reader(2, 0)]);
    node.input(Input::Closed);
    assert_eq!(node.welcome("other", 5), "disconnect");
    node.at(100);
    assert_eq!(
        node.welcome("c", 2),
        "lost 1 at 100, release(1), lease 5100, holdings [2 serving]"
    );
    node.sequence = 0;
    assert_eq!(node.command(&[reader(3, 0)], &[]), "load(3)");
    node.input(Input::Closed);
    node.at(400);
    assert_eq!(node.welcome("c", 1), "disconnect");
}

#[test]
fn an_owner_that_has_not_let_go_after_one_lease_is_lost_and_acknowledged() {
    let mut node = Node::holding(&[owner(1, 7)]);
    node.now_ms = 500;
    node.command(&[], &[1]);
    assert!(node.effects.contains(&Effect::EndOwnership {
        ticket: node.running[0].ticket,
        at: Duration::from_millis(5500)
    }));
    node.now_ms = 0;
    node.live_until(5000);
    assert_eq!(node.at(5500), "lost 1 at 5500, report [1 released]");
    assert_eq!(node.done(1), "");
}

/// F11
#[test]
fn a_stop_during_an_election_reaches_the_next_leader_and_ends_with_a_goodbye() {
    let mut node = Node::holding(&[owner(1, 7), reader(2, 0)]);
    assert_eq!(node.input(Input::Closed), "connect, hello");
    assert_eq!(node.input(Input::Stop(Duration::from_secs(30))), "");
    assert_eq!(
        node.welcome("c", 1),
        "holdings [1 serving; 2 serving], stopping"
    );
    assert_eq!(
        node.input(Input::Closed) + &node.at(100),
        "connect, hello stopping"
    );
    node.welcome("c", 1);
    assert_eq!(node.hear(LeaderMessage::Drained), "release(2), release(1)");
    assert_eq!(node.command(&[reader(3, 0)], &[]), "");
    node.done(2);
    assert_eq!(
        node.done(1),
        "released 1 at 100, report [1 released], goodbye"
    );
    assert_eq!(node.input(Input::Closed), "exit(stopped)");
    assert_eq!(node.core.deadline(), None);
}

#[test]
fn a_stop_ends_in_bounded_time_whatever_the_leader_and_user_code_do() {
    let mut node = Node::holding(&[]);
    node.command(&[reader(1, 0)], &[]);
    node.input(Input::Stop(Duration::from_millis(1500)));
    node.live_until(1000);
    assert_eq!(node.at(1500), "cancel");
    node.now_ms = 1000;
    node.live_until(6000);
    assert_eq!(node.at(6500), "goodbye");
    assert_eq!(node.at(7750), "disconnect, exit(stopped)");
    assert_eq!(node.done(1), "acquired 1 at 7750, release(1)");
}

#[test]
fn a_node_that_never_reached_a_cluster_stops_at_once() {
    let mut node = Node::new();
    node.at(0);
    assert_eq!(
        node.input(Input::Stop(Duration::from_secs(30))),
        "disconnect, exit(stopped)"
    );
}

#[test]
fn a_replaced_node_lets_go_says_goodbye_and_stays_out() {
    let mut node = Node::holding(&[owner(1, 7)]);
    assert_eq!(
        node.hear(LeaderMessage::Dismissed(Dismissal::Replaced)),
        "release(1)"
    );
    assert_eq!(node.done(1), "released 1 at 0, goodbye");
    assert_eq!(node.input(Input::Closed), "exit(replaced)");
}

/// What user code and an observer of events can rely on, whatever the inputs.
#[derive(Default)]
struct Promises {
    lease_end: Duration,
    /// For each item that user code holds something of: the stay, and its last step that took effect.
    held: BTreeMap<(u32, Kind), (Ticket, Step)>,
    acquired: BTreeSet<(AssignmentId, Option<Token>)>,
}

impl Promises {
    fn check(&mut self, node: &Node) {
        let now = Duration::from_millis(node.now_ms);
        let items: BTreeSet<_> = node
            .running
            .iter()
            .map(|call| (call.load.channel, call.load.kind))
            .collect();
        assert_eq!(
            items.len(),
            node.running.len(),
            "calls for one item overlap"
        );
        assert!(
            node.core.deadline().is_none_or(|deadline| deadline > now),
            "the driver would spin"
        );
        for effect in &node.effects {
            match effect {
                Effect::Renewed(end) => self.lease_end = *end,
                Effect::Call(Call { ticket, step, load }) => {
                    let before = match (step, load.kind) {
                        (Step::Load, Kind::Owner) | (Step::Discard, _) => {
                            Some((*ticket, Step::Prepare))
                        }
                        (Step::Prepare | Step::Load, _) => None,
                        (Step::Update | Step::Release, _) => Some((*ticket, Step::Load)),
                    };
                    assert_eq!(
                        self.held.get(&(load.channel, load.kind)).copied(),
                        before,
                        "{effect:?}"
                    );
                    assert!(*step != Step::Load || load.token.is_none() || now < self.lease_end);
                }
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

    fn answer(&mut self, node: &mut Node, nth: usize, succeed: bool) {
        let Call { ticket, step, load } = node.running.remove(nth % node.running.len());
        match step {
            Step::Prepare | Step::Load if succeed => {
                _ = self.held.insert((load.channel, load.kind), (ticket, step))
            }
            Step::Discard | Step::Release => _ = self.held.remove(&(load.channel, load.kind)),
            _ => {}
        }
        node.input(Input::Done(
            ticket,
            if succeed { Ok(()) } else { Err("no".into()) },
        ));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn calls_pair_up_and_never_overlap_and_no_owner_acts_out_of_lease(steps in prop::collection::vec((0..17u8, 0..6000u64), 1..300)) {
        let (mut node, mut promises) = (Node::holding(&[]), Promises { lease_end: Duration::from_millis(LEASE_MS), ..Promises::default() });
        for ((action, number), token) in steps.into_iter().zip(1..) {
            let id = [1, 2, 11, 21][number as usize % 4];
            match action {
                0 => _ = node.command(&[assignment(id, Kind::Owner, None)], &[]),
                1 | 2 => _ = node.command(&[owner(id, token)], &[]),
                3 => _ = node.command(&[reader(id + 100, number)], &[]),
                4 => _ = node.command(&[], &[id + 100 * (token % 2)]),
                5 => _ = node.at(node.now_ms + number),
                6 => _ = node.input(Input::Closed),
                7 | 8 => _ = node.welcome("c", 1),
                9 => _ = node.renew(node.now_ms),
                16 => _ = node.input(Input::Failed(Ticket(number % token), "crashed".into())),
                _ if node.running.is_empty() => continue,
                _ => promises.answer(&mut node, number as usize, action != 10),
            }
            promises.check(&node);
        }
        node.input(Input::Stop(Duration::ZERO));
        promises.check(&node);
        while !node.running.is_empty() {
            promises.answer(&mut node, 0, true);
            promises.check(&node);
        }
        prop_assert!(promises.held.is_empty() && promises.acquired.is_empty());
    }
}

/// Holds readers 1 to 5, and owner 0 from before those, and does two of anything in one turn.
fn large_node() -> Node {
    let mut loads = vec![owner(0, 7)];
    loads.extend((1..=5).map(|id| reader(id, 0)));
    let mut node = Node::holding(&loads);
    node.core = node.core.with_reports_per_message(2);
    node
}

#[test]
fn holdings_go_out_a_page_a_turn_with_heartbeats_and_renewals_between() {
    let mut node = large_node();
    node.input(Input::Closed);
    assert_eq!(node.welcome("c", 1), "holdings [0 serving; 1 serving]");
    assert_eq!(node.core.deadline(), Some(Duration::ZERO));
    assert_eq!(node.at(1000), "holdings [2 serving; 3 serving], heartbeat");
    assert_eq!(node.renew(1000), "lease 6000");
    assert_eq!(node.at(1001), "holdings [4 serving; 5 serving]");
    assert!(matches!(
        node.effects[..],
        [Effect::Send(NodeMessage::Holdings { more: false, .. })]
    ));
    assert_eq!(node.core.deadline(), Some(Duration::from_secs(2)));
}

#[test]
fn a_node_that_lets_go_of_everything_releases_its_owners_at_once_and_the_rest_in_turns() {
    let mut node = large_node();
    node.input(Input::Stop(Duration::from_secs(60)));
    assert_eq!(
        node.hear(LeaderMessage::Drained),
        "release(5), release(4), release(0)"
    );
    assert_eq!(node.at(0), "release(3), release(2)");
    assert_eq!(node.at(0), "release(1)");
    assert_ne!(node.core.deadline(), Some(Duration::ZERO));
}
