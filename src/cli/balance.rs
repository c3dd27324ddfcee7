//! `balance`: pauses and resumes the moves that only even out load.

use std::time::Duration;

use anyhow::Result;

use super::change::ChangeFlags;
use super::global::{Global, duration};
use super::wait::Goal;
use crate::client::Client;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Pause balancing; recovery and drains continue
    Pause {
        /// Resume after this long [default: never]
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        length: Option<Duration>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Resume balancing
    Resume(ChangeFlags),
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let all = Goal::Cluster;
    match args {
        Args::Pause { length, flags } => {
            let done = "Paused balancing.";
            let change = async |c: &Client| c.pause_balance(length).await;
            flags.run(global, all, done, change).await
        }
        Args::Resume(flags) => {
            let done = "Resumed balancing.";
            let change = async |c: &Client| c.resume_balance().await;
            flags.run(global, all, done, change).await
        }
    }
}
