//! `backup`: the cluster's whole state, into a file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tempfile::NamedTempFile;

use super::failure::Usage;
use super::global::Global;
use crate::storage;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The file to write. One that is there is replaced only by a whole backup
    file: PathBuf,
}

pub(super) async fn run(Args { file }: Args, global: &Global) -> Result<()> {
    if file == Path::new("-") {
        // A pipe would get only the summary, and pass it on as the backup.
        bail!(Usage(
            "a backup is not written to standard output: name a file".into()
        ));
    }
    let cannot_write = || format!("cannot write {}", file.display());
    if file.exists() && !file.is_file() {
        bail!(
            "{} is not a file: name a file for the backup",
            file.display()
        );
    }
    let folder = file
        .parent()
        .filter(|folder| *folder != "")
        .unwrap_or(Path::new("."));
    let partial = NamedTempFile::with_prefix_in(".backup-", folder).with_context(cannot_write)?;
    let mut writer = tokio::fs::File::from_std(partial.reopen().with_context(cannot_write)?);
    let bytes = global.client()?.backup(&mut writer).await?;
    writer.sync_all().await.with_context(cannot_write)?;

    let held = storage::inspect(partial.path())?;
    partial.persist(&file).with_context(cannot_write)?;
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .with_context(cannot_write)?;
    let summary = json!({
        "file": file.to_string_lossy(),
        "bytes": bytes,
        "cluster_id": held.cluster.to_string(),
        "epoch": held.cluster.epoch,
        "index": held.index,
    });
    global.show(&summary, || {
        format!(
            "Wrote {} ({bytes} bytes): cluster {} up to log entry {}.",
            file.display(),
            held.cluster,
            held.index
        )
    })
}
