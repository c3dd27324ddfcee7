//! `server`: runs one member, until a signal stops it or it fails.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::global::{Global, duration};
use super::security::{SecurityArgs, size};
use super::signals::Stop;
use crate::client::DEFAULT_ENDPOINT;
use crate::member::{Member, MemberOptions};
use crate::model::Name;
use crate::wire::dial::check_address;

/// The delay before the first warning that a member is not ready, and the interval between later ones.
const FIRST_WARNING_DELAY: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Args {
    /// This member's id, such as m1
    #[arg(long, env = "SHARDWRIGHT_ID")]
    id: String,
    /// Where it keeps its log and its state
    #[arg(long, env = "SHARDWRIGHT_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The one port for peers, workers, clients, the etcd API and HTTP [default: its entry in
    /// --members, or 127.0.0.1:7400]
    #[arg(long, env = "SHARDWRIGHT_LISTEN", value_name = "HOST:PORT", value_parser = host_port)]
    listen: Option<String>,
    /// Where others reach it [default: its entry in --members, or --listen]
    #[arg(long, env = "SHARDWRIGHT_ADVERTISE", value_name = "HOST:PORT", value_parser = host_port)]
    advertise: Option<String>,
    /// The initial members; give the same list to each of them [default: a cluster of one]
    #[arg(long, env = "SHARDWRIGHT_MEMBERS", value_name = "ID=HOST:PORT,...",
          value_delimiter = ',', value_parser = initial_member)]
    members: Vec<(String, String)>,
    /// Join the running cluster that has a member at this address
    #[arg(long, env = "SHARDWRIGHT_JOIN", value_name = "HOST:PORT", value_parser = host_port,
          conflicts_with = "members")]
    join: Option<String>,
    /// The zone that it runs in; `status` warns if losing one zone would cost the quorum
    #[arg(long, env = "SHARDWRIGHT_ZONE", value_parser = zone)]
    zone: Option<String>,
    /// A TOML file whose keys are these flags; flags and the environment override it. SIGHUP
    /// reloads its `log`
    #[arg(long, env = "SHARDWRIGHT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// How often the leader sends heartbeats [default: 50ms]
    #[arg(long, env = "SHARDWRIGHT_HEARTBEAT_INTERVAL", value_name = "DURATION",
          value_parser = duration, help_heading = "Raft")]
    heartbeat_interval: Option<Duration>,
    /// How long a follower waits for a heartbeat before it starts an election [default: 450ms]
    #[arg(long, env = "SHARDWRIGHT_ELECTION_TIMEOUT", value_name = "DURATION",
          value_parser = duration, help_heading = "Raft")]
    election_timeout: Option<Duration>,
    /// The number of log entries between snapshots [default: 200000]
    #[arg(long, env = "SHARDWRIGHT_SNAPSHOT_ENTRIES", value_name = "N",
          value_parser = clap::value_parser!(u64).range(1..), help_heading = "Raft")]
    snapshot_entries: Option<u64>,
    /// How long to keep the history's events [default: 30d]
    #[arg(long, env = "SHARDWRIGHT_HISTORY_AGE", value_name = "DURATION",
          value_parser = humantime::parse_duration, help_heading = "History")]
    history_age: Option<Duration>,
    /// How much disk the history may take [default: 1GiB]
    #[arg(long, env = "SHARDWRIGHT_HISTORY_SIZE", value_name = "SIZE",
          value_parser = size, help_heading = "History")]
    history_size: Option<usize>,
    #[command(flatten)]
    security: SecurityArgs,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let mut stop = Stop::listen_as_service()?;
    raise_open_file_limit();
    let member = Member::start(options(args, global)?).await?;
    let failure = tokio::select! {
        () = stop.requested() => None,
        error = serve(&member) => Some(error),
    };
    tokio::select! {
        () = member.shutdown() => {}
        () = stop.requested_again() => return Err(match failure {
            Some(error) => error.into(),
            None => anyhow!("stopped immediately by a second signal"),
        }),
    }
    tracing::info!("stopped");
    failure.map_or(Ok(()), |error| Err(error.into()))
}

async fn serve(member: &Member) -> crate::Error {
    let address = member.local_addr().map(tracing::field::display);
    tracing::info!(id = member.id(), address, "listening");
    tokio::select! {
        ready = member.ready() => {
            if ready.is_ok() {
                tracing::info!("this member is ready");
            }
        }
        () = warn_while_not_ready(member) => {}
    }
    member.failed().await
}

/// Logs a warning periodically, because a member that the others cannot reach gets no error itself. Never returns.
async fn warn_while_not_ready(member: &Member) {
    tokio::time::sleep(FIRST_WARNING_DELAY).await;
    loop {
        tracing::warn!(
            advertised = member.address(),
            "this member is not ready yet: unless it is catching up, check that a majority of the members is up \
             and can call it at its advertised address; the leader's log says why a call fails"
        );
        tokio::time::sleep(WARNING_INTERVAL).await;
    }
}

fn options(args: Args, global: &Global) -> Result<MemberOptions> {
    let listed = args.members.iter().find(|(id, _)| *id == args.id);
    let listen = args.listen.as_ref().or(listed.map(|(_, address)| address));
    let mut options = MemberOptions::new(&args.id, args.data_dir)
        .listen(listen.map_or(DEFAULT_ENDPOINT, String::as_str))
        .members(args.members)
        .security(args.security.security(&global.credentials)?);
    if let Some(address) = args.advertise {
        options = options.advertise(address);
    }
    if let Some(address) = args.join {
        options = options.join(address);
    }
    if let Some(zone) = args.zone {
        options = options.zone(zone);
    }
    if let Some(interval) = args.heartbeat_interval {
        options = options.heartbeat_interval(interval);
    }
    if let Some(timeout) = args.election_timeout {
        options = options.election_timeout(timeout);
    }
    if let Some(entries) = args.snapshot_entries {
        options = options.snapshot_entries(entries);
    }
    if let Some(age) = args.history_age {
        options = options.history_age(age);
    }
    if let Some(bytes) = args.history_size {
        options = options.history_size(bytes as u64);
    }
    Ok(options)
}

pub(super) fn initial_member(text: &str) -> Result<(String, String), &'static str> {
    const FORM: &str = "write each member as ID=HOST:PORT";
    let (id, address) = super::global::pair(text).map_err(|_| FORM)?;
    check_address(&address).map_err(|_| FORM)?;
    Ok((id, address))
}

/// Checked with the flags, so that a config file's error can name the line.
fn host_port(text: &str) -> Result<String, &'static str> {
    check_address(text.trim()).map_err(|_| "write one address, as HOST:PORT")?;
    Ok(text.trim().into())
}

fn zone(text: &str) -> Result<String, crate::Error> {
    Name::parse("zone", text.trim()).map(|zone| zone.to_string())
}

/// Each node and client takes a descriptor, and the usual soft limit is 1,024.
pub(super) fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
