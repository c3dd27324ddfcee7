//! Commits checkpoints under the owners' tokens, as the child of a worker would. It is slow to learn
//! of a new owner, so it also commits under tokens that are stale.

use std::time::Duration;

use anyhow::{Result, bail};
use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::operator::COLLECTION;
use crate::ErrorKind;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::options::CLUSTER_TIMEOUT;
use crate::chaos::real::record::{CheckpointRead, CommitCall};
use crate::client::Commit;
use crate::model::Token;

/// Commits for one channel until `done`, and once more after it.
pub(super) async fn run(
    ctx: &RunContext,
    channel: u32,
    done: &CancellationToken,
    mut random: StdRng,
) {
    let mut committer = Committer {
        ctx,
        channel,
        token: None,
        is_stale: false,
        commits: 0,
    };
    loop {
        let is_last = done.is_cancelled();
        ctx.may_write().await;
        if let Err(error) = committer.step(random.random_ratio(1, 4)).await {
            // Its outcome is unknown, so later commits could not be checked.
            return ctx.recorder.fail(error.to_string());
        }
        if is_last {
            return committer.read().await;
        }
        let pause = Duration::from_millis(random.random_range(100..800));
        done.run_until_cancelled(sleep(pause)).await;
    }
}

struct Committer<'a> {
    ctx: &'a RunContext,
    channel: u32,
    token: Option<Token>,
    is_stale: bool,
    commits: u64,
}

impl Committer<'_> {
    async fn step(&mut self, read: bool) -> Result<()> {
        if self.token.is_none() || self.is_stale {
            let Some(next) = self.owners_token().await.filter(|&t| Some(t) != self.token) else {
                return Ok(());
            };
            // The new owner has started by now, which the old token's refusal did not show.
            if let Some(old) = self.token.replace(next) {
                self.commit(old).await?;
            }
            self.read().await;
        }
        if let Some(token) = self.token {
            self.is_stale = !self.commit(token).await?;
        }
        if read {
            self.read().await;
            // This also catches a cluster that never refuses a stale token.
            self.is_stale |= self.owners_token().await > self.token;
        }
        Ok(())
    }

    async fn owners_token(&self) -> Option<Token> {
        let routes = self.ctx.client.routes(COLLECTION).await.ok()?;
        let route = routes.channels.get(self.channel as usize)?;
        Some(route.owner.as_ref()?.token)
    }

    /// Retries until it gets a response, as an owner does. Returns whether it was accepted.
    async fn commit(&mut self, token: Token) -> Result<bool> {
        self.commits += 1;
        let (channel, recorder) = (self.channel, &self.ctx.recorder);
        let checkpoint = u64::from(channel) * 1_000_000_000 + self.commits;
        let commit = Commit::new(COLLECTION, channel, token, checkpoint.to_string());
        let sent_ms = recorder.now_ms();
        let client = self.ctx.client.with_timeout(CLUSTER_TIMEOUT);
        let accepted = match client.commit(commit).await {
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::StaleToken => false,
            Err(error) => bail!("a commit for channel {channel} failed: {error}"),
        };
        let call = CommitCall {
            channel,
            token,
            checkpoint,
            accepted,
            sent_ms,
            answered_ms: recorder.now_ms(),
        };
        recorder.with(|record| record.commits.push(call));
        Ok(accepted)
    }

    async fn read(&self) {
        let (channel, recorder) = (self.channel, &self.ctx.recorder);
        let asked_ms = recorder.now_ms();
        if let Ok(found) = self.ctx.client.checkpoint(COLLECTION, channel).await {
            let read = CheckpointRead {
                channel,
                checkpoint: String::from_utf8_lossy(&found.data).parse().ok(),
                asked_ms,
                seen_ms: recorder.now_ms(),
            };
            recorder.with(|record| record.checkpoints.push(read));
        }
    }
}
