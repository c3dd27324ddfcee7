//! Orders of events that the simulator meets only by luck, set up by hand.

mod behind;
mod large;
mod refusals;
mod window;

use std::time::Duration;

use super::{Core, Effect, Input, StreamId};
use crate::model::change::{Change, LoadEdit};
use crate::model::protocol::{Dismissal, Hello, LeaderMessage, Load, NodeMessage, Report, Status};
use crate::model::{AssignmentId, ErrorKind, Incarnation, Kind, Name, NodeSpec, Setting};
use crate::state::placement::Step;
use crate::state::{Command, Position, Proposal, State};

mod rollback;

const LEASE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
enum Heard {
    Message(LeaderMessage),
    End(Option<ErrorKind>),
}

/// A core with a log that does at once what it is asked, unless told to hold back.
struct Bench {
    core: Core,
    state: State,
    term: u64,
    now: Duration,
    heard: Vec<(u64, Heard)>,
    holds: fn(&Effect) -> bool,
    held: Vec<Effect>,
}

fn hello(incarnation: u64, epoch: u64, stamp: u64) -> Hello {
    Hello {
        spec: NodeSpec::new(Name::parse("node", "w1").unwrap()),
        incarnation: Incarnation(incarnation),
        cluster_id: if epoch == 0 { "" } else { "ours" }.to_owned(),
        epoch,
        stamp,
        stopping: false,
        supported: Some(crate::model::ClusterVersion::LATEST),
        watermark: None,
    }
}

fn report(id: AssignmentId, status: Status) -> Report {
    Report {
        id,
        status,
        version: 0,
    }
}

impl Bench {
    /// With a collection of `channels`, and `w1` attached on stream 1 as incarnation 10.
    fn new(channels: u32) -> Self {
        let core = Core::new(1, "ours".into(), 1, Default::default(), Duration::ZERO);
        let (state, now) = (
            State::new(crate::model::ClusterVersion::LATEST),
            Duration::ZERO,
        );
        let mut bench = Self {
            core,
            state,
            term: 1,
            now,
            heard: Vec::new(),
            holds: |_| false,
            held: Vec::new(),
        };
        bench.change(Change::Configure {
            settings: vec![Setting::JoinWindowMs(0), Setting::MaxLoadsPerNode(100_000)],
        });
        bench.attach(1, hello(10, 0, 100), Vec::new());
        bench.change(Change::CreateCollection {
            name: "books".parse().unwrap(),
            channels,
        });
        bench
    }

    fn elect(&mut self) {
        self.term += 1;
        self.core = Core::new(
            self.term,
            "ours".into(),
            1,
            self.state.placement.clone(),
            self.now,
        );
    }

    fn change(&mut self, change: Change) {
        self.commit(Command::Change(Box::new(change)), Input::Tick);
    }

    fn commit(&mut self, command: Command, done: Input) {
        let position = Position {
            index: 1,
            term: self.term,
        };
        self.state
            .apply(
                position,
                Proposal {
                    at_ms: 0,
                    request: None,
                    command,
                },
            )
            .unwrap();
        self.core.handle(
            Input::Applied(Box::new(self.state.placement.clone())),
            self.now,
        );
        self.hand_in(done);
    }

    fn hand_in(&mut self, input: Input) {
        self.core.handle(input, self.now);
        let effects = self.core.take_effects(self.now);
        // Messages first, so that they stay in order while the others call back in.
        let (said, rest): (Vec<_>, _) = effects
            .into_iter()
            .partition(|e| matches!(e, Effect::Send(..) | Effect::Close(..)));
        said.into_iter()
            .chain(rest)
            .for_each(|effect| self.carry_out(effect));
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            _ if (self.holds)(&effect) => self.held.push(effect),
            Effect::Send(stream, message) => self.heard.push((stream.0, Heard::Message(message))),
            Effect::Close(stream, error) => self
                .heard
                .push((stream.0, Heard::End(error.map(|error| error.kind())))),
            Effect::CheckQuorum => self.hand_in(Input::QuorumChecked(true)),
            Effect::Record(facts) => self.commit(Command::Observe(facts), Input::Recorded),
            Effect::Decide(decision) => self.commit(Command::Decide(decision), Input::Decided),
            Effect::Plan(job) => self.hand_in(Input::Planned(Some(job.run(0)))),
            Effect::View(..) => {}
        }
    }

    fn let_through(&mut self) {
        self.holds = |_| false;
        std::mem::take(&mut self.held)
            .into_iter()
            .for_each(|effect| self.carry_out(effect));
    }

    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now = (self.now + Duration::from_millis(50)).min(end);
            self.hand_in(Input::Tick);
        }
    }

    fn open(&mut self, stream: u64, hello: Hello) {
        self.hand_in(Input::Opened(StreamId(stream), Box::new(hello)));
    }

    fn attach(&mut self, stream: u64, hello: Hello, reports: Vec<Report>) {
        self.open(stream, hello);
        self.say(
            stream,
            NodeMessage::Holdings {
                reports,
                more: false,
            },
        );
    }

    /// Attaches a new node with nothing on it, named after its stream.
    fn join(&mut self, stream: u64) {
        let spec = NodeSpec::new(Name::parse("node", &format!("w{stream}")).unwrap());
        self.attach(
            stream,
            Hello {
                spec,
                ..hello(10, 0, 100)
            },
            Vec::new(),
        );
    }

    fn say(&mut self, stream: u64, message: NodeMessage) {
        self.hand_in(Input::Message(StreamId(stream), message));
    }

    fn take_heard(&mut self, stream: u64) -> Vec<Heard> {
        self.heard
            .extract_if(.., |(on, _)| *on == stream)
            .map(|(_, heard)| heard)
            .collect()
    }

    /// The loads that have come on a stream, which then has room for more.
    fn take_loads(&mut self, stream: u64) -> Vec<Load> {
        let loads = self
            .take_heard(stream)
            .into_iter()
            .flat_map(|heard| match heard {
                Heard::Message(LeaderMessage::Commands(commands)) => commands.loads,
                _ => Vec::new(),
            });
        let loads = loads.collect();
        self.hand_in(Input::Writable(StreamId(stream)));
        loads
    }

    /// Takes the only channel as far as its grant.
    fn grant(&mut self) -> Load {
        let id = self.take_loads(1)[0].id;
        self.say(1, NodeMessage::Reports(vec![report(id, Status::Prepared)]));
        let grant = self.take_loads(1).remove(0);
        assert!(grant.token.is_some());
        grant
    }

    fn is_up(&self) -> bool {
        self.state.placement.node_record("w1").unwrap().is_up()
    }
}

fn renewals(heard: Vec<Heard>) -> Vec<u64> {
    let stamp = |heard| match heard {
        Heard::Message(LeaderMessage::Lease(lease)) => Some(lease.stamp),
        _ => None,
    };
    heard.into_iter().filter_map(stamp).collect()
}

#[test]
fn a_heartbeat_is_renewed_only_by_a_check_that_began_after_it_came() {
    let mut bench = Bench::new(1);
    bench.holds = |effect| matches!(effect, Effect::CheckQuorum);
    bench.pass(LEASE / 5);
    bench.say(1, NodeMessage::Heartbeat { stamp: 1 });
    bench.say(1, NodeMessage::Heartbeat { stamp: 2 });
    assert_eq!(renewals(bench.take_heard(1)), [0; 0]);
    bench.hand_in(Input::QuorumChecked(true));
    assert_eq!(renewals(bench.take_heard(1)), [1]);
    bench.pass(LEASE / 50);
    bench.hand_in(Input::QuorumChecked(false));
    bench.pass(LEASE / 50);
    assert_eq!(renewals(bench.take_heard(1)), [0; 0]);
    bench.hand_in(Input::QuorumChecked(true));
    assert_eq!(renewals(bench.take_heard(1)), [2]);
}

#[test]
fn heartbeats_are_renewed_while_the_planner_is_busy_or_has_panicked() {
    let mut bench = Bench::new(1);
    bench.holds = |effect| matches!(effect, Effect::Plan(_));
    bench.change(Change::CreateCollection {
        name: "films".parse().unwrap(),
        channels: 1,
    });
    bench.pass(LEASE / 5);
    bench.say(1, NodeMessage::Heartbeat { stamp: 1 });
    assert_eq!(renewals(bench.take_heard(1)), [1]);
    bench.held.clear();
    bench.let_through();
    bench.hand_in(Input::Planned(None));
    bench.pass(LEASE / 4);
    assert_eq!(bench.take_loads(1), []);
    assert_eq!(bench.take_loads(1).len(), 1);
}

#[test]
fn a_node_whose_death_is_proposed_gets_no_lease_until_that_is_recorded() {
    let mut bench = Bench::new(1);
    bench.grant();
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    bench.pass(LEASE);
    assert!(bench.held.is_empty());
    bench.pass(LEASE / 10);
    assert_eq!(
        bench.take_heard(1),
        [Heard::End(Some(ErrorKind::Unavailable))]
    );
    bench.open(2, hello(10, 1, 200));
    assert_eq!(bench.take_heard(2), []);
    bench.let_through();
    assert!(matches!(
        bench.take_heard(2)[..],
        [Heard::Message(LeaderMessage::Welcome(_))]
    ));
    assert!(bench.is_up() && bench.state.placement.holdings.is_empty());
}

#[test]
fn no_death_is_proposed_without_a_quorum_or_right_after_one_returns() {
    let mut bench = Bench::new(1);
    bench.holds = |effect| matches!(effect, Effect::CheckQuorum);
    bench.pass(4 * LEASE);
    bench.let_through();
    bench.pass(LEASE);
    assert!(bench.is_up());
    bench.pass(LEASE / 10);
    assert!(!bench.is_up());
}

#[test]
fn a_grant_is_sent_again_only_to_a_node_that_is_waiting_for_it() {
    for (status, again) in [
        (Some(Status::Prepared), true),
        (Some(Status::Loading), false),
        (None, false),
    ] {
        let mut bench = Bench::new(1);
        let grant = bench.grant();
        bench.elect();
        bench.attach(
            2,
            hello(10, 1, 200),
            Vec::from_iter(status.map(|status| report(grant.id, status))),
        );
        assert_eq!(
            bench.take_loads(2).iter().any(|load| load.token.is_some()),
            again
        );
    }
}

#[test]
fn a_report_from_an_earlier_stream_earns_no_grant_on_the_next() {
    let mut bench = Bench::new(1);
    let id = bench.take_loads(1)[0].id;
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    bench.say(1, NodeMessage::Reports(vec![report(id, Status::Prepared)]));
    // The lease lapses, and the node forgets what it had prepared.
    bench.attach(2, hello(10, 1, 200), Vec::new());
    bench.let_through();
    let loads = [bench.take_loads(2), bench.take_loads(2)].concat();
    assert!(
        matches!(&loads[..], [load] if load.id != id && load.token.is_none()),
        "{loads:?}"
    );
}

#[test]
fn holdings_that_are_not_complete_are_never_taken_for_all() {
    let mut bench = Bench::new(1);
    let grant = bench.grant();
    bench.open(2, hello(10, 1, 200));
    bench.say(
        2,
        NodeMessage::Holdings {
            reports: Vec::new(),
            more: true,
        },
    );
    bench.pass(LEASE / 2);
    bench.say(
        2,
        NodeMessage::Holdings {
            reports: vec![report(grant.id, Status::Serving)],
            more: false,
        },
    );
    assert_eq!(bench.take_loads(2), []);
    let books = bench.state.placement.collections.values().next().unwrap();
    assert_eq!(books.owner_route(0).map(|(_, token)| token), grant.token);
}

#[test]
fn a_slow_node_gets_one_bounded_batch_at_a_time() {
    let mut bench = Bench::new(5000);
    let batches: Vec<_> = std::iter::repeat_with(|| bench.take_loads(1).len())
        .take_while(|&loads| loads > 0)
        .collect();
    assert!(batches.iter().all(|&loads| loads <= 2048), "{batches:?}");
    assert_eq!(batches.iter().sum::<usize>(), 5000);
}

#[test]
fn a_newer_stream_replaces_the_older_and_a_late_hello_replaces_nothing() {
    let mut bench = Bench::new(1);
    let id = bench.take_loads(1)[0].id;
    bench.attach(2, hello(10, 1, 300), vec![report(id, Status::Loading)]);
    assert_eq!(
        bench.take_heard(1),
        [Heard::End(Some(ErrorKind::Unavailable))]
    );
    bench.take_heard(2);
    bench.say(1, NodeMessage::Reports(vec![report(id, Status::Prepared)]));
    bench.open(3, hello(10, 1, 200));
    assert_eq!(
        bench.take_heard(3),
        [Heard::End(Some(ErrorKind::Unavailable))]
    );
    assert_eq!(bench.take_heard(2), []);
}

#[test]
fn each_kind_of_hello_gets_its_answer() {
    let refused = |kind| vec![Heard::End(Some(kind))];
    let mut sizeless = hello(11, 0, 0);
    sizeless.spec.capacity = 0;
    for (hello, answer) in [
        (
            Hello {
                cluster_id: "theirs".into(),
                ..hello(10, 1, 0)
            },
            refused(ErrorKind::WrongCluster),
        ),
        (hello(10, 2, 0), refused(ErrorKind::WrongCluster)),
        (sizeless, refused(ErrorKind::Invalid)),
        (hello(9, 0, 0), refused(ErrorKind::Unavailable)),
        (
            hello(9, 1, 0),
            vec![Heard::Message(LeaderMessage::Dismissed(
                Dismissal::Replaced,
            ))],
        ),
        (
            hello(11, 1, 0),
            vec![Heard::Message(LeaderMessage::Dismissed(
                Dismissal::Replaced,
            ))],
        ),
    ] {
        let mut bench = Bench::new(1);
        let before = bench.state.clone();
        bench.open(2, hello);
        assert_eq!(bench.take_heard(2), answer);
        assert_eq!(bench.state, before);
    }
}

#[test]
fn a_leader_without_a_quorum_dismisses_nobody() {
    let mut bench = Bench::new(1);
    bench.holds = |effect| matches!(effect, Effect::CheckQuorum);
    bench.open(2, hello(11, 1, 0));
    bench.hand_in(Input::QuorumChecked(false));
    assert_eq!(
        bench.take_heard(2),
        [Heard::End(Some(ErrorKind::Unavailable))]
    );
}

#[test]
fn a_node_that_breaks_the_protocol_loses_its_stream_and_nothing_else() {
    for message in [
        NodeMessage::Hello(hello(10, 1, 0)),
        NodeMessage::Holdings {
            reports: Vec::new(),
            more: false,
        },
    ] {
        let mut bench = Bench::new(1);
        bench.grant();
        let before = bench.state.clone();
        bench.say(1, message);
        assert_eq!(bench.take_heard(1), [Heard::End(Some(ErrorKind::Invalid))]);
        assert_eq!(bench.state, before);
    }
}

#[test]
fn a_goodbye_is_answered_only_once_it_is_recorded() {
    let mut bench = Bench::new(1);
    bench.grant();
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    bench.say(1, NodeMessage::Goodbye);
    assert_eq!(bench.take_heard(1), []);
    bench.let_through();
    assert_eq!(bench.take_heard(1), [Heard::End(None)]);
    assert!(!bench.is_up());
}

#[test]
fn a_stray_is_kept_while_its_adoption_is_in_flight_and_loaded_anew_if_it_goes_meanwhile() {
    let mut bench = Bench::new(1);
    bench.take_loads(1);
    bench.change(Change::LoadCollection {
        name: "books".parse().unwrap(),
        edit: LoadEdit::default(),
    });
    let reader = bench.take_loads(1)[0].id;
    bench.say(
        1,
        NodeMessage::Reports(vec![report(reader, Status::Serving)]),
    );
    bench.pass(2 * LEASE);

    bench.holds = |effect| {
        let Effect::Decide(decision) = effect else {
            return false;
        };
        let mut steps = decision.collections.iter().flat_map(|plan| &plan.steps);
        steps.any(|step| matches!(step, Step::Adopt { .. }))
    };
    bench.attach(2, hello(10, 1, 200), vec![report(reader, Status::Serving)]);
    bench.take_loads(2);
    bench.pass(LEASE / 5);
    assert_eq!(
        (bench.held.len(), bench.core.metrics().releases_sent_total),
        (1, 0)
    );

    bench.say(
        2,
        NodeMessage::Reports(vec![report(reader, Status::Released)]),
    );
    bench.let_through();
    let loads = [
        bench.take_loads(2),
        bench.take_loads(2),
        bench.take_loads(2),
    ]
    .concat();
    let readers: Vec<_> = loads
        .iter()
        .filter(|load| load.kind == Kind::Reader)
        .collect();
    assert!(
        matches!(readers[..], [load] if load.id != reader),
        "{readers:?}"
    );
}
