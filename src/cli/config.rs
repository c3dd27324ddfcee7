//! `config`: the cluster's replicated settings.

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use super::change::ChangeFlags;
use super::failure::Usage;
use super::global::Global;
use super::output::{list, table, time};
use super::wait::Goal;
use crate::client::{Client, Config};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Show all settings, or only the value of KEY
    Get { key: Option<String> },
    /// Change settings, in one commit
    Set {
        #[arg(required = true, num_args = 2.., value_names = ["KEY", "VALUE"], allow_negative_numbers = true)]
        words: Vec<String>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    match args {
        Args::Get { key: None } => {
            let config = global.client()?.config().await?;
            global.show(&config, || text(&config))
        }
        Args::Get { key: Some(key) } => {
            let settings = global.client()?.config().await?.settings;
            let value = settings.get(&key).ok_or_else(|| {
                anyhow!("no setting {key:?}: use one of {}", list(settings.keys()))
            })?;
            global.show(&json!({ &key: value }), || value)
        }
        Args::Set { words, flags } => {
            let (pairs, odd) = words.as_chunks();
            if let [key] = odd {
                bail!(Usage(format!(
                    "{key} has no value: give pairs of KEY VALUE"
                )));
            }
            let pairs: Vec<_> = pairs
                .iter()
                .map(|[key, value]| (&**key, &**value))
                .collect();
            let done = format!("Set {}.", list(pairs.iter().map(|(key, _)| key)));
            let change = async |c: &Client| c.set_config(&pairs).await;
            flags.run(global, Goal::Cluster, done, change).await
        }
    }
}

fn text(config: &Config) -> String {
    let rows = config
        .settings
        .iter()
        .map(|(key, value)| [key.clone(), value.clone()]);
    let settings = table(["KEY", "VALUE"], rows);
    match (config.balance_paused, config.balance_paused_until_ms) {
        (false, _) => settings,
        (true, None) => format!("{settings}\n\nBalancing is paused."),
        (true, Some(end)) => format!("{settings}\n\nBalancing is paused until {}.", time(end)),
    }
}
