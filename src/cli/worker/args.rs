//! The flags of `worker`.

use std::path::PathBuf;
use std::time::Duration;

use super::child::release_timeout_for_kill;
use super::credentials::CredentialVariables;
use super::meter::Meter;
use crate::cli::amounts::name_and_amount;
use crate::cli::global::{duration, pair};
use crate::model::limits;
use crate::worker::{Worker, WorkerBuilder};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The node's stable id
    #[arg(long)]
    id: String,
    /// The service that it runs; it gets only the work of that service's collections
    #[arg(long, default_value = "default")]
    service: String,
    /// Where routers reach this node
    #[arg(long, value_name = "ADDR")]
    address: Option<String>,
    /// `data` owns channels; `query` holds readers and segments
    #[arg(
        long,
        value_name = "ROLE,...",
        value_delimiter = ',',
        default_value = "data,query"
    )]
    roles: Vec<Role>,
    /// A label that groups can filter by; repeat for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Run as a streaming node, which is preferred for readers and gets no segments
    #[arg(long)]
    streaming: bool,
    /// The node's capacity, relative to other nodes
    #[arg(long, value_name = "N", default_value_t = 1)]
    capacity: u32,
    /// The most rows of segments to hold
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,
    /// How much the node has of a resource, such as cpu=8 or memory=16Gi; up to 16 of them. With --exec, each child's
    /// `cpu` (in cores) and `memory` (in bytes) are measured and reported, if they are declared here
    #[arg(long = "resource", value_name = "NAME=AMOUNT", num_args = 1.., value_delimiter = ',', value_parser = name_and_amount)]
    resources: Vec<(String, f64)>,
    /// On SIGTERM, wait this long for other nodes to take over
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    drain_timeout: Duration,
    /// How long an owner may take to let go while its lease is renewed: for an --exec child, the time between SIGTERM
    /// and SIGKILL [default: one lease]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(super) release_timeout: Option<Duration>,
    /// Keep a lock file in this local directory, so that a worker which is started again after a crash can prove that
    /// its predecessor is gone, and need not wait out its lease
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Serve /healthz, /readyz and /metrics over HTTP on this address
    #[arg(long, value_name = "ADDR")]
    pub(super) health: Option<String>,
    /// Make SIGTERM mean that the node is back within this time of its exit: its share is kept for it until then
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    restart_grace: Option<Duration>,
    /// Keep this shell command running for each owned channel, with SHARDWRIGHT_COLLECTION, _CHANNEL, _OWNER_TOKEN
    /// and _CHECKPOINT set
    #[arg(long, value_name = "CMD")]
    pub(super) exec: Option<String>,
    /// Count a channel as served only once its child has written to descriptor 3 (`echo >&3`), and fail it if that
    /// takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "exec")]
    pub(super) ready_timeout: Option<Duration>,
    /// Run this shell command on each load and release, with SHARDWRIGHT_EVENT and _KIND set too; a non-zero exit
    /// fails the load
    #[arg(long, value_name = "CMD")]
    pub(super) hook: Option<String>,
    /// Run this shell command to warm up for owning a channel. SHARDWRIGHT_EVENT is `prepare`, then `catch-up` at each
    /// newer checkpoint of a standby, and `discard` if no load follows; a non-zero exit fails the first two
    #[arg(long, value_name = "CMD")]
    pub(super) prepare_hook: Option<String>,
    /// Say that the commands of --exec and the hooks understand channels that split and merge: they heed
    /// SHARDWRIGHT_RANGE, _SUCCEEDS and _INHERITED. A worker with no such command needs no flag
    #[arg(long)]
    ranges: bool,
    /// Run N nodes, ID-1 to ID-N, in this process
    #[arg(long, value_name = "N", help_heading = "Testing", value_parser = clap::value_parser!(u32).range(1..=limits::NODES as i64))]
    count: Option<u32>,
    /// Make each load, and each preparation of an owner or a standby, take this long
    #[arg(long, value_name = "DURATION", help_heading = "Testing", value_parser = duration)]
    pub(super) load_delay: Option<Duration>,
    /// Fail the loads whose COLLECTION, COLLECTION/CHANNEL, SEGMENT, COLLECTION/SEGMENT or kind matches; `*` and `?`
    /// are wildcards
    #[arg(long, value_name = "PATTERN", help_heading = "Testing")]
    pub(super) fail_loads: Option<String>,
    /// Report owners' use from this JSON file of {"C/CHANNEL": {NAME: AMOUNT}}, which is read twice a second
    #[arg(long, value_name = "FILE", help_heading = "Testing")]
    pub(super) loads: Option<PathBuf>,
    #[command(flatten)]
    pub(super) credentials: CredentialVariables,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    Data,
    Query,
}

impl Args {
    pub(super) fn ids(&self) -> Vec<String> {
        match self.count {
            None => vec![self.id.clone()],
            Some(count) => (1..=count).map(|n| format!("{}-{n}", self.id)).collect(),
        }
    }

    pub(super) fn meter(&self) -> Meter {
        let measures = self.loads.is_none();
        let declares = |resource| self.resources.iter().any(|(name, _)| name == resource);
        Meter {
            cpu: measures && declares("cpu"),
            memory: measures && declares("memory"),
        }
    }

    pub(super) fn builder(&self, id: &str) -> WorkerBuilder {
        let runs_commands =
            self.exec.is_some() || self.hook.is_some() || self.prepare_hook.is_some();
        let mut builder = Worker::builder(id)
            .ranges(self.ranges || !runs_commands)
            .service(&self.service)
            .address(self.address.clone().unwrap_or_default())
            .data(self.roles.contains(&Role::Data))
            .query(self.roles.contains(&Role::Query))
            .capacity(self.capacity)
            .drain_timeout(self.drain_timeout)
            .calls_may_block(false);
        if let Some(dir) = &self.state_dir {
            builder = builder.state_dir(dir);
        }
        if let Some(timeout) = self.release_timeout {
            builder = builder.release_timeout(match self.exec {
                Some(_) => release_timeout_for_kill(timeout),
                None => timeout,
            });
        }
        if let Some(grace) = self.restart_grace {
            builder = builder.restart_grace(grace);
        }
        if self.streaming {
            builder = builder.streaming();
        }
        if let Some(rows) = self.max_rows {
            builder = builder.max_rows(rows);
        }
        for (name, amount) in &self.resources {
            builder = builder.resource(name, *amount);
        }
        self.labels
            .iter()
            .fold(builder, |builder, (key, value)| builder.label(key, value))
    }
}
