//! A sharded ledger: producers append amounts to shared log files, and clients ask for an account's sum.
//! README.md in this folder shows how to run it.

pub(crate) mod logs;
mod node;
mod owner;
pub(crate) mod query;
mod reader;
mod rpc;
mod segments;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use shardwright::Client;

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
    },
    /// Append an amount to an account
    Add {
        account: String,
        #[arg(allow_negative_numbers = true)]
        amount: i64,
    },
    /// Print an account's sum
    Sum { account: String },
}

#[tokio::main]
pub(crate) async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.endpoints)?;
    let logs = logs::Logs::open(&args.dir)?;
    match args.command {
        Command::Node { id, listen } => node::run(&client, &id, &listen, &args.dir, logs).await?,
        Command::Add { account, amount } => {
            let channel = client.router(COLLECTION).await?.channel_of(&account);
            logs.producer()?
                .append(channel, &logs::Posting { account, amount })?;
        }
        Command::Sum { account } => println!(
            "{}",
            query::sum(&client.router(COLLECTION).await?, &logs, &account).await?
        ),
    }
    Ok(())
}

// The project's tests include this file, and call `run` in processes of their own.
#[cfg(not(test))]
fn main() -> Result<()> {
    run(Args::parse())
}
