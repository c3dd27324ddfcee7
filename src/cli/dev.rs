//! `dev`: a whole local cluster with a sample collection. Members and workers are processes of
//! their own, so that users can kill one and watch.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::time::sleep;

use super::global::Global;
use super::output::{self, list, table};
use super::signals::Stop;
use super::wait::{self, Goal};
use super::{node, routes};
use crate::client::{Client, LoadOptions, NewSegment};
use crate::testbed::{self, Port, Process, Signal};

const SAMPLE: &str = "books";
const SAMPLE_CHANNELS: u32 = 6;
const SAMPLE_SEGMENTS: u32 = 24;
const ZONES: [&str; 3] = ["a", "b", "c"];
const DEFAULT_PORT: u16 = 7400;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many members
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    members: u16,
    /// How many workers
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(..=64))]
    workers: u16,
    /// Keep data and logs here, and carry on from them [default: a temporary directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The first member's port; the others follow it. 0 takes free ports [default: 7400, or 0 if
    /// that is taken]
    #[arg(long, value_parser = clap::value_parser!(u16).range(..=65_000))]
    port: Option<u16>,
}

struct Child {
    id: String,
    /// `None` for a worker.
    address: Option<String>,
    process: Process,
    log: PathBuf,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let mut stop = Stop::listen()?;
    let scratch;
    let dir = match &args.dir {
        Some(dir) => dir,
        None => {
            scratch = tempfile::TempDir::with_prefix("shardwright-dev-")?;
            scratch.path()
        }
    };
    std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let (addresses, _reserved) = addresses(&args)?;
    let children = start(&args, &addresses, dir)?;
    let client = Client::new(&addresses)?.with_timeout(global.timeout());
    tokio::select! {
        () = stop.requested() => return Ok(()),
        ended = next_exit(&children, &[]) => bail!("{} did not start: {}", ended.id, testbed::exit_message(&ended.log)),
        ready = load_sample(&client, args.workers, global) => ready?,
    }
    print_summary(&client, &children, dir, global).await?;
    let mut exited = Vec::new();
    loop {
        let ended = tokio::select! {
            () = stop.requested() => break,
            ended = next_exit(&children, &exited) => ended,
        };
        output::note(format_args!(
            "{} has ended; its log is {}",
            ended.id,
            ended.log.display()
        ));
        exited.push(ended.id.as_str());
    }
    if args.dir.is_some() {
        stop_workers(&children).await;
    }
    Ok(())
}

/// The members' addresses, and the reservations of any free ports among them.
fn addresses(args: &Args) -> Result<(Vec<String>, Vec<Port>)> {
    let from = |first| {
        (first..first + args.members).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
    };
    let first = args.port.unwrap_or(DEFAULT_PORT);
    if first != 0 {
        // Checked now, or the sample could be written to another cluster that has that port.
        match from(first).find_map(|address| Some((address, TcpListener::bind(address).err()?))) {
            None => return Ok((from(first).map(|a| a.to_string()).collect(), Vec::new())),
            Some((address, error)) if args.port.is_some() => {
                bail!("cannot listen on {address}: {error}; give another --port")
            }
            Some((address, _)) => output::note(format_args!(
                "{address} is taken, so this cluster has other ports."
            )),
        }
    }
    let ports = io::Result::<Vec<_>>::from_iter((0..args.members).map(|_| Port::reserve()))?;
    let addresses = ports.iter().map(|port| port.address().to_string());
    Ok((addresses.collect(), ports))
}

fn start(args: &Args, addresses: &[String], dir: &Path) -> Result<Vec<Child>> {
    let members = || (1..).map(|n| format!("m{n}")).zip(addresses);
    let initial = list(members().map(|(id, address)| format!("{id}={address}")));
    let spawn = |id: &str, address: Option<&String>, flags: &[&str]| -> Result<Child> {
        let log = dir.join(format!("{id}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let mut command = testbed::isolated_command(std::env::current_exe()?);
        command.args(flags).args(["--id", id]).current_dir(dir);
        command.stdout(file.try_clone()?).stderr(file);
        let process = Process::spawn(&mut command)?;
        Ok(Child {
            id: id.into(),
            address: address.cloned(),
            process,
            log,
        })
    };
    let members = members()
        .zip(ZONES.iter().cycle())
        .map(|((id, address), zone)| {
            let mut flags = vec![
                "server",
                "--listen",
                address,
                "--data-dir",
                &id,
                "--members",
                &initial,
            ];
            // Fewer members could not keep a quorum through the loss of a zone.
            if addresses.len() >= ZONES.len() {
                flags.extend(["--zone", *zone]);
            }
            spawn(&id, Some(address), &flags)
        });
    let endpoints = addresses.join(",");
    let workers = (1..=args.workers)
        .zip(ZONES.iter().cycle())
        .map(|(n, zone)| {
            let label = format!("zone={zone}");
            spawn(
                &format!("w{n}"),
                None,
                &["worker", "--endpoints", &endpoints, "--label", &label],
            )
        });
    let children: Result<_> = members.chain(workers).collect();
    children.with_context(|| format!("cannot start a process in {}", dir.display()))
}

async fn next_exit<'a>(children: &'a [Child], known: &[&str]) -> &'a Child {
    loop {
        let mut others = children.iter().filter(|child| !known.contains(&&*child.id));
        if let Some(child) = others.find(|child| child.process.exit().is_some()) {
            return child;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Gives an empty cluster the sample, and waits until all is served.
async fn load_sample(client: &Client, workers: u16, global: &Global) -> Result<()> {
    if client.collections().await?.is_empty() {
        let segment = |n: u32| {
            let rows = 100_000 + 10_000 * u64::from(n % 5);
            NewSegment::new(format!("s{}", n + 1), n % SAMPLE_CHANNELS, rows)
        };
        let segments = (0..SAMPLE_SEGMENTS).map(segment).collect();
        // A directory of release 1 is at a version that has no such setting.
        if client.status().await?.version.in_force > 1 {
            client.set_config(&[("spread-by", "zone")]).await?;
        }
        client.create_collection(SAMPLE, SAMPLE_CHANNELS).await?;
        client.edit_segments(SAMPLE, segments, Vec::new()).await?;
        client.load_collection(SAMPLE, LoadOptions::new()).await?;
        if workers > 0 {
            wait::reach(Goal::Cluster, client, global).await?;
        }
    } else {
        // An earlier run's collections may not fit on these workers. That is not an error.
        client.wait_with(None, global.timeout(), |_| {}).await?;
    }
    Ok(())
}

async fn print_summary(
    client: &Client,
    children: &[Child],
    dir: &Path,
    global: &Global,
) -> Result<()> {
    let (status, nodes) = (client.status().await?, client.nodes().await?);
    let sample = client.routes(SAMPLE).await.ok();
    let endpoints: Vec<_> = children
        .iter()
        .filter_map(|child| child.address.as_ref())
        .collect();
    let processes = children
        .iter()
        .map(|child| json!({ "id": child.id, "pid": child.process.id() }));
    let document = json!({
        "endpoints": endpoints,
        "dir": dir.to_string_lossy(),
        "processes": Vec::from_iter(processes),
        "status": status,
        "nodes": nodes,
        "routes": sample,
    });
    let rows = children.iter().map(|child| {
        let member = status.members.iter().find(|member| member.id == child.id);
        [
            child.id.clone(),
            member.map_or("worker".into(), |member| member.role.to_string()),
            output::optional(&child.address),
            child.process.id().to_string(),
        ]
    });
    let mut parts = vec![
        table(["PROCESS", "ROLE", "ADDRESS", "PID"], rows),
        node::text(&nodes),
    ];
    parts.extend(sample.map(|sample| {
        format!(
            "Routes of the collection {SAMPLE}:\n{}",
            routes::text(&sample)
        )
    }));
    parts.push(format!(
        "Data and logs are in {}, and the dashboard is at http://{}/\n\
         In another terminal, try:\n\n  export SHARDWRIGHT_ENDPOINTS={}\n  \
         shardwright collection load {SAMPLE} --replicas 2 --wait\n  \
         shardwright replica list {SAMPLE}\n  \
         shardwright explain --lose zone=a\n\nCtrl-C stops the cluster.",
        dir.display(),
        endpoints[0],
        list(&endpoints),
    ));
    global.show(&document, || parts.join("\n\n"))
}

/// Stops the workers gracefully, so that the next run need not wait for their leases to expire.
async fn stop_workers(children: &[Child]) {
    let workers = || children.iter().filter(|child| child.address.is_none());
    for worker in workers() {
        let _ = worker.process.signal(Signal::TERM);
    }
    let start = Instant::now();
    while start.elapsed() < STOP_TIMEOUT && workers().any(|worker| worker.process.exit().is_none())
    {
        sleep(POLL_INTERVAL).await;
    }
}
