//! One run from start to verdict: set up, faults under load, calm, judgement.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Serialize;
use tokio::sync::RwLock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::record::{Raise, Record, Recorder};
use super::stage::Stage;
use super::together::together;
use super::workload::clients::{self, CALL_TIMEOUT};
use super::workload::{digests, keys, operator};
use super::{Fault, judge, schedule, stalls, timeline, upgrade, witness};
use crate::chaos::checks::Verdict;
use crate::chaos::history::Event;
use crate::chaos::history::store::Answer;
use crate::client::{Client, MemberRole, NodeState};

pub(super) const LEASE: Duration = Duration::from_secs(3);
/// How long the cluster may take over anything that it must do.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Options {
    pub seed: u64,
    /// How long faults go on beginning.
    pub duration: Duration,
    pub faults: Vec<Fault>,
    pub members: u8,
    pub workers: u8,
    pub old_binary: Option<PathBuf>,
    pub worker_command: Option<String>,
    pub out: PathBuf,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Progress {
    /// How far the faults have come. `None` before and after them.
    #[serde(skip)]
    pub elapsed: Option<Duration>,
    pub faults: usize,
    pub calls: usize,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub seed: u64,
    pub passed: bool,
    pub verdicts: Vec<Verdict>,
    #[serde(flatten)]
    pub totals: Progress,
    pub acknowledged_writes: usize,
    /// How often the host held the run up.
    pub stalls: usize,
    pub raise: Option<Raise>,
    pub history: String,
    pub timeline: String,
}

/// What the parts of a run share.
pub(super) struct Scene {
    pub stage: Stage,
    pub recorder: Arc<Recorder>,
    pub client: Client,
    /// Cancelled when the last fault has been undone, and the clients have had answers.
    pub calm: CancellationToken,
    /// Whoever locks it for writing holds back the clients' next writes.
    pub writes: RwLock<()>,
}

impl Scene {
    /// Waits while writes are held back. Returns whether the faults still go on.
    pub async fn may_write(&self) -> bool {
        drop(self.writes.read().await);
        !self.calm.is_cancelled()
    }

    /// The leader as last seen.
    pub fn leader(&self) -> Option<String> {
        self.recorder
            .with(|record| record.leaders.last()?.leader.clone())
    }

    /// Waits for `holds`, for as long as the cluster may take. Returns whether it came to hold.
    pub async fn until(&self, mut holds: impl AsyncFnMut() -> bool) -> bool {
        let start = Instant::now();
        while !holds().await {
            if start.elapsed() > PATIENCE || self.recorder.with(|record| !record.mishaps.is_empty())
            {
                return false;
            }
            sleep(LOOK_EVERY).await;
        }
        true
    }

    async fn all_workers_are_up(&self) -> bool {
        self.stage.reap();
        let nodes = self
            .client
            .with_timeout(CALL_TIMEOUT)
            .nodes()
            .await
            .unwrap_or_default();
        let is_up = |id: &String| {
            nodes
                .iter()
                .any(|node| node.id == *id && node.state == NodeState::Up)
        };
        self.stage.workers.iter().all(is_up)
    }
}

/// Dropping the future ends every process.
pub(crate) async fn run(options: &Options, show: impl Fn(Progress)) -> Result<Report> {
    let recorder = Arc::new(Recorder::new());
    let stage = Stage::new(options, recorder.clone())?;
    let client = Client::new(stage.endpoints()?)?;
    let scene = Scene {
        stage,
        recorder,
        client,
        calm: CancellationToken::new(),
        writes: RwLock::default(),
    };
    let on_members_disk = File::create(scene.stage.data_dir("probe"))?;
    stalls::measure(&scene.recorder, on_members_disk)?;
    set_up(&scene).await?;
    let readers = together(clients::readers(&scene)?);
    tokio::select! {
        ended = play(&scene, options) => ended?,
        _ = async { tokio::join!(readers, tell(&scene, show)) } => {}
    }
    scene.stage.kill_all();
    witness::collect(&scene.stage, &scene.recorder);
    let record = scene.recorder.with(std::mem::take);
    tokio::task::block_in_place(|| conclude(&record, &scene.stage, options))
}

async fn set_up(scene: &Scene) -> Result<()> {
    let stage = &scene.stage;
    if stage.has_two_binaries() {
        upgrade::mix_binaries(stage);
    }
    for name in stage.founders.iter().chain(&stage.workers) {
        stage.start(name)?;
    }
    if !scene.until(async || scene.all_workers_are_up().await).await {
        match scene.recorder.with(|record| record.mishaps.pop()) {
            Some((_, mishap)) => bail!("{mishap}"),
            None => bail!(
                "the workers did not join: each must register as $SHARDWRIGHT_NODE at $SHARDWRIGHT_ENDPOINTS"
            ),
        }
    }
    let client = scene.client.with_timeout(PATIENCE);
    let version = client.status().await?.version.in_force;
    operator::set_up(&client).await?;
    let now_ms = scene.recorder.now_ms();
    scene
        .recorder
        .with(|record| (record.first_version, record.lease_set_ms) = (version, now_ms));
    client
        .wait(None, PATIENCE)
        .await
        .context("before any fault")
}

async fn tell(scene: &Scene, show: impl Fn(Progress)) {
    let start = Instant::now();
    loop {
        let elapsed = (!scene.calm.is_cancelled()).then(|| start.elapsed());
        show(Progress {
            elapsed,
            ..scene.recorder.with(|record| totals(record))
        });
        sleep(5 * LOOK_EVERY).await;
    }
}

fn totals(record: &Record) -> Progress {
    Progress {
        elapsed: None,
        faults: record.faults.len(),
        calls: record.calls.len(),
    }
}

async fn play(scene: &Scene, options: &Options) -> Result<()> {
    let mut seeds = StdRng::seed_from_u64(options.seed);
    let faults = schedule::run(scene, options, StdRng::from_rng(&mut seeds));
    let faults = async {
        let _calm = scene.calm.clone().drop_guard();
        faults.await?;
        // Overlapping faults can leave a short run no time in which the cluster answers.
        let answered = |record: &mut Record| has_each_kind_of_answer(record);
        scene.until(async || scene.recorder.with(answered)).await;
        anyhow::Ok(())
    };
    let writers = together(clients::writers(scene, seeds)?);
    tokio::join!(faults, writers).0?;
    scene.recorder.note(Event::Calm);
    settle(scene).await;
    let contents = keys::contents(scene).await.ok();
    let revision = contents.as_ref().map_or(0, |contents| contents.revision);
    let compared = digests::compare_all(scene).await;
    scene
        .recorder
        .with(|record| (record.contents, record.digests_compared) = (contents, compared));
    let all_watched = |record: &mut Record| {
        let mut watches = record.watches.iter();
        watches.all(|watch| watch.last().map_or(1, |last| last.change.revision) >= revision)
    };
    scene.until(async || scene.recorder.with(all_watched)).await;
    Ok(())
}

fn has_each_kind_of_answer(record: &Record) -> bool {
    let answers = || record.calls.iter().map(|call| call.answer);
    answers().any(|answer| matches!(answer, Answer::Read { found: Some(_) }))
        && answers().any(|answer| matches!(answer, Answer::Deleted { count: 2.., .. }))
        && record.commits.iter().any(|commit| commit.accepted)
}

/// Waits for the cluster to settle, and then changes its leader, which must move nothing.
async fn settle(scene: &Scene) {
    // A lease that lapsed under the last fault is yet to be noticed.
    sleep(LEASE).await;
    let all_up = scene.until(async || scene.all_workers_are_up().await).await;
    let blockers = match scene
        .client
        .wait_with(None, if all_up { PATIENCE } else { LEASE }, |_| {})
        .await
    {
        Ok(progress) if !progress.settled => {
            progress.blockers.iter().map(ToString::to_string).collect()
        }
        Ok(_) if all_up => {
            scene.recorder.note(Event::Settled);
            if !scene.until(async || change_leader(scene).await).await {
                scene
                    .recorder
                    .mishap("the settled cluster would not change its leader".into());
            }
            // Long enough for a lease to end that the new leader fails to renew.
            return sleep(LEASE + LEASE / 4).await;
        }
        Ok(_) => vec!["not every worker has rejoined".to_owned()],
        Err(error) => vec![error.to_string()],
    };
    scene.recorder.note(Event::Unsettled { blockers });
}

/// Returns whether a follower became the leader.
async fn change_leader(scene: &Scene) -> bool {
    let members = scene.client.members().await.unwrap_or_default();
    let Some(next) = members
        .iter()
        .find(|member| member.role == MemberRole::Follower)
    else {
        return false;
    };
    let outcome = scene.client.transfer_leader(&next.id).await;
    scene.recorder.note(Event::Command {
        command: format!("transfer-leader {}", next.id).into(),
        error: outcome.as_ref().err().map(|error| error.message().into()),
    });
    outcome.is_ok()
}

fn conclude(record: &Record, stage: &Stage, options: &Options) -> Result<Report> {
    let verdicts = judge::verdicts(record, stage);
    let [history, timeline] = ["history.json", "timeline.html"].map(|name| options.out.join(name));
    let write = || {
        let mut file = BufWriter::new(File::create(&history)?);
        serde_json::to_writer(&mut file, record)?;
        file.flush()?;
        fs::write(&timeline, timeline::page(record, options.seed, &verdicts))
    };
    write().with_context(|| format!("cannot write to {}", options.out.display()))?;
    let written = record
        .calls
        .iter()
        .filter(|call| matches!(call.answer, Answer::Written { .. }));
    Ok(Report {
        seed: options.seed,
        passed: verdicts.iter().all(|verdict| verdict.violation.is_none()),
        verdicts,
        totals: totals(record),
        acknowledged_writes: written.count(),
        stalls: record.stalls.len(),
        raise: record.raise,
        history: history.display().to_string(),
        timeline: timeline.display().to_string(),
    })
}
