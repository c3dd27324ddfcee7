//! Injects each kind of fault, undoes it, and finds out whether it took effect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tokio::time::{sleep, timeout};

use super::cluster::{Claim, SNAPSHOT_ENTRIES, ZONES};
use super::concurrently::concurrently;
use super::context::RunContext;
use super::fault::Fault;
use super::options::CLUSTER_TIMEOUT;
use super::record::Binary;
use super::{outages, rolls, upgrade};
use crate::ErrorKind;
use crate::testbed::{ANY, Flow, Rule, Signal};

/// A resumed worker needs this long to report what it lost, before another fault ends it.
const TIME_TO_RESUME: Duration = Duration::from_secs(2);
const FILLER_CLIENTS: u64 = 40;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Injects one fault.
pub(super) struct Injector<'a> {
    pub ctx: &'a RunContext,
    pub random: StdRng,
    pub length: Duration,
    /// Whether members may run the old binary.
    pub mixed_members: bool,
}

/// What a fault that took effect was aimed at.
struct Impact {
    target: String,
    /// The processes that it affected.
    harmed: Vec<String>,
}

impl Impact {
    fn of(name: &str) -> Self {
        Self {
            target: name.into(),
            harmed: vec![name.into()],
        }
    }
}

impl<'a> Injector<'a> {
    /// Injects a fault, undoes it, and records it if it took effect.
    pub async fn inject(&mut self, fault: Fault) -> Result<()> {
        let from_ms = self.ctx.recorder.now_ms();
        let impact = match fault {
            Fault::Kill => self.end(Signal::KILL, self.length).await?,
            Fault::Restart => self.end(Signal::TERM, Duration::ZERO).await?,
            Fault::Freeze => {
                self.freeze().await;
                None
            }
            Fault::Partition | Fault::OneWay => self.partition(fault == Fault::OneWay).await,
            Fault::IsolateLeader => self.isolate_leader().await,
            Fault::Delay => self.delay().await,
            Fault::Wipe => self.wipe().await?,
            Fault::Membership => self.grow_and_shrink().await?,
            Fault::Snapshot => self.fall_behind().await?,
            Fault::Upgrade => return self.change_binaries(Binary::New).await,
            Fault::Rollback => return self.change_binaries(Binary::Old).await,
            Fault::Roll => self.roll().await?,
            Fault::BadRoll => self.bad_roll().await?,
            Fault::Crash => {
                let name = self.shuffled(self.ctx.cluster.workers()).swap_remove(0);
                return outages::crash(self.ctx, &name).await;
            }
            Fault::KillZone | Fault::PartitionZone => {
                let zone = ZONES[self.random.random_range(0..ZONES.len())];
                let cut = (fault == Fault::PartitionZone).then(|| self.cut());
                return outages::lose_zone(self.ctx, zone, cut, sleep(self.length)).await;
            }
            Fault::CrashLoop => return outages::crash_loop(self.ctx, sleep(self.length)).await,
        };
        if let Some(Impact { target, harmed }) = impact {
            self.ctx.recorder.fault(fault, target, harmed, from_ms);
        }
        Ok(())
    }

    /// Members or workers with equal odds, in the order in which to try them. Half of the time,
    /// the leader is the first of the members.
    fn candidates(&mut self, with_workers: bool) -> Vec<String> {
        let cluster = &self.ctx.cluster;
        match with_workers && self.random.random() {
            true => self.shuffled(&cluster.all_workers()),
            false => self.shuffled(cluster.initial_members()),
        }
    }

    fn shuffled(&mut self, names: &[String]) -> Vec<String> {
        let mut names = names.to_vec();
        names.shuffle(&mut self.random);
        if self.random.random() {
            let leader = self.ctx.leader();
            names.sort_by_key(|name| Some(name) != leader.as_ref());
        }
        names
    }

    fn claim(&mut self, with_workers: bool) -> Option<Claim<'a>> {
        let cluster = &self.ctx.cluster;
        self.candidates(with_workers)
            .iter()
            .find_map(|name| cluster.claim(name))
    }

    async fn end(&mut self, signal: Signal, downtime: Duration) -> Result<Option<Impact>> {
        let (cluster, Some(claim)) = (&self.ctx.cluster, self.claim(true)) else {
            return Ok(None);
        };
        let ended = cluster.stop(&claim.name, signal).await;
        sleep(downtime).await;
        cluster.start(&claim.name)?;
        Ok(ended.then(|| Impact::of(&claim.name)))
    }

    /// Restarts a member, and then a worker, on `binary`: one time in three after SIGKILL.
    async fn change_binaries(&mut self, binary: Binary) -> Result<()> {
        let cluster = &self.ctx.cluster;
        let members = self.mixed_members.then_some(cluster.initial_members());
        let workers = (!cluster.has_custom_workers()).then_some(cluster.workers());
        for names in members.into_iter().chain(workers) {
            let signal = match self.random.random_ratio(1, 3) {
                true => Signal::KILL,
                false => Signal::TERM,
            };
            let mut names = self.shuffled(names);
            names.retain(|name| cluster.binary(name) != binary);
            if let Some(claim) = names.iter().find_map(|name| cluster.claim(name)) {
                upgrade::change_binary(self.ctx, &claim, binary, signal).await?;
            }
        }
        Ok(())
    }

    async fn roll(&mut self) -> Result<Option<Impact>> {
        let nodes = self.shuffled(self.ctx.cluster.workers());
        let harmed = rolls::roll(self.ctx, nodes, 2 * self.length).await?;
        let target = harmed.join(", ");
        Ok((!harmed.is_empty()).then_some(Impact { target, harmed }))
    }

    async fn bad_roll(&mut self) -> Result<Option<Impact>> {
        let cluster = &self.ctx.cluster;
        let nodes = self.shuffled(cluster.workers());
        let Some(claim) = nodes.iter().find_map(|name| cluster.claim(name)) else {
            return Ok(None);
        };
        let deployed = rolls::deploy_bad_version(self.ctx, &claim, self.length, false).await?;
        Ok(deployed.then(|| Impact::of(&claim.name)))
    }

    /// Records the fault itself, because a worker stays claimed for a while after it resumes.
    async fn freeze(&mut self) {
        let (cluster, recorder) = (&self.ctx.cluster, &self.ctx.recorder);
        let Some(claim) = self.claim(true) else {
            return;
        };
        let (Impact { target, harmed }, from_ms) = (Impact::of(&claim.name), recorder.now_ms());
        cluster.signal(&claim.name, Signal::STOP);
        sleep(self.length).await;
        cluster.signal(&claim.name, Signal::CONT);
        recorder.fault(Fault::Freeze, target, harmed, from_ms);
        if cluster.is_worker(&claim.name) {
            sleep(TIME_TO_RESUME).await;
        }
    }

    async fn partition(&mut self, one_way: bool) -> Option<Impact> {
        let name = self.candidates(true).swap_remove(0);
        let members = self.candidates(false);
        let peer = members.into_iter().find(|peer| *peer != name)?;
        let other = *[ANY, &peer].choose(&mut self.random)?;
        let mut ends = [name.as_str(), other];
        ends.shuffle(&mut self.random);
        let ([a, b], flow, cluster) = (ends, self.cut(), &self.ctx.cluster);
        let network = cluster.network();
        let (rules, target) = match one_way {
            true => (vec![network.impose(a, b, flow)], format!("{a} to {b}")),
            false => (network.between(a, b, flow).into(), format!("{a} and {b}")),
        };
        // A member is not impaired by losing its link to a worker.
        let mut harmed = vec![name.clone()];
        harmed.extend((other != ANY && !cluster.is_worker(&name)).then(|| other.to_owned()));
        self.hold(&rules, Impact { target, harmed }).await
    }

    async fn isolate_leader(&mut self) -> Option<Impact> {
        let (leader, flow, cluster) = (self.ctx.leader()?, self.cut(), &self.ctx.cluster);
        let peers = cluster.members().into_iter().filter(|peer| *peer != leader);
        let rules = peers.flat_map(|peer| cluster.network().between(&leader, &peer, flow));
        self.hold(&Vec::from_iter(rules), Impact::of(&leader)).await
    }

    async fn delay(&mut self) -> Option<Impact> {
        let name = self.candidates(true).swap_remove(0);
        let delay = Duration::from_millis(self.random.random_range(10..400));
        let network = self.ctx.cluster.network();
        let rules = network.between(&name, ANY, Flow::Delay(delay));
        let impact = Impact {
            target: format!("{name} by {delay:?}"),
            harmed: vec![name],
        };
        self.hold(&rules, impact).await
    }

    /// After a partition, connections are either broken, or deliver stale data.
    fn cut(&mut self) -> Flow {
        if self.random.random() {
            Flow::Drop
        } else {
            Flow::Hold
        }
    }

    /// Keeps the rules for the fault's length. Returns `None` if no traffic matched them.
    async fn hold(&self, rules: &[Arc<Rule>], impact: Impact) -> Option<Impact> {
        sleep(self.length).await;
        for rule in rules {
            self.ctx.cluster.network().lift(rule);
        }
        rules.iter().any(|rule| rule.hits() > 0).then_some(impact)
    }

    async fn wipe(&mut self) -> Result<Option<Impact>> {
        let (cluster, Some(claim)) = (&self.ctx.cluster, self.claim(false)) else {
            return Ok(None);
        };
        cluster.stop(&claim.name, Signal::KILL).await;
        std::fs::remove_dir_all(cluster.data_dir(&claim.name))?;
        cluster.start(&claim.name)?;
        Ok(self.until_ready(&claim.name).await)
    }

    async fn grow_and_shrink(&mut self) -> Result<Option<Impact>> {
        let (cluster, client) = (&self.ctx.cluster, &self.ctx.client);
        let name = cluster.unused_member_id();
        if self.mixed_members && self.random.random() {
            cluster.set_binary(&name, Binary::Old);
        }
        cluster.start(&name)?;
        let joined = self.until_ready(&name).await;
        sleep(self.length).await;
        // A member that learns of its removal exits.
        let _process = cluster.detach(&name);
        let start = Instant::now();
        while let Err(error) = client.remove_member(&name).await {
            if error.kind() == ErrorKind::NotFound {
                break;
            }
            if start.elapsed() > CLUSTER_TIMEOUT {
                self.ctx
                    .recorder
                    .fail(format!("{name} could not be removed: {error}"));
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(joined)
    }

    async fn fall_behind(&mut self) -> Result<Option<Impact>> {
        let (cluster, Some(claim)) = (&self.ctx.cluster, self.claim(false)) else {
            return Ok(None);
        };
        cluster.stop(&claim.name, Signal::KILL).await;
        // These entries change no key, because the check of watches must explain each revision.
        let store = self.ctx.client.store();
        let filler = async || {
            for _ in 0..2 * SNAPSHOT_ENTRIES / FILLER_CLIENTS {
                while store.delete("nothing").await.is_err() {
                    sleep(POLL_INTERVAL).await;
                }
            }
        };
        let _ = timeout(
            CLUSTER_TIMEOUT / 3,
            concurrently((0..FILLER_CLIENTS).map(|_| filler())),
        )
        .await;
        cluster.start(&claim.name)?;
        let impact = self.until_ready(&claim.name).await;
        Ok(impact.filter(|_| cluster.has_logged(&claim.name, "installing a snapshot")))
    }

    async fn until_ready(&self, member: &str) -> Option<Impact> {
        let ready = self.ctx.cluster.until_ready(member).await;
        ready.then(|| Impact::of(member))
    }
}
