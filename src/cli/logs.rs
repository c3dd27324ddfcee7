//! Logs, which go to standard error as text or as JSON.

use std::io::{self, IsTerminal};

use anyhow::Result;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::failure::Usage;

/// For commands that end by themselves, where a failure is told once, as the error.
pub(super) const QUIET: &str = "off";
/// For commands that stay up. Dependencies report every retry, which we sum up ourselves.
pub(super) const OURS: &str = "shardwright=info";

#[derive(clap::Args)]
#[group(id = "logs")]
pub(super) struct Args {
    /// What to log, such as `warn` or `shardwright=debug,openraft=info`
    #[arg(long, global = true, env = "SHARDWRIGHT_LOG", value_name = "FILTER", value_parser = filter)]
    log: Option<String>,
    /// How to write logs to standard error
    #[arg(
        long,
        global = true,
        env = "SHARDWRIGHT_LOG_FORMAT",
        value_name = "FORMAT",
        ignore_case = true,
        default_value = "text"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn filter(text: &str) -> Result<String, Usage> {
    // Any other bare word is taken for a module, so that `warning` would turn all logs off.
    let mut bare = text.split(',').filter(|part| !part.contains('='));
    if let Some(word) = bare.find(|word| word.trim().parse::<LevelFilter>().is_err()) {
        return Err(Usage(format!(
            "no level {word:?}: use off, error, warn, info, debug or trace, or MODULE=LEVEL"
        )));
    }
    match EnvFilter::try_new(text) {
        Ok(_) => Ok(text.into()),
        Err(error) => Err(Usage(format!("{error}"))),
    }
}

pub(super) fn install(args: &Args, default_filter: &str) -> Result<()> {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(
            args.log.as_deref().unwrap_or(default_filter),
        ))
        .with_writer(io::stderr)
        // Reporting a failed write to standard error, on standard error, would panic.
        .log_internal_errors(false);
    match args.log_format {
        Format::Text => logs.with_ansi(io::stderr().is_terminal()).try_init(),
        Format::Json => logs.json().flatten_event(true).try_init(),
    }
    .map_err(anyhow::Error::from_boxed)
}
