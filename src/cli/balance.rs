//! `balance`: holding back the moves that only even out load.

use std::time::Duration;

use anyhow::Result;

use super::change::Effect;
use super::global::{Global, duration};
use super::wait::Goal;
use crate::client::Client;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Hold balancing moves back; recovery and drains go on
    Pause {
        /// Resume after this long [default: never]
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        length: Option<Duration>,
        #[command(flatten)]
        effect: Effect,
    },
    /// End a pause
    Resume(Effect),
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let all = Goal::Cluster;
    match args {
        Args::Pause { length, effect } => {
            let done = "Paused balancing.";
            let change = async |c: &Client| c.pause_balance(length).await;
            effect.make(global, all, done, change).await
        }
        Args::Resume(effect) => {
            let done = "Resumed balancing.";
            let change = async |c: &Client| c.resume_balance().await;
            effect.make(global, all, done, change).await
        }
    }
}
