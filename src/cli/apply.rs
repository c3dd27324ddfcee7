//! `apply`: applies a whole manifest in one commit.

use std::path::PathBuf;

use anyhow::Result;

use super::change::ChangeFlags;
use super::files::{Text, manifest};
use super::global::Global;
use super::wait::Goal;
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Args {
    /// TOML with settings, groups, databases and collections; `-` reads standard input
    #[arg(long, short)]
    file: PathBuf,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn run(Args { file, flags }: Args, global: &Global) -> Result<()> {
    let text = Text::read(&file, manifest::LIMIT_MIB)?;
    let manifest = manifest::parse(&text)?;
    let done = format!("Applied {}.", text.name());
    let change = async |c: &Client| c.apply(manifest).await;
    flags.run(global, Goal::Cluster, done, change).await
}
