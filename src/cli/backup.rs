//! `backup`: the cluster's whole state, into a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::failure::Usage;
use super::files::PartialFile;
use super::global::Global;
use super::signals::Stop;
use crate::storage;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The file to write. An existing file is replaced only once the backup is complete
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
    let mut stop = Stop::listen()?;
    let partial = PartialFile::create_in(folder).with_context(cannot_write)?;
    let download = async {
        let mut writer =
            tokio::fs::File::from_std(partial.file.try_clone().with_context(cannot_write)?);
        let bytes = global.client()?.backup(&mut writer).await?;
        writer.sync_all().await.with_context(cannot_write)?;
        let path = partial.path();
        let contents = tokio::task::spawn_blocking(move || storage::inspect(&path)).await?;
        anyhow::Ok((bytes, contents.with_context(cannot_write)?))
    };
    let (bytes, contents) = tokio::select! {
        downloaded = download => downloaded?,
        () = stop.requested() => bail!("interrupted: {} was not written", file.display()),
    };
    partial.persist(&file).with_context(cannot_write)?;
    let summary = json!({
        "file": file.to_string_lossy(),
        "bytes": bytes,
        "cluster_id": contents.cluster.to_string(),
        "epoch": contents.cluster.epoch,
        "index": contents.index,
    });
    global.show(&summary, || {
        format!(
            "Wrote {} ({bytes} bytes): cluster {} up to log entry {}.",
            file.display(),
            contents.cluster,
            contents.index
        )
    })
}
