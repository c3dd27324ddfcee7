//! An owner turns its channel's postings into segments. A segment and the checkpoint after it are one commit, so
//! wherever an owner dies, the next one counts each posting exactly once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use shardwright::worker::Ownership;
use shardwright::worker::dispatch::Entry;

use super::logs::{Consumers, Posting};
use super::segments::{Checkpoint, Sealed, SegmentFiles, Sums};

/// Far fewer than in real use, so that a short run seals and compacts.
const POSTINGS_PER_SEGMENT: usize = 20;
const SEGMENTS_PER_CHANNEL: usize = 4;
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

pub struct Owner {
    pub channel: u32,
    pub ownership: Ownership,
    pub committed: Checkpoint,
    pub sealed: Sealed,
    pub consumers: Arc<Consumers>,
    pub files: SegmentFiles,
}

impl Owner {
    pub async fn run(mut self) {
        let mut outcome = self.consume().await;
        while let Err(error) = outcome
            && self.ownership.is_live()
        {
            eprintln!(
                "channel {} starts again from its checkpoint: {error:#}",
                self.channel
            );
            outcome = self.resume().await;
        }
    }

    /// A commit that failed may still have counted, so the cluster says where to start again.
    async fn resume(&mut self) -> Result<()> {
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.committed = Checkpoint::parse(&self.ownership.checkpoint().await?)?;
        self.sealed.follow(&self.committed, &self.files).await?;
        self.consume().await
    }

    async fn consume(&mut self) -> Result<()> {
        let mut records = self
            .consumers
            .follow(self.channel, self.committed.position)?;
        let (mut sums, mut postings) = (Sums::new(), 0);
        let (mut counted, mut counted_since) = (0, Instant::now());
        loop {
            let elapsed = counted_since.elapsed();
            if elapsed >= REPORT_INTERVAL {
                // The cluster averages these, and moves channels off a node that has more than its share.
                let rate = f64::from(counted) / elapsed.as_secs_f64();
                self.ownership.report(&[("postings", rate)])?;
                (counted, counted_since) = (0, Instant::now());
            }
            let next_report = counted_since + REPORT_INTERVAL;
            let Ok(record) = tokio::time::timeout_at(next_report.into(), records.recv()).await
            else {
                continue;
            };
            let record = record?;
            if let Entry::Message { payload, .. } = record.entry {
                let Posting { account, amount } = serde_json::from_slice(&payload)?;
                *sums.entry(account).or_default() += i128::from(amount);
                (postings, counted) = (postings + 1, counted + 1);
            }
            if postings == POSTINGS_PER_SEGMENT {
                self.seal(std::mem::take(&mut sums), record.end).await?;
                postings = 0;
            }
        }
    }

    /// If the channel has too many segments, the new one takes them all in.
    async fn seal(&mut self, mut sums: Sums, position: u64) -> Result<()> {
        let old = self.committed.segments.as_slice();
        let (merged, kept) = if old.len() >= SEGMENTS_PER_CHANNEL {
            (old, &[][..])
        } else {
            (&[][..], old)
        };
        for id in merged {
            for (account, sum) in &self.sealed.0[id] {
                *sums.entry(account.clone()).or_default() += sum;
            }
        }
        // With the token in its name, an owner that has outlived its lease can't overwrite its successor's file.
        let id = format!("c{}-t{}-p{position}", self.channel, self.ownership.token());
        self.files.write(&id, &sums).await?;
        let next = Checkpoint {
            position,
            segments: [kept, std::slice::from_ref(&id)].concat(),
        };
        let dropped: Vec<_> = merged.iter().map(String::as_str).collect();
        self.ownership
            .commit(
                serde_json::to_vec(&next)?,
                &[(&id, sums.len() as u64)],
                &dropped,
            )
            .await?;
        self.sealed.0.insert(id, sums);
        self.committed = next;
        self.sealed.follow(&self.committed, &self.files).await
    }
}
