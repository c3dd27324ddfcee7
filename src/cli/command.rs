//! The list of commands, and the way from the arguments to an exit code.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use super::global::Global;
use super::*;

/// Decides which worker holds which shard, and goes on deciding while workers and coordinators
/// fail.
#[derive(Parser)]
#[command(name = "shardwright", version, long_about = None)]
pub(super) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Put a whole cluster through faults on simulated time, and check its promises
    #[cfg(feature = "chaos")]
    Simulate(simulate::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    async fn run(self, global: &Global) -> Result<()> {
        match self {
            #[cfg(feature = "chaos")]
            Self::Simulate(args) => simulate::run(args, global).await,
            Self::Completions(args) => completions::run(args),
        }
    }

    /// The log filter when users give none. Only commands that stay up have a story to tell.
    fn log_filter(&self) -> &'static str {
        logs::QUIET
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    failure::exit_code(run())
}

fn run() -> Result<()> {
    let Cli { command, global } = Cli::try_parse()?;
    logs::install(&global.logs, command.log_filter())?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(command.run(&global));
    // A thread that waits for input or for a name server must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_two_flags_of_a_command_clash() {
        Cli::command().debug_assert();
    }
}
