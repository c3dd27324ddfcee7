//! Runs a core for each term in which this member leads, and carries out its effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::TaskTracker;

use super::core::{Core, Effect, Input, ViewId};
use super::streams::{Ends, Streams};
use super::{LeaderView, Metrics};
use crate::consensus::{Consensus, Leadership};
use crate::model::protocol::{Hello, LeaderMessage};
use crate::model::{Error, ErrorKind};
use crate::state::placement::Fact;
use crate::state::{Command, Outcome, Placement, Proposal, Reply};

const RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_millis(400);
/// While the member does not lead, the loop shows its progress this often. A core asks for a turn at least as often.
const PULSE: Duration = Duration::from_millis(250);
/// A run of the planner takes milliseconds. One that takes this long counts as a stall of the whole loop.
const PLANNER_STALL: Duration = Duration::from_secs(120);
/// Refusals are logged at most this often.
const WARN_EVERY: Duration = Duration::from_secs(60);
/// Messages taken before their effects go out and other tasks get a turn.
const MESSAGES_PER_TURN: usize = 32;
/// Further callers are refused.
const SURVEYS: usize = 4096;

type Answer = oneshot::Sender<Result<Arc<LeaderView>, Error>>;

pub(super) enum Request {
    Attach(Box<Hello>, Ends, oneshot::Sender<()>),
    View(Answer),
}

pub(super) fn not_leading() -> Error {
    Error::unavailable("this member does not lead the cluster: try again, or try another")
}

pub(super) struct Shell {
    consensus: Consensus,
    leadership: watch::Receiver<Leadership>,
    requests: mpsc::Receiver<Request>,
    metrics: Arc<Mutex<Metrics>>,
    progress: Arc<AtomicU64>,
    tasks: TaskTracker,
}

impl Shell {
    pub fn new(
        consensus: Consensus,
        requests: mpsc::Receiver<Request>,
        metrics: Arc<Mutex<Metrics>>,
        progress: Arc<AtomicU64>,
        tasks: TaskTracker,
    ) -> Self {
        let leadership = consensus.leadership();
        Self {
            consensus,
            leadership,
            requests,
            metrics,
            progress,
            tasks,
        }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let progress = self.progress.clone();
        loop {
            let pulse = async {
                loop {
                    progress.fetch_add(1, Relaxed);
                    sleep(PULSE).await;
                }
            };
            let next = tokio::select! {
                next = self.next_term() => next,
                never = pulse => never,
            };
            let Some((term, cluster_id, epoch)) = next else {
                return;
            };
            self.lead(term, cluster_id, epoch).await;
        }
    }

    /// Waits until this member leads, and has applied all earlier terms. Returns the term, and the cluster's id and
    /// epoch.
    async fn next_term(&mut self) -> Option<(u64, String, u64)> {
        loop {
            let leading = self.leadership.borrow_and_update().leading();
            let Some(term) = leading else {
                tokio::select! {
                    Ok(()) = self.leadership.changed() => {}
                    Some(refused) = self.requests.recv() => drop(refused),
                    else => return None,
                }
                continue;
            };
            match (
                self.consensus.read_barrier_in_term(term).await,
                self.consensus.cluster(),
            ) {
                (Ok(_), Some(cluster)) => return Some((term, cluster.to_string(), cluster.epoch)),
                _ => sleep(RETRY).await,
            }
        }
    }

    /// Returns only when the term is over. A leader that finds its quorum again goes on in the same
    /// term, and a second core would know nothing of the first one's commands and proposals.
    async fn lead(&mut self, term: u64, cluster_id: String, epoch: u64) {
        let mut applied = self.consensus.applied();
        let placement = self.consensus.read(|state, _| state.placement.clone());
        let core = Core::new(term, cluster_id, epoch, placement, Duration::ZERO)
            .with_nonce(rand::random());
        let mut reign = Reign::new(self, term, core);
        let mut timer = Box::pin(sleep_until(reign.origin));
        let mut in_touch = true;
        loop {
            let deadline = reign.origin + reign.core.deadline();
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            let input = tokio::select! {
                Ok(()) = self.leadership.changed() => {
                    let leadership = self.leadership.borrow_and_update().clone();
                    if leadership.term != term {
                        break;
                    }
                    in_touch = leadership.leading().is_some();
                    if in_touch { Input::Tick } else { reign.cut_off() }
                }
                Some(request) = self.requests.recv() => if in_touch { reign.take(request) } else { continue },
                Some(input) = reign.calls.next() => input,
                Some(input) = reign.streams.inputs.next() => input,
                Ok(()) = applied.changed() => Input::Tick,
                () = &mut timer => Input::Tick,
            };
            reign.turn(input);
            if reign
                .planning_since
                .is_none_or(|since| since.elapsed() < PLANNER_STALL)
            {
                self.progress.fetch_add(1, Relaxed);
            }
            tokio::task::yield_now().await;
        }
        let mut metrics = self.metrics.lock();
        *metrics = metrics.totals();
    }
}

/// One term. Dropping it ends its streams and calls, and refuses those who wait.
struct Reign {
    term: u64,
    core: Core,
    origin: Instant,
    streams: Streams,
    /// At most one each of a check, a batch of facts, a decision and a job, and the checks' waits for `apply`.
    calls: FuturesUnordered<BoxFuture<'static, Input>>,
    surveys: HashMap<ViewId, Answer>,
    last_survey: u64,
    /// When the running job of the planner began.
    planning_since: Option<Instant>,
    warned_at: Option<Instant>,
    consensus: Consensus,
    metrics: Arc<Mutex<Metrics>>,
    tasks: TaskTracker,
}

impl Reign {
    fn new(shell: &Shell, term: u64, core: Core) -> Self {
        Self {
            term,
            core: core.counting_from(shell.metrics.lock().clone()),
            origin: Instant::now(),
            streams: Streams::default(),
            calls: FuturesUnordered::new(),
            surveys: HashMap::new(),
            last_survey: 0,
            planning_since: None,
            warned_at: None,
            consensus: shell.consensus.clone(),
            metrics: shell.metrics.clone(),
            tasks: shell.tasks.clone(),
        }
    }

    fn take(&mut self, request: Request) -> Input {
        match request {
            Request::Attach(hello, ends, taken) => {
                let _ = taken.send(());
                Input::Opened(self.streams.open(ends), hello)
            }
            Request::View(answer) if self.surveys.len() >= SURVEYS => {
                let _ = answer.send(Err(Error::unavailable(
                    "the leader has too many questions to answer: try again",
                )));
                Input::Tick
            }
            Request::View(answer) => {
                self.last_survey += 1;
                self.surveys.insert(ViewId(self.last_survey), answer);
                Input::ViewRequested(ViewId(self.last_survey))
            }
        }
    }

    fn cut_off(&mut self) -> Input {
        self.surveys.clear();
        for stream in self.streams.close_all() {
            self.hand_in(Input::Closed(stream));
        }
        Input::QuorumLost
    }

    fn turn(&mut self, input: Input) {
        // Read after the input arrived, so that it has whatever the input says was applied.
        let newer = |placement: &Placement| {
            (!self.core.knows(placement)).then(|| Box::new(placement.clone()))
        };
        if let Some(placement) = self.consensus.read(|state, _| newer(&state.placement)) {
            self.hand_in(Input::Applied(placement));
        }
        self.hand_in(input);
        for _ in 1..MESSAGES_PER_TURN {
            let Some(Some(input)) = self.streams.inputs.next().now_or_never() else {
                break;
            };
            self.hand_in(input);
        }
        for effect in self.core.take_effects(self.origin.elapsed()) {
            self.carry_out(effect);
        }
        if let Some(error) = self.core.rollback() {
            self.consensus.report_rollback(self.term, error);
        }
        let mut metrics = self.metrics.lock();
        let refusals = metrics.refusals_total;
        *metrics = Metrics {
            plan_seconds_total: metrics.plan_seconds_total,
            ..self.core.metrics()
        };
        let refused = metrics.refusals_total > refusals;
        drop(metrics);
        if refused && self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("{}", self.core.refusals().join("; "));
        }
    }

    fn hand_in(&mut self, input: Input) {
        if let Input::Closed(stream) = input {
            self.streams.close(
                stream,
                Some(Error::unavailable("the node ended its side of the stream")),
            );
        }
        if let Input::QuorumConfirmed(index) = input {
            let consensus = self.consensus.clone();
            let wait =
                async move { Input::CaughtUp(index, consensus.wait_applied(index).await.is_ok()) };
            self.calls.push(wait.boxed());
        }
        if matches!(input, Input::Planned(_)) {
            self.planning_since = None;
        }
        self.core.handle(input, self.origin.elapsed());
    }

    fn carry_out(&mut self, effect: Effect) {
        let term = self.term;
        match effect {
            Effect::Send(stream, mut message) => {
                if let LeaderMessage::Welcome(welcome) = &mut message {
                    welcome.members = self.addresses();
                }
                self.streams.send(stream, message);
            }
            Effect::Close(stream, error) => self.streams.close(stream, error),
            Effect::CheckQuorum => {
                let consensus = self.consensus.clone();
                let check = async move {
                    match consensus.confirm_term(term).await {
                        Ok(index) if index > *consensus.applied().borrow() => {
                            Input::QuorumConfirmed(index)
                        }
                        confirmed => Input::QuorumChecked(confirmed.is_ok()),
                    }
                };
                self.calls.push(check.boxed());
            }
            Effect::Record(facts) => {
                facts.facts.iter().for_each(|fact| self.log(fact));
                self.propose(Command::Observe(facts.clone()), |outcome| match outcome {
                    Ok(_) => Input::Recorded,
                    Err(error) => Input::FactsRefused(facts, error),
                });
            }
            Effect::Decide(decision) => {
                let steps = decision.step_count() as u64;
                self.propose(Command::Decide(decision), move |outcome| match outcome {
                    Ok(Reply::Decided { skipped: void }) if void == steps => Input::DecisionVoid,
                    Ok(_) => Input::Decided,
                    Err(error) => Input::DecisionRefused(error),
                });
            }
            Effect::Plan(job) => {
                self.planning_since = Some(Instant::now());
                let metrics = self.metrics.clone();
                let running = self.tasks.spawn_blocking(move || {
                    let began = std::time::Instant::now();
                    let planned = job.run(wall_ms());
                    metrics.lock().plan_seconds_total += began.elapsed().as_secs_f64();
                    planned
                });
                let log =
                    |error: &_| tracing::error!(%error, "the planner failed, and starts afresh");
                self.calls.push(
                    running
                        .map(move |ended| Input::Planned(ended.inspect_err(log).ok()))
                        .boxed(),
                );
            }
            Effect::View(id, answer) => {
                if let Some(caller) = self.surveys.remove(&id) {
                    let _ = caller.send(answer);
                }
            }
        }
    }

    /// Tries until the command is applied or refused, or the term ends.
    fn propose(&mut self, command: Command, done: impl FnOnce(Outcome) -> Input + Send + 'static) {
        let (consensus, term) = (self.consensus.clone(), self.term);
        let proposal = Proposal {
            at_ms: wall_ms(),
            request: None,
            command,
        };
        let call = async move {
            let mut pause = RETRY;
            loop {
                match consensus.propose_in_term(term, proposal.clone()).await {
                    Ok((_, outcome)) => return done(outcome),
                    Err(error)
                        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) =>
                    {
                        tracing::debug!(%error, "the leader's proposal is to be made again");
                    }
                    Err(error) => return done(Err(error)),
                }
                sleep(pause).await;
                pause = LONGEST_RETRY.min(pause * 2);
            }
        };
        self.calls.push(call.boxed());
    }

    /// The members' addresses, this one's first.
    fn addresses(&self) -> Vec<String> {
        let mut members = self.consensus.members();
        members.sort_by_key(|member| member.id != self.consensus.id());
        members
            .into_iter()
            .map(|member| member.address)
            .filter(|address| !address.is_empty())
            .collect()
    }

    fn log(&self, fact: &Fact) {
        let name = |id| {
            self.consensus
                .read(|state, _| state.placement.node(id).map(|node| node.name().to_string()))
        };
        match *fact {
            Fact::Registered { ref spec, .. } => tracing::info!(node = %spec.name, "a node joins"),
            Fact::Stopping { node, .. } => tracing::info!(node = name(node), "a node is stopping"),
            Fact::LeaseEnded {
                node,
                goodbye: true,
                ..
            } => tracing::info!(node = name(node), "a node has stopped"),
            Fact::LeaseEnded { node, .. } => {
                tracing::warn!(node = name(node), "a node's lease has run out")
            }
            Fact::Reports { .. }
            | Fact::WindowClosed
            | Fact::OldLeasesExpired { .. }
            | Fact::Teardown { .. } => {}
        }
    }
}

fn wall_ms() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as u64)
}
