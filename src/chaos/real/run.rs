//! One run from start to verdict: set up, faults under load, calm, judgement.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Serialize;
use tokio::sync::RwLock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::cluster::RecordedCluster;
use super::concurrently::concurrently;
use super::context::RunContext;
use super::options::{CLUSTER_TIMEOUT, LEASE, Options};
use super::record::{Raise, Record, Recorder};
use super::workload::clients::{self, CALL_TIMEOUT};
use super::workload::{digests, keys, operator};
use super::{evaluate, log_parser, schedule, stalls, timeline, upgrade};
use crate::chaos::checks::Verdict;
use crate::chaos::history::Event;
use crate::chaos::history::store::Response;
use crate::client::{Client, MemberRole, NodeState};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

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

/// Dropping the future ends every process.
pub(crate) async fn run(options: &Options, show: impl Fn(Progress)) -> Result<Report> {
    let recorder = Arc::new(Recorder::new());
    let cluster = RecordedCluster::new(options, recorder.clone())?;
    let client = Client::new(cluster.endpoints())?;
    let context = RunContext {
        cluster,
        recorder,
        client,
        calm: CancellationToken::new(),
        writes: RwLock::default(),
    };
    let on_members_disk = File::create(context.cluster.data_dir("probe"))?;
    stalls::measure(&context.recorder, on_members_disk)?;
    set_up(&context).await?;
    let readers = concurrently(clients::readers(&context)?);
    tokio::select! {
        ended = play(&context, options) => ended?,
        _ = async { tokio::join!(readers, tell(&context, show)) } => {}
    }
    context.cluster.kill_all();
    log_parser::collect(&context.cluster, &context.recorder);
    let record = context.recorder.with(std::mem::take);
    tokio::task::block_in_place(|| conclude(&record, &context.cluster, options))
}

async fn set_up(context: &RunContext) -> Result<()> {
    let cluster = &context.cluster;
    if cluster.has_two_binaries() {
        upgrade::mix_binaries(cluster);
    }
    for name in cluster.initial_members().iter().chain(cluster.workers()) {
        cluster.start(name)?;
    }
    if !context
        .until(async || all_workers_are_up(context).await)
        .await
    {
        match context.recorder.with(|record| record.failures.pop()) {
            Some((_, failure)) => bail!("{failure}"),
            None => bail!(
                "the workers did not join: each must register as $SHARDWRIGHT_NODE at $SHARDWRIGHT_ENDPOINTS"
            ),
        }
    }
    let client = context.client.with_timeout(CLUSTER_TIMEOUT);
    let version = client.status().await?.version.in_force;
    operator::set_up(&client).await?;
    let now_ms = context.recorder.now_ms();
    context
        .recorder
        .with(|record| (record.first_version, record.lease_set_ms) = (version, now_ms));
    client
        .wait(None, CLUSTER_TIMEOUT)
        .await
        .context("before any fault")
}

async fn all_workers_are_up(context: &RunContext) -> bool {
    context.cluster.reap();
    let nodes = context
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
    context.cluster.workers().iter().all(is_up)
}

async fn tell(context: &RunContext, show: impl Fn(Progress)) {
    let start = Instant::now();
    loop {
        let elapsed = (!context.calm.is_cancelled()).then(|| start.elapsed());
        show(Progress {
            elapsed,
            ..context.recorder.with(|record| totals(record))
        });
        sleep(5 * POLL_INTERVAL).await;
    }
}

fn totals(record: &Record) -> Progress {
    Progress {
        elapsed: None,
        faults: record.faults.len(),
        calls: record.calls.len(),
    }
}

async fn play(context: &RunContext, options: &Options) -> Result<()> {
    let mut seeds = StdRng::seed_from_u64(options.seed);
    let faults = schedule::run(context, options, StdRng::from_rng(&mut seeds));
    let faults = async {
        let _calm = context.calm.clone().drop_guard();
        faults.await?;
        // Overlapping faults can leave a short run no time in which the cluster answers.
        let answered = |record: &mut Record| has_each_kind_of_answer(record);
        context
            .until(async || context.recorder.with(answered))
            .await;
        anyhow::Ok(())
    };
    let writers = concurrently(clients::writers(context, seeds)?);
    tokio::join!(faults, writers).0?;
    context.recorder.note(Event::Calm);
    settle(context).await;
    let contents = keys::contents(context).await.ok();
    let revision = contents.as_ref().map_or(0, |contents| contents.revision);
    let compared = digests::compare_all(context).await;
    context
        .recorder
        .with(|record| (record.contents, record.digests_compared) = (contents, compared));
    let all_watched = |record: &mut Record| {
        let mut watches = record.watches.iter();
        watches.all(|watch| watch.last().map_or(1, |last| last.change.revision) >= revision)
    };
    context
        .until(async || context.recorder.with(all_watched))
        .await;
    Ok(())
}

fn has_each_kind_of_answer(record: &Record) -> bool {
    let answers = || record.calls.iter().map(|call| call.answer);
    answers().any(|answer| matches!(answer, Response::Read { found: Some(_) }))
        && answers().any(|answer| matches!(answer, Response::Deleted { count: 2.., .. }))
        && record.commits.iter().any(|commit| commit.accepted)
}

/// Waits for the cluster to settle, and then changes its leader, which must move nothing.
async fn settle(context: &RunContext) {
    // A lease that lapsed under the last fault is yet to be noticed.
    sleep(LEASE).await;
    let all_up = context
        .until(async || all_workers_are_up(context).await)
        .await;
    let blockers = match context
        .client
        .wait_with(None, if all_up { CLUSTER_TIMEOUT } else { LEASE }, |_| {})
        .await
    {
        Ok(progress) if !progress.settled => {
            progress.blockers.iter().map(ToString::to_string).collect()
        }
        Ok(_) if all_up => {
            context.recorder.note(Event::Settled);
            if !context.until(async || change_leader(context).await).await {
                context
                    .recorder
                    .fail("the settled cluster would not change its leader".into());
            }
            // Long enough for a lease to end that the new leader fails to renew.
            return sleep(LEASE + LEASE / 4).await;
        }
        Ok(_) => vec!["not every worker has rejoined".to_owned()],
        Err(error) => vec![error.to_string()],
    };
    context.recorder.note(Event::Unsettled { blockers });
}

/// Returns whether a follower became the leader.
async fn change_leader(context: &RunContext) -> bool {
    let members = context.client.members().await.unwrap_or_default();
    let Some(next) = members
        .iter()
        .find(|member| member.role == MemberRole::Follower)
    else {
        return false;
    };
    let outcome = context.client.transfer_leader(&next.id).await;
    context.recorder.note(Event::Command {
        command: format!("transfer-leader {}", next.id).into(),
        error: outcome.as_ref().err().map(|error| error.message().into()),
    });
    outcome.is_ok()
}

fn conclude(record: &Record, cluster: &RecordedCluster, options: &Options) -> Result<Report> {
    let verdicts = evaluate::verdicts(record, cluster);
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
        .filter(|call| matches!(call.answer, Response::Written { .. }));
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
