//! Runs the calls of user code that the core asks for, away from the thread that sends heartbeats.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::background::Background;
use super::core::{Call, Input, InstanceKey, Step};
use super::handler::{Handler, LoadError};
use super::ownership::Ownership;
use super::usage::{Reporter, UsageBuffer};
use crate::client::Client;
use crate::model::limits;

type CallFuture<'a> = BoxFuture<'a, Result<(), LoadError>>;

/// A [`Handler`] without its type, so that the driver is compiled once.
pub(super) trait AnyHandler: Send + Sync {
    fn call<'a>(&'a self, step: Step, assignment: &'a Assignment) -> CallFuture<'a>;
}

impl<H: Handler> AnyHandler for H {
    fn call<'a>(&'a self, step: Step, assignment: &'a Assignment) -> CallFuture<'a> {
        Box::pin(async move {
            match step {
                Step::Prepare => self.prepare(assignment).await?,
                Step::CatchUp => self.catch_up(assignment).await?,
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
    /// It holds at most one `Done` for each running call, and an `Acting` and a `Failed` for each ownership.
    results: mpsc::UnboundedSender<Input>,
    running: HashMap<InstanceKey, (Step, CancellationToken)>,
    /// From an owner's `Load` to the end of its `Release`, or of its failed `Load`.
    ownerships: HashMap<InstanceKey, Ownership>,
    /// How many of `running` are loads or preparations, and how many of those have failed so far.
    loads_running: usize,
    load_failures: u64,
    /// The owners that are prepared, and have had no `Load` or `Discard` since.
    prepared: HashSet<InstanceKey>,
    usage: Arc<UsageBuffer>,
    /// For the same time as `ownerships`, and for every kind of assignment.
    reporters: HashMap<InstanceKey, Reporter>,
}

impl Calls {
    pub fn new(
        handler: Arc<dyn AnyHandler>,
        host: Handle,
        threads: Option<Arc<Background>>,
        client: Client,
    ) -> (Self, mpsc::UnboundedReceiver<Input>) {
        let (results, receiver) = mpsc::unbounded_channel();
        let calls = Self {
            handler,
            host,
            threads,
            client,
            results,
            running: HashMap::new(),
            ownerships: HashMap::new(),
            usage: Arc::default(),
            reporters: HashMap::new(),
            loads_running: 0,
            load_failures: 0,
            prepared: HashSet::new(),
        };
        (calls, receiver)
    }

    /// The call begins once `gate`, if there is one, has resolved.
    pub fn start(
        &mut self,
        call: Call,
        lease: &watch::Sender<Instant>,
        gate: Option<impl Future<Output = ()> + Send + 'static>,
    ) {
        let Call { key, step, load } = call;
        let mut assignment = Assignment::new(&load);
        if step == Step::Load {
            self.reporters
                .insert(key, Reporter::new(load.id, self.usage.clone()));
        }
        assignment.reporter = self.reporters.get(&key).cloned();
        if let (Step::Load, Some(token), Some(reporter)) = (step, load.token, &assignment.reporter)
        {
            let (client, results) = (self.client.clone(), self.results.clone());
            let ownership = Ownership::new(
                load,
                token,
                client,
                lease.subscribe(),
                key,
                results,
                reporter.clone(),
            );
            self.ownerships.insert(key, ownership);
        }
        assignment.ownership = self.ownerships.get(&key).cloned();
        self.running
            .insert(key, (step, assignment.cancellation.clone()));

        if matches!(step, Step::Load | Step::Discard) {
            self.prepared.remove(&key);
        }
        self.loads_running += usize::from(matches!(step, Step::Prepare | Step::Load));
        let handler = self.handler.clone();
        let mut reply = Reply {
            key,
            results: self.results.clone(),
            result: None,
        };
        let run = async move {
            if let Some(gate) = gate {
                assignment.cancellation.run_until_cancelled(gate).await;
            }
            reply.result = Some(invoke(&*handler, step, &assignment).await);
            drop(reply);
        };
        match self.threads.clone() {
            None => drop(self.host.spawn(run)),
            Some(threads) => {
                let (host, pool) = (self.host.clone(), threads.handle());
                // The pool must outlive the worker if a call does.
                pool.spawn_blocking(move || (host.block_on(run), drop(threads)));
            }
        }
    }

    pub fn on_result(&mut self, input: &Input) {
        let Input::Done(key, result) = input else {
            return;
        };
        let (step, cancellation) = self.running.remove(key).unzip();
        if matches!(step, Some(Step::Prepare | Step::Load)) {
            let wanted = cancellation.is_some_and(|cancellation| !cancellation.is_cancelled());
            self.loads_running -= 1;
            self.load_failures += u64::from(wanted && result.is_err());
        }
        if step == Some(Step::Prepare) && result.is_ok() {
            self.prepared.insert(*key);
        }
        if step != Some(Step::Release) && result.is_ok() {
            return;
        }
        if let Some(reporter) = self.reporters.remove(key) {
            reporter.end();
        }
        if let Some(ownership) = self.ownerships.remove(key) {
            ownership.end_by(Instant::now());
        }
    }

    pub fn cancel(&self, key: InstanceKey) {
        if let Some((_, cancellation)) = self.running.get(&key) {
            cancellation.cancel();
        }
    }

    pub fn end_ownership(&self, key: InstanceKey, at: Instant) {
        if let Some(ownership) = self.ownerships.get(&key) {
            ownership.end_by(at);
        }
    }

    /// Passes the core an input from another task.
    pub fn inputs(&self) -> mpsc::UnboundedSender<Input> {
        self.results.clone()
    }

    pub fn loads_running(&self) -> usize {
        self.loads_running
    }

    pub fn prepared(&self) -> usize {
        self.prepared.len()
    }

    pub fn load_failures(&self) -> u64 {
        self.load_failures
    }

    pub fn usage(&self) -> Arc<UsageBuffer> {
        self.usage.clone()
    }

    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }
}

/// Sends `Done` when dropped, so that a call that the host's runtime drops gets one too.
struct Reply {
    key: InstanceKey,
    results: mpsc::UnboundedSender<Input>,
    result: Option<Result<(), String>>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        let shut_down = || Err("the worker's runtime has shut down".to_owned());
        let result = self.result.take().unwrap_or_else(shut_down);
        let _ = self.results.send(Input::Done(self.key, result));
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
    let call = AssertUnwindSafe(handler.call(step, assignment));
    let mut error = match call.catch_unwind().await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => with_causes(&*error),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            format!("the worker panicked: {}", text.unwrap_or("no message"))
        }
    };
    error.truncate(error.floor_char_boundary(limits::LOAD_ERROR_BYTES));
    if !assignment.cancellation.is_cancelled() {
        let (kind, channel) = (assignment.kind, assignment.channel);
        let (collection, segment) = (&assignment.collection, &assignment.segment);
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
    use crate::worker::core::tests::fixture::owner;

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
