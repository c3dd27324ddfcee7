//! An operator who splits, merges and reshards an elastic collection, and commits for its channels, also retired ones.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use super::operator::{record, standbys};
use crate::ErrorKind;
use crate::chaos::history::{Channel, Event};
use crate::chaos::real::cluster::RecordedCluster;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::options::CLUSTER_TIMEOUT;
use crate::client::{Client, CollectionProperties, Commit};
use crate::model::Token;

pub(in crate::chaos::real) const ELASTIC: &str = "elastic";
const ROOTS: u32 = 2;
const MOST_CHANNELS: u32 = 8;

/// Whether the run has this workload. A user's worker need not understand ranges, and release 1's does not.
pub(in crate::chaos::real) fn applies(cluster: &RecordedCluster) -> bool {
    !cluster.has_two_binaries() && !cluster.has_custom_workers()
}

/// Runs until the faults are over, and then splits and merges once more, so that the checks have a case.
pub(super) async fn run(ctx: &RunContext, mut random: StdRng) {
    if !applies(&ctx.cluster) {
        return;
    }
    let client = ctx.client.with_timeout(CLUSTER_TIMEOUT);
    let mut committer = Committer {
        ctx,
        client: client.clone(),
        owners: Vec::new(),
        commits: 0,
    };
    let mut commands = StdRng::from_rng(&mut random);
    let workload = async {
        let properties = CollectionProperties::new()
            .elastic()
            .standbys(standbys(ctx));
        client
            .create_collection_with(ELASTIC, ROOTS, properties)
            .await?;
        tokio::join!(committer.run(random), operate(ctx, &mut commands)).0?;
        for more in [true, false] {
            let mut count = 0;
            let served = ctx.until(async || {
                count = committer.learn_owners().await;
                count > 0
                    && ctx
                        .client
                        .wait(Some(ELASTIC), Duration::from_secs(1))
                        .await
                        .is_ok()
            });
            ensure!(
                served.await,
                "the splits and merges of {ELASTIC} did not end"
            );
            committer.commit_under_all().await?;
            let channels = if more {
                committer.learn_owners().await.max(count) + 1
            } else {
                ROOTS
            };
            client.reshard_collection(ELASTIC, channels).await?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = workload.await {
        ctx.recorder.fail(error.to_string());
    }
}

async fn operate(ctx: &RunContext, random: &mut StdRng) {
    let client = &ctx.client;
    while ctx.may_write().await {
        let channels = client
            .routes(ELASTIC)
            .await
            .map(|routes| routes.channels)
            .unwrap_or_default();
        if let Some(chosen) = channels.choose(random) {
            let channel = chosen.channel;
            let neighbour = channels.iter().find(|other| {
                chosen
                    .range
                    .zip(other.range)
                    .is_some_and(|(a, b)| a.join(b).is_some())
            });
            match (
                random.random_range(0..5),
                neighbour.map(|other| other.channel),
            ) {
                (0..2, Some(other)) => {
                    let merged = client.merge_channels(ELASTIC, channel, other).await;
                    record(ctx, format!("merge channels {channel} and {other}"), merged)
                }
                (0..4, _) if channels.len() < MOST_CHANNELS as usize => record(
                    ctx,
                    format!("split channel {channel}"),
                    client.split_channel(ELASTIC, channel).await,
                ),
                _ => {
                    let count = random.random_range(ROOTS..=MOST_CHANNELS);
                    record(
                        ctx,
                        format!("reshard to {count} channels"),
                        client.reshard_collection(ELASTIC, count).await,
                    )
                }
            };
        }
        let pause = Duration::from_millis(random.random_range(200..2500));
        ctx.faults_ended.run_until_cancelled(sleep(pause)).await;
    }
}

struct Committer<'a> {
    ctx: &'a RunContext,
    client: Client,
    /// Each channel and token that was seen in a route, until a commit under it is refused.
    owners: Vec<(u32, Token)>,
    commits: u64,
}

impl Committer<'_> {
    async fn run(&mut self, mut random: StdRng) -> Result<()> {
        while self.ctx.may_write().await {
            self.learn_owners().await;
            if !self.owners.is_empty() {
                self.commit(random.random_range(0..self.owners.len()))
                    .await?;
            }
            sleep(Duration::from_millis(random.random_range(50..300))).await;
        }
        Ok(())
    }

    /// Returns how many channels there are, or 0 if the cluster does not say.
    async fn learn_owners(&mut self) -> u32 {
        let channels = self
            .ctx
            .client
            .routes(ELASTIC)
            .await
            .map(|routes| routes.channels)
            .unwrap_or_default();
        for route in &channels {
            let owner = route
                .owner
                .as_ref()
                .map(|owner| (route.channel, owner.token));
            let new = owner.filter(|owner| !self.owners.contains(owner));
            self.owners.extend(new);
        }
        channels.len() as u32
    }

    async fn commit_under_all(&mut self) -> Result<()> {
        self.learn_owners().await;
        for index in (0..self.owners.len()).rev() {
            self.commit(index).await?;
        }
        Ok(())
    }

    /// Retries until it gets a response, as an owner does.
    async fn commit(&mut self, index: usize) -> Result<()> {
        self.commits += 1;
        let ((channel, token), checkpoint) = (self.owners[index], self.commits);
        let sent_ms = self.ctx.recorder.now_ms();
        match self
            .client
            .commit(Commit::new(ELASTIC, channel, token, checkpoint.to_string()))
            .await
        {
            Ok(_) => {
                let channel = Channel::new(ELASTIC, channel);
                let committed = Event::Committed {
                    channel,
                    token,
                    checkpoint,
                    acknowledged: true,
                };
                self.ctx.recorder.note_since(sent_ms, committed);
            }
            Err(error) if error.kind() == ErrorKind::StaleToken => _ = self.owners.remove(index),
            Err(error) => bail!("a commit for channel {channel} of {ELASTIC} failed: {error}"),
        }
        Ok(())
    }
}
