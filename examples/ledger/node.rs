//! The worker: what it does with each kind of assignment, and how it answers clients.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use shardwright::worker::{Assignment, Exit, Handler, LoadError, WorkerBuilder};
use shardwright::{Client, Kind};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

use super::COLLECTION;
use super::balances::Balances;
use super::logs::{Consumers, Logs};
use super::owner::Owner;
use super::reader::Reader;
use super::rpc::{self, Request};
use super::segments::{Checkpoint, Sealed, SegmentFiles, Sums};

/// What one node can take.
const POSTINGS_PER_SECOND: f64 = 5000.0;

/// Runs a node that seals segments, and serves them.
pub async fn run_with_segments(
    client: &Client,
    worker: WorkerBuilder,
    listen: &str,
    dir: &Path,
    logs: Logs,
) -> Result<Exit> {
    let held = Arc::new(Mutex::new(Held::default()));
    let node = Node {
        consumers: Arc::new(logs.consumers()),
        logs,
        files: SegmentFiles::open(dir).await?,
        held: held.clone(),
    };
    run(client, worker, listen, node, move |stream| {
        answer(stream, held.clone())
    })
    .await
}

/// Runs a node whose owners keep the balances.
pub async fn run_with_balances(
    client: &Client,
    worker: WorkerBuilder,
    listen: &str,
    dir: &Path,
) -> Result<Exit> {
    let (balances, worker) = (Balances::new(dir.into()), worker.ranges(true).query(false));
    run(client, worker, listen, balances.clone(), move |stream| {
        balances.clone().answer(stream)
    })
    .await
}

async fn run<F: Future<Output = Result<()>> + Send + 'static>(
    client: &Client,
    worker: WorkerBuilder,
    listen: &str,
    handler: impl Handler,
    answer: impl Fn(TcpStream) -> F + Send + 'static,
) -> Result<Exit> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("can't listen on {listen}"))?;
    let address = listener.local_addr()?.to_string();
    tokio::spawn(serve(listener, answer));

    let worker = worker
        .address(address)
        .resource("postings", POSTINGS_PER_SECOND)
        .start(client, handler)?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = worker.wait() => {}
    }
    // Clients are answered until other nodes have taken over.
    Ok(worker.stop().await?)
}

#[derive(Default)]
struct Held {
    /// The channels that it is prepared to own.
    prepared: HashMap<u32, Sealed>,
    owners: HashMap<u32, AbortOnDropHandle<()>>,
    readers: HashMap<u32, Arc<Reader>>,
    segments: HashMap<String, Sums>,
}

struct Node {
    logs: Logs,
    consumers: Arc<Consumers>,
    files: SegmentFiles,
    held: Arc<Mutex<Held>>,
}

impl Node {
    /// Takes what the channel was prepared with, and brings it up to the assignment's checkpoint.
    async fn sealed(&self, assignment: &Assignment) -> Result<Sealed> {
        let prepared = self.held.lock().prepared.remove(&assignment.channel);
        let mut sealed = prepared.unwrap_or_default();
        sealed
            .follow(&Checkpoint::parse(&assignment.checkpoint)?, &self.files)
            .await?;
        Ok(sealed)
    }
}

impl Handler for Node {
    async fn prepare(&self, assignment: &Assignment) -> Result<(), LoadError> {
        // `load` refuses any other collection.
        if assignment.collection == COLLECTION {
            let sealed = self.sealed(assignment).await?;
            self.held.lock().prepared.insert(assignment.channel, sealed);
        }
        Ok(())
    }

    async fn catch_up(&self, assignment: &Assignment) -> Result<(), LoadError> {
        self.prepare(assignment).await
    }

    async fn discard(&self, assignment: &Assignment) {
        if assignment.collection == COLLECTION {
            self.held.lock().prepared.remove(&assignment.channel);
        }
    }

    async fn load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        if assignment.collection != COLLECTION {
            return Err(format!("this node serves only the collection {COLLECTION}").into());
        }
        let channel = assignment.channel;
        if let Some(id) = &assignment.segment {
            let sums = self.files.read(id).await?;
            self.held.lock().segments.insert(id.clone(), sums);
        } else if let Some(ownership) = assignment.ownership().cloned() {
            let committed = Checkpoint::parse(&assignment.checkpoint)?;
            let owner = Owner {
                channel,
                ownership,
                committed,
                sealed: self.sealed(assignment).await?,
                consumers: self.consumers.clone(),
                files: self.files.clone(),
            };
            self.held
                .lock()
                .owners
                .insert(channel, AbortOnDropHandle::new(tokio::spawn(owner.run())));
        } else {
            let position = Checkpoint::parse(&assignment.checkpoint)?.position;
            let reader = Reader::start(position, self.consumers.follow(channel, position)?);
            // It enters the routes when this returns, so it catches up first.
            tokio::select! {
                () = reader.reach(self.logs.end(channel)?) => {}
                () = assignment.cancelled() => return Err("no longer wanted".into()),
            }
            self.held.lock().readers.insert(channel, Arc::new(reader));
        }
        Ok(())
    }

    async fn update(&self, assignment: &Assignment) {
        if let Some(reader) = self.held.lock().readers.get(&assignment.channel)
            && let Ok(checkpoint) = Checkpoint::parse(&assignment.checkpoint)
        {
            reader.trim(checkpoint.position);
        }
    }

    async fn release(&self, assignment: &Assignment) {
        let mut held = self.held.lock();
        match (&assignment.segment, assignment.kind) {
            (Some(id), _) => drop(held.segments.remove(id)),
            // Stopping it anywhere is safe: what it hasn't committed, the next owner reads again.
            (None, Kind::Owner) => drop(held.owners.remove(&assignment.channel)),
            (None, _) => drop(held.readers.remove(&assignment.channel)),
        }
    }
}

async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
    listener: TcpListener,
    answer: impl Fn(TcpStream) -> F,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(
                rpc::TIMEOUT,
                answer(stream),
            ))),
            Err(_) => tokio::time::sleep(rpc::TIMEOUT / 100).await,
        }
    }
}

async fn answer(mut stream: TcpStream, held: Arc<Mutex<Held>>) -> Result<()> {
    let sum = match rpc::receive(&mut stream).await? {
        Request::Segment { id, account } => held
            .lock()
            .segments
            .get(&id)
            .map(|sums| sums.get(&account).copied().unwrap_or(0)),
        Request::Tail {
            channel,
            after,
            through,
            account,
        } => {
            let reader = held.lock().readers.get(&channel).cloned();
            if let Some(reader) = &reader {
                reader.reach(through).await;
            }
            reader.and_then(|reader| reader.sum_after(after, &account))
        }
    };
    rpc::send(&mut stream, &sum).await
}
