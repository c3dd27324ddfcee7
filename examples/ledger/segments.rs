//! Sealed segments, and the checkpoint that says which part of the log they cover.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;

/// Each account's sum over a stretch of one channel.
pub type Sums = BTreeMap<String, i128>;

/// These segments hold the channel's postings up to this position, and no others.
#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub position: u64,
    pub segments: Vec<String>,
}

impl Checkpoint {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(bytes).context("the checkpoint is not the ledger's")
    }
}

#[derive(Clone)]
pub struct SegmentFiles(PathBuf);

impl SegmentFiles {
    pub async fn open(dir: &Path) -> Result<Self> {
        let dir = dir.join("segments");
        fs::create_dir_all(&dir).await?;
        Ok(Self(dir))
    }

    /// Nobody reads a segment before its commit, so it needs no temporary name.
    pub async fn write(&self, id: &str, sums: &Sums) -> Result<()> {
        let mut file = File::create(self.0.join(id)).await?;
        file.write_all(&serde_json::to_vec(sums)?).await?;
        file.flush().await?;
        file.sync_all().await?;
        Ok(File::open(&self.0).await?.sync_all().await?)
    }

    pub async fn read(&self, id: &str) -> Result<Sums> {
        let bytes = fs::read(self.0.join(id))
            .await
            .with_context(|| format!("can't read segment {id}"))?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// The segments of one channel's checkpoint, which its owner needs in order to compact them. A standby reads each as it
/// is committed, so it has nothing left to read when it takes over.
#[derive(Default)]
pub struct Sealed(pub BTreeMap<String, Sums>);

impl Sealed {
    /// Reads the checkpoint's segments that are not here yet, and drops the others.
    pub async fn follow(&mut self, checkpoint: &Checkpoint, files: &SegmentFiles) -> Result<()> {
        self.0.retain(|id, _| checkpoint.segments.contains(id));
        for id in &checkpoint.segments {
            if !self.0.contains_key(id) {
                self.0.insert(id.clone(), files.read(id).await?);
            }
        }
        Ok(())
    }
}
