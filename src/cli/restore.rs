//! `restore` and `recover`: offline commands that prepare a data directory for a new epoch of the cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde_json::json;

use super::files::backups;
use super::global::Global;
use super::server::initial_member;
use crate::{consensus, storage};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A file that `backup` wrote, or a directory of `backup --keep` for its newest
    file: PathBuf,
    /// The id of the member that will run on the directory
    #[arg(long, env = "SHARDWRIGHT_ID")]
    id: String,
    /// The new cluster's members; restore on each of them [default: those that `server` is given]
    #[arg(long, env = "SHARDWRIGHT_MEMBERS", value_name = "ID=HOST:PORT,...",
          value_delimiter = ',', value_parser = initial_member)]
    members: Vec<(String, String)>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The data directory, of a member that is not running
    #[arg(long, env = "SHARDWRIGHT_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The member's config file, as `server` reads it; flags and the environment override it
    #[arg(long, env = "SHARDWRIGHT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// How much to add to tokens and revisions; needed if a clock is or was wrong [default: a million for each second
    /// of the earlier epoch]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1_000_000_000_000_000))]
    jump: Option<u64>,
}

pub(super) fn restore(args: Args, global: &Global) -> Result<()> {
    let (file, id, members, target) = (args.file, args.id, args.members, args.target);
    consensus::check_member_id(&id)?;
    let initial_members: BTreeMap<_, _> = members.iter().cloned().collect();
    if initial_members.len() < members.len() {
        bail!("a member is listed twice in --members: give each a unique id");
    }
    let initial_members =
        Some(initial_members).filter(|initial_members| !initial_members.is_empty());
    if let Some(initial_members) = &initial_members {
        consensus::check_initial_members(&id, initial_members)?;
    }
    let file = match file.is_dir() {
        true => backups::newest(&file)?,
        false => file,
    };
    let (contents, taken_s) =
        storage::restore(&file, &target.data_dir, &id, initial_members, target.jump)?;
    let summary = json!({ "id": id, "file": file.to_string_lossy(), "cluster_id": contents.cluster.to_string(), "index": contents.index, "taken_at_ms": taken_s.saturating_mul(1000) });
    // Formatting takes years of four digits only.
    let taken = humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_secs(taken_s.min(u32::MAX.into())),
    );
    global.show(&summary, || {
        format!(
            "Restored cluster {} into {}, as of {taken} (log entry {}). Later writes are lost.\n\
             Stop any member that still has the old data, restore on each new member, and start them.",
            contents.cluster,
            target.data_dir.display(),
            contents.index
        )
    })
}

pub(super) fn recover(target: Target, global: &Global) -> Result<()> {
    let (contents, id) = storage::recover(&target.data_dir, target.jump)?;
    let members = contents.members.iter().map(String::as_str);
    let others: Vec<&str> = members.filter(|other| *other != id).collect();
    let warning = format!(
        "Writes after log entry {} are lost, even if they were acknowledged. Earlier writes that were never acknowledged may now be committed.",
        contents.index
    );
    let summary = json!({
        "id": id,
        "cluster_id": contents.cluster.to_string(),
        "index": contents.index,
        "shut_out": others,
        "warning": warning,
    });
    global.show(&summary, || {
        let rejoin = match &others[..] {
            [] => String::new(),
            _ => format!(
                "\nRemoved members: {}. Each can join again with an empty data directory.",
                others.join(", ")
            ),
        };
        format!(
            "Recovered {id}. It will start as the only member of cluster {}.\n{warning}{rejoin}",
            contents.cluster
        )
    })
}
