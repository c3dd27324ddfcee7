//! Runs the calls of user code that the core asks for, away from the thread that sends heartbeats.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::background::Background;
use super::core::{Call, Input, Step, Ticket};
use super::{Assignment, Handler, LoadError, Ownership};
use crate::client::Client;
use crate::model::limits;

/// [`Input::Done`] from a call, or [`Input::Acting`] or [`Input::Failed`] from an owner.
pub(super) type Answer = Input;

/// A [`Handler`] without its type, so that the driver is compiled once.
pub(super) trait AnyHandler: Send + Sync {
    fn call<'a>(
        &'a self,
        step: Step,
        assignment: &'a Assignment,
    ) -> BoxFuture<'a, Result<(), LoadError>>;
}

impl<H: Handler> AnyHandler for H {
    fn call<'a>(
        &'a self,
        step: Step,
        assignment: &'a Assignment,
    ) -> BoxFuture<'a, Result<(), LoadError>> {
        Box::pin(async move {
            match step {
                Step::Prepare => self.prepare(assignment).await?,
                Step::Discard => self.discard(assignment).await,
                Step::Load => self.load(assignment).await?,
                Step::Update => self.update(assignment).await,
                Step::Release => self.release(assignment).await,
            }
            Ok(())
        })
    }
}

pub(super) struct Calls {
    handler: Arc<dyn AnyHandler>,
    /// The runtime that the worker was started on, whose timers, sockets and tasks user code uses.
    host: Handle,
    /// `None` runs calls as the host's tasks.
    threads: Option<Arc<Background>>,
    client: Client,
    /// It holds at most one answer for each running call, and two for each ownership.
    answers: mpsc::UnboundedSender<Answer>,
    running: HashMap<Ticket, (Step, CancellationToken)>,
    /// From an owner's `Load` to the end of its `Release`, or of its failed `Load`.
    ownerships: HashMap<Ticket, Ownership>,
}

impl Calls {
    pub fn new(
        handler: Arc<dyn AnyHandler>,
        host: Handle,
        threads: Option<Arc<Background>>,
        client: Client,
    ) -> (Self, mpsc::UnboundedReceiver<Answer>) {
        let (answers, answered) = mpsc::unbounded_channel();
        (
            Self {
                handler,
                host,
                threads,
                client,
                answers,
                running: HashMap::new(),
                ownerships: HashMap::new(),
            },
            answered,
        )
    }

    /// The call begins once `gate`, if there is one, has resolved.
    pub fn start(
        &mut self,
        call: Call,
        lease: &watch::Sender<Instant>,
        gate: Option<impl Future<Output = ()> + Send + 'static>,
    ) {
        let Call { ticket, step, load } = call;
        let mut assignment = Assignment::new(&load);
        if let (Step::Load, Some(token)) = (step, load.token) {
            let (client, answers) = (self.client.clone(), self.answers.clone());
            self.ownerships.insert(
                ticket,
                Ownership::new(load, token, client, lease.subscribe(), ticket, answers),
            );
        }
        assignment.ownership = self.ownerships.get(&ticket).cloned();
        self.running
            .insert(ticket, (step, assignment.cancellation.clone()));

        let (handler, mut reply) = (
            self.handler.clone(),
            Reply {
                ticket,
                answers: self.answers.clone(),
                result: None,
            },
        );
        let run = async move {
            if let Some(gate) = gate {
                assignment.cancellation.run_until_cancelled(gate).await;
            }
            reply.set(invoke(&*handler, step, &assignment).await);
        };
        match self.threads.clone() {
            None => drop(self.host.spawn(run)),
            Some(threads) => {
                let (host, pool) = (self.host.clone(), threads.handle.clone());
                // The pool must outlive the worker if a call does.
                pool.spawn_blocking(move || (host.block_on(run), drop(threads)));
            }
        }
    }

    pub fn answered(&mut self, answer: &Answer) {
        let Input::Done(ticket, result) = answer else {
            return;
        };
        let step = self.running.remove(ticket).map(|(step, _)| step);
        if (step == Some(Step::Release) || result.is_err())
            && let Some(ownership) = self.ownerships.remove(ticket)
        {
            ownership.end_by(Instant::now());
        }
    }

    pub fn cancel(&self, ticket: Ticket) {
        self.running
            .get(&ticket)
            .into_iter()
            .for_each(|(_, cancellation)| cancellation.cancel());
    }

    pub fn disown(&self, ticket: Ticket, at: Instant) {
        self.ownerships
            .get(&ticket)
            .into_iter()
            .for_each(|ownership| ownership.end_by(at));
    }

    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }
}

/// Answers when dropped, so that a call that the host's runtime drops is answered too.
struct Reply {
    ticket: Ticket,
    answers: mpsc::UnboundedSender<Answer>,
    result: Option<Result<(), String>>,
}

impl Reply {
    fn set(&mut self, result: Result<(), String>) {
        self.result = Some(result);
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let result = self
            .result
            .take()
            .unwrap_or_else(|| Err("the worker's runtime has shut down".to_owned()));
        let _ = self.answers.send(Input::Done(self.ticket, result));
    }
}

async fn invoke(
    handler: &dyn AnyHandler,
    step: Step,
    assignment: &Assignment,
) -> Result<(), String> {
    // The process may have been paused since the core decided on this call.
    let too_late = assignment.cancellation.is_cancelled()
        || assignment.ownership().is_some_and(|owner| !owner.is_live());
    if too_late && matches!(step, Step::Prepare | Step::Load) {
        return Err("taken back, or out of lease, before the load began".to_owned());
    }
    let mut error = match AssertUnwindSafe(handler.call(step, assignment))
        .catch_unwind()
        .await
    {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => with_causes(&*error),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            format!("the worker panicked: {}", text.unwrap_or("no message"))
        }
    };
    error.truncate(error.floor_char_boundary(limits::LOAD_ERROR_BYTES));
    if !assignment.cancellation.is_cancelled() {
        let Assignment {
            kind,
            collection,
            channel,
            segment,
            ..
        } = assignment;
        tracing::warn!(?step, %kind, collection, channel, segment, error, "a call of the worker failed");
    }
    Err(error)
}

/// An error's text, and that of each cause which it does not already quote.
fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) {
            text
        } else {
            format!("{text}: {cause}")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::core::tests::owner;

    #[derive(Debug, thiserror::Error)]
    #[error("can't read the index")]
    struct Unreadable(#[source] std::io::Error);

    struct Failing;

    impl Handler for Failing {
        async fn load(&self, _: &Assignment) -> Result<(), LoadError> {
            Err(Unreadable(std::io::Error::other("the disk is gone")).into())
        }

        async fn release(&self, _: &Assignment) {}
    }

    #[tokio::test]
    async fn a_failed_load_is_reported_with_its_causes() {
        let outcome = invoke(&Failing, Step::Load, &Assignment::new(&owner(1, 1))).await;
        assert_eq!(
            outcome.unwrap_err(),
            "can't read the index: the disk is gone"
        );
    }
}
