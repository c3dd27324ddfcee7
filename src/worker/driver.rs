//! The task that feeds one node's core with its stream, its calls' answers and the time, and carries out its effects.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::calls::{Answer, Calls};
use super::core::{Core, Effect, Input, Step};
use super::events::EventSink;
use super::members::Members;
use super::stream::NodeStream;
use super::{Assignment, EventKind, Exit};
use crate::client::Client;
use crate::model::protocol::LeaderMessage;
use crate::model::{Error, ErrorKind, Name};
use crate::wire::dial::Dialer;

const ANSWERS_AT_ONCE: usize = 1024;
/// A change of leader costs a few attempts, and is no news.
const ATTEMPTS_BEFORE_WARNING: u32 = 12;

pub(super) struct Driver {
    pub name: Name,
    /// The core's time counts from here.
    pub origin: Instant,
    pub core: Core,
    pub client: Client,
    pub dialer: Dialer,
    pub members: Members,
    pub calls: Calls,
    pub events: EventSink,
    pub lease: watch::Sender<Instant>,
    pub stream: Option<NodeStream>,
    /// Streams opened since the last welcome, and why the last one ended.
    pub attempts: u32,
    pub last_error: Option<Error>,
    pub outcome: Option<Result<Exit, Error>>,
}

impl Driver {
    /// `stop` carries the drain timeout.
    pub async fn run(
        mut self,
        mut answered: mpsc::UnboundedReceiver<Answer>,
        mut stop: watch::Receiver<Duration>,
        outcome: watch::Sender<Option<Result<Exit, Error>>>,
    ) {
        let mut answers = Vec::new();
        let timer = tokio::time::sleep(Duration::ZERO);
        tokio::pin!(timer);
        while self.outcome.is_none() {
            let deadline: tokio::time::Instant =
                (self.origin + self.core.deadline().unwrap_or_default()).into();
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            let congested = self.stream.as_ref().is_some_and(NodeStream::is_congested);
            // In this order, so that a renewal that is already here counts before a timer gives up on it. Every input
            // does what is due, so none can starve the timer.
            tokio::select! {
                biased;
                Ok(()) = stop.changed() => {
                    let timeout = *stop.borrow_and_update();
                    self.apply([Input::Stop(timeout)]);
                }
                Some(received) = async { Some(self.stream.as_mut()?.recv().await) } => self.receive(received),
                1.. = answered.recv_many(&mut answers, ANSWERS_AT_ONCE), if !congested => self.answer(&mut answers),
                () = &mut timer => {
                    self.apply([Input::Tick]);
                    // The next tick may be due at once, and the connection's task must get to send.
                    tokio::task::yield_now().await;
                }
            }
        }
        outcome.send_replace(self.outcome.take());
        self.release_stragglers(answered).await;
    }

    /// A load that outlasted the worker is still owed its release.
    async fn release_stragglers(mut self, mut answered: mpsc::UnboundedReceiver<Answer>) {
        self.events = EventSink::new().0;
        let mut answers = Vec::new();
        while self.calls.are_running()
            && answered.recv_many(&mut answers, ANSWERS_AT_ONCE).await > 0
        {
            self.answer(&mut answers);
        }
    }

    fn answer(&mut self, answers: &mut Vec<Answer>) {
        answers
            .iter()
            .for_each(|answer| self.calls.answered(answer));
        self.apply(answers.drain(..));
    }

    fn receive(&mut self, received: Result<LeaderMessage, Error>) {
        let message = match received {
            Ok(message) => message,
            Err(error) => return self.closed(error),
        };
        if let LeaderMessage::Welcome(welcome) = &message
            && self
                .core
                .cluster_id()
                .is_none_or(|id| id == welcome.cluster_id)
        {
            if self.attempts >= ATTEMPTS_BEFORE_WARNING {
                tracing::info!(node = %self.name, member = self.members.current(), "reached the cluster");
            }
            self.members.learn(&welcome.members);
            self.client.learn_from_welcome(welcome);
            self.attempts = 0;
        }
        let was_behind = self.core.leader_is_behind();
        if matches!(message, LeaderMessage::Welcome(_) | LeaderMessage::Lease(_)) {
            // Judged and published under one lock, or an owner could see its lease over and then live again.
            self.lease
                .clone()
                .send_modify(|end| *end = self.apply([Input::Message(message)]).unwrap_or(*end));
        } else {
            self.apply([Input::Message(message)]);
        }
        if self.core.leader_is_behind() && !was_behind {
            tracing::error!(
                node = %self.name,
                "the cluster has gone back to an old copy of its data; this node owns nothing until it is restored \
                 (`shardwright restore`)"
            );
        }
    }

    fn closed(&mut self, error: Error) {
        self.stream = None;
        tracing::debug!(node = %self.name, member = self.members.current(), %error, "the stream ended");
        // A mistake in the options shows at the start. Once it has served, a worker outlasts any refusal.
        let hopeless = matches!(
            error.kind(),
            ErrorKind::Invalid | ErrorKind::Unauthenticated | ErrorKind::Denied
        );
        if hopeless && self.core.cluster_id().is_none() {
            self.outcome = Some(Err(error));
            return;
        }
        self.last_error = Some(error);
        self.apply([Input::Closed]);
    }

    /// Returns the lease's new end, if it was renewed.
    fn apply(&mut self, inputs: impl IntoIterator<Item = Input>) -> Option<Instant> {
        for input in inputs {
            self.core.handle(input, self.origin.elapsed());
        }
        let mut renewed = None;
        for effect in self.core.take_effects() {
            match effect {
                Effect::Connect => self.connect(),
                Effect::Disconnect => self.stream = None,
                Effect::Send(message) => {
                    if let Some(stream) = &mut self.stream {
                        stream.send(message);
                    }
                }
                Effect::Call(call) => {
                    let gate = matches!(call.step, Step::Prepare | Step::Load)
                        .then(|| self.events.backlog())
                        .flatten();
                    self.calls.start(call, &self.lease, gate);
                }
                Effect::Cancel(ticket) => self.calls.cancel(ticket),
                Effect::Renewed(end) => renewed = Some(self.origin + end),
                Effect::EndOwnership { ticket, at } => self.calls.disown(ticket, self.origin + at),
                Effect::Event { kind, at, load } => {
                    if kind == EventKind::Lost {
                        tracing::warn!(node = %self.name, collection = %load.collection, channel = load.channel, "lost a channel");
                    }
                    self.events
                        .send(kind, self.origin + at, || Assignment::new(&load));
                }
                Effect::Exit(exit) => self.outcome = Some(Ok(exit)),
            }
        }
        renewed
    }

    fn connect(&mut self) {
        self.attempts = self.attempts.saturating_add(1);
        let cause = self.last_error.take();
        if self.attempts == ATTEMPTS_BEFORE_WARNING {
            let cause = cause.as_ref().map_or("no answer", Error::message);
            tracing::warn!(node = %self.name, member = self.members.current(), cause, "can't reach a leader; still trying");
        }
        self.stream = Some(NodeStream::open(&self.dialer, self.members.next()));
    }
}
