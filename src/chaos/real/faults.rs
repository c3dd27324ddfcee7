//! The faults: how each begins, how it ends, and how we know that it took effect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tokio::time::{sleep, timeout};

use super::run::{PATIENCE, Scene};
use super::stage::{Claim, SNAPSHOT_ENTRIES};
use super::together::together;
use crate::ErrorKind;
use crate::rig::{ANY, Flow, Rule, Signal};

/// A worker that wakes must get to tell what it has lost, before another fault ends it.
const TIME_TO_WAKE: Duration = Duration::from_secs(2);
const FILLERS: u64 = 40;
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fault {
    /// kill -9 a member or a worker, and start it again later
    Kill,
    /// Stop a member or a worker with SIGSTOP, and continue it later
    Freeze,
    /// End a member or a worker with SIGTERM, and start it again
    Restart,
    /// Cut a member or a worker off from one member, or from everyone
    Partition,
    /// The same, in one direction only
    OneWay,
    /// Cut the leader off from its peers, but not from its workers and clients
    IsolateLeader,
    /// Delay all that a member or a worker sends and receives
    Delay,
    /// Delete a member's data, and start it with the same flags
    Wipe,
    /// Add a member, and remove it again
    Membership,
    /// Keep a member down until only a snapshot can catch it up
    Snapshot,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Fault {
    /// These come one at a time: two wiped disks out of three are past what any cluster promises.
    pub(super) fn is_surgery(self) -> bool {
        matches!(self, Self::Wipe | Self::Membership | Self::Snapshot)
    }
}

/// One fault in the making.
pub(super) struct Strike<'a> {
    pub scene: &'a Scene,
    pub random: StdRng,
    pub length: Duration,
    /// Counts the strikes of its lane.
    pub number: usize,
}

/// The target of a fault that took effect.
type Hit = Option<String>;

impl<'a> Strike<'a> {
    /// Brings a fault about, and undoes it.
    pub async fn deal(&mut self, fault: Fault) -> Result<Hit> {
        match fault {
            Fault::Kill => self.end(Signal::KILL, self.length).await,
            Fault::Restart => self.end(Signal::TERM, Duration::ZERO).await,
            Fault::Freeze => Ok(self.freeze().await),
            Fault::Partition | Fault::OneWay => Ok(self.partition(fault == Fault::OneWay).await),
            Fault::IsolateLeader => Ok(self.isolate_leader().await),
            Fault::Delay => Ok(self.delay().await),
            Fault::Wipe => self.wipe().await,
            Fault::Membership => self.grow_and_shrink().await,
            Fault::Snapshot => self.fall_behind().await,
        }
    }

    /// Members or workers with equal odds, in the order in which to try them. Half of the time,
    /// the leader is the first of the members.
    fn candidates(&mut self, with_workers: bool) -> Vec<String> {
        let stage = &self.scene.stage;
        let workers = with_workers && self.random.random();
        let mut names = if workers {
            &stage.workers
        } else {
            &stage.founders
        }
        .clone();
        names.shuffle(&mut self.random);
        if self.random.random() {
            let leader = self.scene.leader();
            names.sort_by_key(|name| Some(name) != leader.as_ref());
        }
        names
    }

    fn claim(&mut self, with_workers: bool) -> Option<Claim<'a>> {
        let stage = &self.scene.stage;
        self.candidates(with_workers)
            .iter()
            .find_map(|name| stage.claim(name))
    }

    async fn end(&mut self, signal: Signal, absence: Duration) -> Result<Hit> {
        let (stage, Some(claim)) = (&self.scene.stage, self.claim(true)) else {
            return Ok(None);
        };
        let ended = stage.stop(&claim.name, signal).await;
        sleep(absence).await;
        stage.start(&claim.name)?;
        Ok(ended.then(|| claim.name.clone()))
    }

    async fn freeze(&mut self) -> Hit {
        let (stage, claim) = (&self.scene.stage, self.claim(true)?);
        stage.signal(&claim.name, Signal::STOP);
        sleep(self.length).await;
        stage.signal(&claim.name, Signal::CONT);
        if stage.is_worker(&claim.name) {
            sleep(TIME_TO_WAKE).await;
        }
        Some(claim.name.clone())
    }

    async fn partition(&mut self, one_way: bool) -> Hit {
        let name = self.candidates(true).swap_remove(0);
        let peer = self
            .candidates(false)
            .into_iter()
            .find(|peer| *peer != name)?;
        let mut ends = [name.as_str(), [ANY, &peer].choose(&mut self.random)?];
        ends.shuffle(&mut self.random);
        let ([a, b], flow, network) = (ends, self.cut(), &self.scene.stage.network);
        match one_way {
            true => {
                self.hold(&[network.impose(a, b, flow)], format!("{a} to {b}"))
                    .await
            }
            false => {
                self.hold(&network.between(a, b, flow), format!("{a} and {b}"))
                    .await
            }
        }
    }

    async fn isolate_leader(&mut self) -> Hit {
        let (leader, flow, stage) = (self.scene.leader()?, self.cut(), &self.scene.stage);
        let peers = stage.members().into_iter().filter(|peer| *peer != leader);
        let rules = peers.flat_map(|peer| stage.network.between(&leader, &peer, flow));
        self.hold(&Vec::from_iter(rules), leader).await
    }

    async fn delay(&mut self) -> Hit {
        let name = self.candidates(true).swap_remove(0);
        let delay = Duration::from_millis(self.random.random_range(10..400));
        let rules = self
            .scene
            .stage
            .network
            .between(&name, ANY, Flow::Delay(delay));
        self.hold(&rules, format!("{name} by {delay:?}")).await
    }

    /// After a partition, connections are either broken or deliver what is long out of date.
    fn cut(&mut self) -> Flow {
        if self.random.random() {
            Flow::Drop
        } else {
            Flow::Hold
        }
    }

    /// Rules that no traffic met have had no effect.
    async fn hold(&self, rules: &[Arc<Rule>], target: String) -> Hit {
        sleep(self.length).await;
        rules
            .iter()
            .for_each(|rule| self.scene.stage.network.lift(rule));
        rules.iter().any(|rule| rule.hits() > 0).then_some(target)
    }

    async fn wipe(&mut self) -> Result<Hit> {
        let (stage, Some(claim)) = (&self.scene.stage, self.claim(false)) else {
            return Ok(None);
        };
        stage.stop(&claim.name, Signal::KILL).await;
        std::fs::remove_dir_all(stage.data_dir(&claim.name))?;
        stage.start(&claim.name)?;
        Ok(self.until_ready(&claim.name).await)
    }

    async fn grow_and_shrink(&mut self) -> Result<Hit> {
        let (stage, client) = (&self.scene.stage, &self.scene.client);
        let name = format!("m{}", stage.founders.len() + self.number + 1);
        stage.start(&name)?;
        let joined = self.until_ready(&name).await;
        sleep(self.length).await;
        // A member that learns of its removal exits.
        let _process = stage.dismiss(&name);
        let start = Instant::now();
        while let Err(error) = client.remove_member(&name).await {
            if error.kind() == ErrorKind::NotFound {
                break;
            }
            if start.elapsed() > PATIENCE {
                self.scene
                    .recorder
                    .mishap(format!("{name} could not be removed: {error}"));
                break;
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(joined)
    }

    async fn fall_behind(&mut self) -> Result<Hit> {
        let (stage, Some(claim)) = (&self.scene.stage, self.claim(false)) else {
            return Ok(None);
        };
        stage.stop(&claim.name, Signal::KILL).await;
        // Entries that change nothing, since the watchers must account for each revision.
        let store = self.scene.client.store();
        let filler = async || {
            for _ in 0..2 * SNAPSHOT_ENTRIES / FILLERS {
                while store.delete("nothing").await.is_err() {
                    sleep(LOOK_EVERY).await;
                }
            }
        };
        let _ = timeout(PATIENCE / 3, together((0..FILLERS).map(|_| filler()))).await;
        stage.start(&claim.name)?;
        let hit = self.until_ready(&claim.name).await;
        Ok(hit.filter(|name| stage.has_logged(name, "installing a snapshot")))
    }

    /// Waits until a member votes and has caught up.
    async fn until_ready(&self, member: &str) -> Hit {
        let start = Instant::now();
        while !self.scene.stage.has_logged(member, "this member is ready") {
            if start.elapsed() > PATIENCE {
                self.scene
                    .recorder
                    .mishap(format!("{member} was not ready after {PATIENCE:?}"));
                return None;
            }
            sleep(LOOK_EVERY).await;
        }
        Some(member.into())
    }
}
