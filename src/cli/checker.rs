//! `checker`: the parts of the planner, which can be turned off one by one.

use anyhow::Result;

use super::change::ChangeFlags;
use super::global::Global;
use super::output::{table, yes_no};
use super::wait::Goal;
use crate::client::Client;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the checkers
    List,
    /// Turn a checker on
    Enable(Target),
    /// Turn a checker off
    Disable(Target),
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// A name from `checker list`
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let (Target { name, flags }, enabled, verb) = match args {
        Args::List => {
            let checkers = global.client()?.checkers().await?;
            let rows = checkers.iter().map(|c| [c.name.clone(), yes_no(c.enabled)]);
            return global.show(&checkers, || table(["CHECKER", "ENABLED"], rows));
        }
        Args::Enable(target) => (target, true, "Enabled"),
        Args::Disable(target) => (target, false, "Disabled"),
    };
    let done = format!("{verb} checker {name}.");
    let change = async |c: &Client| c.set_checker(&name, enabled).await;
    flags.run(global, Goal::Cluster, done, change).await
}
