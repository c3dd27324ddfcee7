//! SIGHUP to a member or a worker: reads the config file again, and applies what can change while
//! the process runs.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::files::config::Config;
use super::logs::Logs;
use super::{arguments, output, signals};
use crate::api::monitor::process::CONFIG_RELOAD_FAILED;

/// `config` is the file as it was read at the start.
pub(super) fn on_hangup(config: Option<Config>, logs: Logs) -> Result<()> {
    let mut hangups = signals::hangups()?;
    // Standard input cannot be read twice.
    let config = config.filter(|config| config.path.as_os_str() != "-");
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let Some(config) = &config else {
                tracing::info!(
                    "SIGHUP: there is no config file to reload; certificates and tokens are reloaded automatically"
                );
                continue;
            };
            let result = reload(config, &logs).await;
            CONFIG_RELOAD_FAILED.store(result.is_err(), Relaxed);
            if let Err(error) = result {
                tracing::error!(
                    "keeping the previous configuration: {}",
                    output::plain(&format!("{error:#}"))
                );
            }
        }
    });
    Ok(())
}

async fn reload(running: &Config, logs: &Logs) -> Result<()> {
    let new = tokio::task::spawn_blocking(|| arguments::parse(std::env::args_os())).await??;
    let filter = logs.set_filter(&new.cli.global.logs)?;
    tracing::info!(file = %running.path.display(), filter, "reloaded the config file");
    for warning in new.warnings {
        tracing::warn!("{warning}");
    }
    let flags = new.config.map(|config| config.flags).unwrap_or_default();
    let keys = need_restart(&running.flags, &flags);
    if !keys.is_empty() {
        tracing::warn!(
            keys = output::list(keys),
            "changed keys of the config file take effect at the next start"
        );
    }
    Ok(())
}

/// The keys that differ between two lists of `--KEY[=VALUE]`, and that a reload does not apply.
fn need_restart<'a>(old: &'a [String], new: &'a [String]) -> BTreeSet<&'a str> {
    let (old, new) = (BTreeSet::from_iter(old), BTreeSet::from_iter(new));
    let changed = old.symmetric_difference(&new).copied();
    changed
        .filter_map(|flag| flag.trim_start_matches('-').split('=').next())
        .filter(|key| *key != "log")
        .collect()
}
