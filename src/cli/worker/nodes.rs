//! Runs the process's nodes from their start to its exit.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use tokio::net::TcpListener;

use super::args::Args;
use super::handler::CommandHandler;
use super::loads::LoadsFile;
use super::printer;
use crate::cli::global::Global;
use crate::cli::output;
use crate::cli::server::raise_open_file_limit;
use crate::cli::signals::Stop;
use crate::worker::{Exit, Health, Worker};

pub(in crate::cli) async fn run(args: Args, global: &Global) -> Result<()> {
    let mut stop = Stop::listen_as_service()?;
    raise_open_file_limit();
    let client = global.client()?;
    let ids = args.ids();
    let loads = args.loads.clone().map(LoadsFile::watch);
    let probes = match &args.health {
        Some(address) => Some((Health::new(), listen(address).await?)),
        None => None,
    };
    let (mut workers, mut streams) = (Vec::new(), Vec::new());
    // The longest id first, so that if one is refused, no node has started.
    for id in ids.iter().rev() {
        let mut builder = args.builder(id);
        if let Some((health, _)) = &probes {
            builder = builder.health(health);
        }
        let (worker, events) = builder.start_with_events(
            &client,
            CommandHandler::new(id, &args, &client, loads.clone()),
        )?;
        workers.push(worker);
        streams.push((id.clone(), events));
    }
    if let Some((health, listener)) = probes {
        tokio::spawn(health.serve(listener));
    }
    let mut printing = printer::start(streams, global.json);

    let mut ended = pin!(join_all(workers.iter().map(Worker::wait)));
    let mut printed = None;
    let mut draining = false;
    let exits = loop {
        tokio::select! {
            exits = &mut ended => break exits,
            // Printing ends early only if standard output fails. Drain the nodes and exit.
            result = &mut printing, if printed.is_none() => printed = Some(result),
            () = stop.requested() => {}
        }
        for worker in &workers {
            worker.begin_stop(draining.then_some(Duration::ZERO));
        }
        draining = true;
    };
    let printed = match printed {
        Some(result) => result,
        // Wait until the last events are written, however slow the reader is.
        None => tokio::select! {
            biased;
            result = printing => result,
            () = stop.requested_again() => bail!("stopped by a signal before the last events were written to standard output"),
        },
    };
    for (id, exit) in ids.iter().rev().zip(exits) {
        match exit? {
            Exit::Stopped => {}
            Exit::Removed => output::note(format_args!("node {id} was removed from the cluster")),
            Exit::Replaced => bail!(
                "node {id} was replaced by a newer process with that id: give each worker its own --id"
            ),
        }
    }
    printed?
}

async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("can't listen on {address:?} (--health)"))?;
    tracing::info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
    Ok(listener)
}
