//! What all commands that change placement share: `--dry-run`, `--wait`, and what they print.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, bail};

use super::global::Global;
use super::output::{self, counted, optional, plain, table};
use super::wait::{self, Goal};
use crate::Error;
use crate::client::{Changed, Client, LoadOptions};

/// If a wait can take longer than this, warnings are printed before it starts.
const SHORT_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct ChangeFlags {
    /// Also wait until the change has taken effect
    #[arg(long)]
    wait: bool,
    /// Print the moves that it would cause, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// What a dry run's summary says that warnings mean.
    #[arg(skip = "would not take full effect")]
    warnings_mean: &'static str,
}

impl ChangeFlags {
    /// For a change that takes full effect, and warns of what it interrupts.
    pub(super) fn interrupting(self) -> Self {
        Self {
            warnings_mean: "would interrupt work",
            ..self
        }
    }

    pub(super) fn waits(&self) -> bool {
        self.wait
    }

    /// Submits a change, waits for `goal` with `--wait`, and prints `done`.
    pub(super) async fn run(
        &self,
        global: &Global,
        goal: Goal<'_>,
        done: impl Display,
        change: impl AsyncFnOnce(&Client) -> Result<Changed, Error>,
    ) -> Result<()> {
        let changed = self.submit(global, goal, change).await?;
        self.print(global, &changed, done)
    }

    /// Like [`Self::run`], but prints only the warnings.
    pub(super) async fn submit(
        &self,
        global: &Global,
        goal: Goal<'_>,
        change: impl AsyncFnOnce(&Client) -> Result<Changed, Error>,
    ) -> Result<Changed> {
        let client = global.client()?;
        let changed = match self.dry_run {
            true => change(&client.dry_run()).await?,
            false => change(&client).await?,
        };
        let mut warnings = changed
            .warnings
            .iter()
            .map(|text| format!("warning: {text}"));
        if self.wait {
            if goal.timeout(global) > SHORT_WAIT {
                warnings.by_ref().for_each(output::note);
            }
            // A failure is one line, so it carries the warnings that have not been printed.
            if let Err(error) = wait::reach(goal, &client, global).await {
                let parts = Vec::from_iter([format!("{error:#}")].into_iter().chain(warnings));
                bail!(
                    "the change is committed, but waiting for it failed: {}",
                    parts.join("; ")
                );
            }
        }
        warnings.for_each(output::note);
        Ok(changed)
    }

    /// Prints `done`, or the changes and moves of a dry run.
    pub(super) fn print(
        &self,
        global: &Global,
        changed: &Changed,
        done: impl Display,
    ) -> Result<()> {
        global.show(changed, || match self.dry_run {
            true => listed_changes(changed) + &preview(changed, self.warnings_mean),
            false => done.to_string(),
        })
    }
}

/// What a manifest would change, and then a blank line. It is empty for other commands.
fn listed_changes(changed: &Changed) -> String {
    let changes = match changed.changes.as_deref() {
        None => return String::new(),
        Some([]) => return "The cluster already matches the manifest.\n\n".into(),
        Some(changes) => changes,
    };
    let count = counted(changes.len() + changed.changes_omitted as usize, "change");
    let mut lines = vec![format!("The manifest would make {count}:")];
    lines.extend(changes.iter().map(|change| format!("  {}", plain(change))));
    if changed.changes_omitted > 0 {
        lines.push(format!("  ... and {} more", changed.changes_omitted));
    }
    lines.join("\n") + "\n\n"
}

fn preview(changed: &Changed, warnings_mean: &str) -> String {
    let count = counted(changed.moves.len() + changed.moves_omitted as usize, "move");
    let unmet = match changed.warnings.is_empty() {
        true => String::new(),
        false => format!(", and {warnings_mean}: see the warnings"),
    };
    let summary = format!("Dry run: it would cause {count}{unmet}. Nothing was changed.");
    if changed.moves.is_empty() {
        return summary;
    }
    let header = [
        "KIND",
        "COLLECTION",
        "CHANNEL",
        "SEGMENT",
        "REPLICA",
        "FROM",
        "TO",
    ];
    let rows = changed.moves.iter().map(|step| {
        [
            if step.standby {
                "standby".to_owned()
            } else {
                step.kind.to_string()
            },
            step.collection.clone(),
            step.channel.to_string(),
            optional(&step.segment),
            optional(&step.replica),
            optional(&step.from),
            optional(&step.to),
        ]
    });
    match changed.moves_omitted {
        0 => format!("{}\n{summary}", table(header, rows)),
        more => format!("{}\n... and {more} more\n{summary}", table(header, rows)),
    }
}

/// The replicas and groups of a collection or a database.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Load {
    /// The number of replicas
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// One group for all replicas, or one for each
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',', value_parser = super::global::trimmed)]
    groups: Option<Vec<String>>,
}

impl Load {
    pub(super) fn options(self) -> LoadOptions {
        LoadOptions {
            replicas: self.replicas,
            groups: self.groups,
            inherit: false,
        }
    }
}

/// A change to the replicas and groups of a collection or a database.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Alter {
    #[command(flatten)]
    load: Load,
    /// First clear both values, so that they are inherited from the database or the cluster
    #[arg(long)]
    inherit: bool,
}

impl Alter {
    /// Requires at least one of these flags.
    pub(super) fn group() -> clap::ArgGroup {
        let group = clap::ArgGroup::new("edit").required(true).multiple(true);
        group.args(["replicas", "groups", "inherit"])
    }

    pub(super) fn options(self) -> LoadOptions {
        LoadOptions {
            inherit: self.inherit,
            ..self.load.options()
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::wire::{FromWire, v1 as pb};

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: ChangeFlags,
    }

    #[test]
    fn a_dry_run_that_only_interrupts_is_not_said_to_fall_short() {
        let warned = pb::Changed {
            warnings: vec!["a warning".into()],
            ..Default::default()
        };
        let changed = Changed::from_wire(warned).unwrap();
        let summary = |flags: ChangeFlags| preview(&changed, flags.warnings_mean);
        let flags = || Line::parse_from(["test", "--dry-run"]).flags;
        assert!(summary(flags()).contains("would not take full effect"));
        assert!(summary(flags().interrupting()).contains("0 moves, and would interrupt work"));
    }
}
