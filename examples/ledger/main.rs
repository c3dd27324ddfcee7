//! A sharded ledger: producers append amounts to shared log files, and clients ask for an account's sum.
//! README.md in this folder shows how to run it.

mod balances;
pub(crate) mod journal;
pub(crate) mod logs;
mod node;
mod owner;
pub(crate) mod query;
mod reader;
mod rpc;
mod segments;
mod traffic;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use futures::future::try_join_all;
use shardwright::Client;
use shardwright::worker::{Health, Worker};
use tokio::net::TcpListener;

pub(crate) const COLLECTION: &str = "ledger";

/// A sharded ledger on Shardwright.
#[derive(Parser)]
pub(crate) struct Args {
    /// The cluster's members
    #[arg(
        long,
        global = true,
        env = "SHARDWRIGHT_ENDPOINTS",
        value_delimiter = ',',
        default_value = "127.0.0.1:7400"
    )]
    endpoints: Vec<String>,
    /// The folder that all processes share, in place of a message queue and an object store
    #[arg(long, global = true, default_value = "ledger-data")]
    dir: PathBuf,
    /// This process's zone: a node's label `zone`, and where a client prefers to read
    #[arg(long, global = true)]
    zone: Option<String>,
    /// Have owners keep the balances, so that the collection can be elastic. Give it to every process, or to none
    #[arg(long, global = true)]
    no_segments: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a worker, until SIGTERM or Ctrl-C
    Node {
        #[arg(long)]
        id: String,
        #[arg(long, default_value = "127.0.0.1:0")]
        listen: String,
        /// The service that the collection was created in
        #[arg(long, default_value = "default")]
        service: String,
        /// A label; repeat for more
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
        labels: Vec<(String, String)>,
        /// A local folder for the lock that lets a crashed node resume at once
        #[arg(long)]
        state_dir: Option<PathBuf>,
        /// Make a stop mean that the node is back within this time
        #[arg(long, value_parser = humantime::parse_duration)]
        restart_grace: Option<Duration>,
        /// How long an owner may take to let go
        #[arg(long, value_parser = humantime::parse_duration)]
        release_timeout: Option<Duration>,
        /// Where to serve /healthz, /readyz and /metrics
        #[arg(long, value_name = "ADDR")]
        health: Option<String>,
    },
    /// Append an amount to an account
    Add {
        account: String,
        #[arg(allow_negative_numbers = true)]
        amount: i64,
    },
    /// Print an account's sum
    Sum { account: String },
    /// Append postings, a few accounts getting most of them
    Traffic {
        /// Postings a second
        #[arg(long, default_value_t = 400)]
        rate: u32,
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

#[tokio::main]
pub(crate) async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.endpoints)?;
    let logs = logs::Logs::open(&args.dir)?;
    match args.command {
        Command::Node {
            id,
            listen,
            service,
            labels,
            state_dir,
            restart_grace,
            release_timeout,
            health,
        } => {
            let mut worker = Worker::builder(&id).service(service);
            let zone = args.zone.map(|zone| ("zone".into(), zone));
            for (key, value) in labels.into_iter().chain(zone) {
                worker = worker.label(key, value);
            }
            if let Some(dir) = state_dir {
                worker = worker.state_dir(dir);
            }
            if let Some(grace) = restart_grace {
                worker = worker.restart_grace(grace);
            }
            if let Some(timeout) = release_timeout {
                worker = worker.release_timeout(timeout);
            }
            if let Some(address) = health {
                let listener = TcpListener::bind(&address).await;
                let listener = listener.with_context(|| format!("can't listen on {address}"))?;
                let health = Health::new();
                worker = worker.health(&health);
                tokio::spawn(health.serve(listener));
            }
            let exit = match args.no_segments {
                true => node::run_with_balances(&client, worker, &listen, &args.dir).await?,
                false => node::run_with_segments(&client, worker, &listen, &args.dir, logs).await?,
            };
            eprintln!("{id}: {exit:?}");
        }
        Command::Add { account, amount } if args.no_segments => {
            query::ask_owner(&client.router(COLLECTION).await?, &account, Some(amount)).await?;
        }
        Command::Sum { account } if args.no_segments => {
            let router = client.router(COLLECTION).await?;
            println!("{}", query::ask_owner(&router, &account, None).await?);
        }
        Command::Add { account, amount } => {
            let channel = client.router(COLLECTION).await?.channel_of(&account);
            logs.producer()?
                .append(channel, &logs::Posting { account, amount })?;
        }
        Command::Traffic { rate, seconds } => {
            let (router, mut producer) = (client.router(COLLECTION).await?, logs.producer()?);
            let post = async |postings: Vec<logs::Posting>| -> Result<()> {
                if args.no_segments {
                    let sent = postings.iter().map(|posting| {
                        query::ask_owner(&router, &posting.account, Some(posting.amount))
                    });
                    return try_join_all(sent).await.map(drop);
                }
                for posting in &postings {
                    producer.write(router.channel_of(&posting.account), posting)?;
                }
                producer.sync()
            };
            traffic::run(rate, seconds, post).await?
        }
        Command::Sum { account } => {
            let mut router = client.router(COLLECTION).await?;
            if let Some(zone) = args.zone {
                router = router.prefer_zone(zone);
            }
            println!("{}", query::sum(&router, &logs, &account).await?);
        }
    }
    Ok(())
}

// The project's tests include this file, and call `run` in processes of their own.
#[cfg(not(test))]
fn main() -> Result<()> {
    run(Args::parse())
}
