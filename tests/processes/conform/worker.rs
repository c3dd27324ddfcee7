//! A worker that is written from docs/worker-protocol.md, with none of the library's code. It has at most one flaw.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, mem, process};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::transport::Endpoint;

use pb::leader_message::Message as FromLeader;
use pb::node_message::Message as ToLeader;
use pb::placement_client::PlacementClient;
use pb::workers_client::WorkersClient;
use pb::{AssignmentKind, ReportStatus};

#[allow(dead_code, clippy::all, reason = "generated")]
mod pb {
    tonic::include_proto!("shardwright.v1");
}

const TICK: Duration = Duration::from_millis(20);
const LOAD_MS: u64 = 40;
/// For the flaw that shows only if a release finds its load running. On a busy machine the release can come late.
const SLOW_LOAD_MS: u64 = 800;
/// How long the work of a flawed worker goes on after it has said otherwise. No stall of the machine hides that.
const OVERRUN_MS: u64 = 3000;
/// In the working directory.
const LAST_PROCESS: &str = "last-process";

struct Held {
    load: pb::Load,
    status: ReportStatus,
    loaded_at: u64,
}

struct Stream {
    outgoing: mpsc::UnboundedSender<pb::NodeMessage>,
    incoming: BoxStream<'static, Result<pb::LeaderMessage, Status>>,
    is_welcomed: bool,
    has_commands: bool,
    /// When the oldest message without a response was sent.
    waits_since: Option<u64>,
    last_sent: u64,
}

#[derive(Default)]
struct Node {
    flaw: String,
    endpoints: Vec<String>,
    hello: pb::Hello,
    stream: Option<Stream>,
    lease_ms: u64,
    lease_end: Option<u64>,
    last_commands: (u64, u64),
    held: BTreeMap<u64, Held>,
    said_goodbye: bool,
    /// These serve only flaws: work that goes on until a time, owners that were lost, and ticks since the lease ended.
    overrunning: Vec<(u64, pb::Load)>,
    lost: Vec<pb::Load>,
    idle_ticks: u32,
    /// Likewise: whether no welcome has come since a stream failed, and when a lost owner last committed.
    is_backing_off: bool,
    last_commit: u64,
}

/// Stamps are times of day too, which is good enough for a test.
fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// It ends the process when it is done.
pub async fn run(flaw: String) {
    // The test runner may have left a line unfinished.
    print_line("");
    let mut stop = signal(SignalKind::terminate()).unwrap();
    let mut node = Node::new(flaw);
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some(message) = async { Some(node.stream.as_mut()?.incoming.next().await) } => match message {
                Some(Ok(message)) => node.receive(message.message),
                _ => node.stream_ended(),
            },
            _ = stop.recv() => node.stop(),
            _ = ticks.tick() => node.tick(),
        }
    }
}

impl Node {
    fn new(flaw: String) -> Self {
        let endpoints = env::var("SHARDWRIGHT_ENDPOINTS").unwrap();
        let mut hello = pb::Hello {
            node: env::var("SHARDWRIGHT_NODE").unwrap(),
            incarnation: if flaw == "fixed-incarnation" {
                1
            } else {
                now() * 1000
            },
            data: true,
            query: true,
            supported_version: 2,
            ranges: true,
            ..Default::default()
        };
        if flaw == "claims-a-predecessor-without-a-lock"
            && let Ok(last) = fs::read(LAST_PROCESS)
        {
            let (cluster_id, epoch, incarnation) = serde_json::from_slice(&last).unwrap();
            hello.predecessors.push(pb::Predecessor {
                cluster_id,
                epoch,
                incarnation,
            });
        }
        Self {
            flaw,
            endpoints: endpoints.split(',').map(String::from).collect(),
            hello,
            lease_ms: 5000,
            ..Default::default()
        }
    }

    fn has(&self, flaw: &str) -> bool {
        self.flaw == flaw
    }

    fn print(&self, event: &str, load: &pb::Load, at_ms: u64) {
        let mut range = load.range.unwrap_or_default();
        if self.has("takes-the-whole-range") {
            (range.first, range.last) = (0, u64::MAX);
        }
        let (first, last) = (
            format!("{:016x}", range.first),
            format!("{:016x}", range.last),
        );
        let kind = load.kind().as_str_name().replace("ASSIGNMENT_KIND_", "");
        let at_ms = if self.has("prints-seconds") {
            at_ms / 1000
        } else {
            at_ms
        };
        let line = json!({
            "at_ms": at_ms, "event": event, "kind": kind.to_lowercase(), "collection": load.collection,
            "channel": load.channel, "segment": load.segment, "token": load.token,
            "range": {"root": range.root, "roots": range.roots, "first": first, "last": last},
        });
        print_line(line);
    }

    fn send(&self, message: ToLeader) {
        if let Some(stream) = &self.stream {
            let message = Some(message);
            let _ = stream.outgoing.send(pb::NodeMessage { message });
        }
    }

    fn is_up(&self) -> bool {
        self.stream
            .as_ref()
            .is_some_and(|stream| stream.is_welcomed)
    }

    fn report(&self, id: u64) -> pb::Report {
        let held = self.held.get(&id);
        pb::Report {
            id,
            status: held
                .map_or(ReportStatus::Released, |held| held.status)
                .into(),
            version: held.map_or(0, |held| held.load.version),
            ..Default::default()
        }
    }

    fn send_report(&self, id: u64) {
        if self.is_up() {
            let reports = vec![self.report(id)];
            self.send(ToLeader::Reports(pb::Reports { reports }));
        }
    }

    fn send_holdings(&self) {
        let ids = self
            .held
            .keys()
            .filter(|_| !self.has("sends-empty-holdings"));
        let reports = ids.map(|&id| self.report(id)).collect();
        let holdings = pb::Holdings {
            reports,
            ..Default::default()
        };
        self.send(ToLeader::Holdings(holdings));
    }

    fn endpoint(&self) -> Endpoint {
        Endpoint::from_shared(format!("http://{}", self.endpoints[0])).unwrap()
    }

    fn connect(&mut self) {
        let turns = usize::from(!self.has("knows-one-member"));
        self.endpoints.rotate_left(turns);
        let endpoint = self.endpoint();
        let (outgoing, queue) = mpsc::unbounded_channel();
        let attach = async move {
            let mut client = WorkersClient::new(endpoint.connect_lazy());
            let response = client.attach(UnboundedReceiverStream::new(queue)).await;
            response.map(tonic::Response::into_inner)
        };
        self.stream = Some(Stream {
            outgoing,
            incoming: stream::once(attach).try_flatten().boxed(),
            is_welcomed: false,
            has_commands: false,
            waits_since: Some(now()),
            last_sent: now(),
        });
        self.hello.incarnation += u64::from(self.has("new-incarnation-for-each-stream"));
        let mut hello = self.hello.clone();
        hello.stamp = now();
        hello.stopping &= !self.has("forgets-that-it-is-stopping");
        if self.has("forgets-the-cluster") {
            hello.cluster_id.clear();
        }
        self.send(ToLeader::Hello(hello));
        if self.has("sends-holdings-before-the-welcome") {
            self.send_holdings();
        }
    }

    fn stream_ended(&mut self) {
        if self.has("exits-with-its-stream") {
            process::exit(3);
        }
        self.stream = None;
        self.is_backing_off = true;
        if self.has("drops-its-work-with-its-stream") {
            self.release_all();
        }
    }

    fn stop(&mut self) {
        if self.has("exits-at-sigterm") {
            process::exit(0);
        }
        self.hello.stopping = true;
        if self.is_up() {
            self.send(ToLeader::Stopping(pb::Stopping {}));
        }
    }

    fn tick(&mut self) {
        if self.has("checks-the-lease-only-when-idle")
            && self.lease_end.is_some_and(|end| end <= now())
        {
            self.idle_ticks += 1;
            if self.idle_ticks < 400 {
                return;
            }
        }
        self.check_lease();
        self.finish_loads();
        self.commit_for_lost_owners();
        let due = self.overrunning.extract_if(.., |(at, _)| *at <= now());
        for (_, load) in Vec::from_iter(due) {
            self.print("released", &load, now());
        }

        // Those that are found by a message on a stream must not miss it.
        let keeps_its_stream = [
            "stays-on-a-silent-stream",
            "counts-the-lease-from-arrival",
            "checks-the-lease-only-when-idle",
        ];
        let minds_silence = !keeps_its_stream.contains(&self.flaw.as_str());
        let (lease_ms, sends_heartbeats) = (self.lease_ms, !self.has("sends-no-heartbeats"));
        let Some(stream) = &mut self.stream else {
            if !self.said_goodbye || self.has("returns-after-a-dismissal") {
                self.connect();
            } else if self.overrunning.is_empty() {
                process::exit(0);
            }
            return;
        };
        let is_silent = stream
            .waits_since
            .is_some_and(|since| since + lease_ms / 4 <= now());
        if is_silent && (minds_silence || !stream.is_welcomed) {
            self.stream = None;
        } else if stream.is_welcomed && sends_heartbeats && stream.last_sent + lease_ms / 5 <= now()
        {
            let stamp = now();
            stream.last_sent = stamp;
            stream.waits_since.get_or_insert(stamp);
            self.send(ToLeader::Heartbeat(pb::Heartbeat { stamp }));
        }
    }

    fn commit_for_lost_owners(&mut self) {
        if !self.has("commits-after-its-lease") || now() < self.last_commit + 200 {
            return;
        }
        self.last_commit = now();
        if let Some(load) = self.lost.first() {
            let request = pb::CommitRequest {
                collection: load.collection.clone(),
                channel: load.channel,
                token: load.token.unwrap(),
                ..Default::default()
            };
            let mut client = PlacementClient::new(self.endpoint().connect_lazy());
            tokio::spawn(async move { client.commit(request).await.is_ok() });
        }
    }

    fn check_lease(&mut self) {
        if self.is_backing_off && self.has("ignores-the-lease-in-back-off") {
            return;
        }
        let delay = if self.has("notices-a-lost-lease-late") {
            2 * OVERRUN_MS
        } else {
            0
        };
        if let Some(end) = self.lease_end.take_if(|end| *end + delay <= now()) {
            self.end_owners(if self.has("owns-until-it-notices") {
                now()
            } else {
                end
            });
            self.stream = None;
            if self.has("drops-readers-with-the-lease") {
                self.release_all();
            }
        }
    }

    fn end_owners(&mut self, at_ms: u64) {
        for (id, held) in mem::take(&mut self.held) {
            let is_spared =
                held.status == ReportStatus::Prepared && self.has("keeps-prepared-owners");
            let is_missed = !self.lost.is_empty() && self.has("ends-only-one-owner");
            if held.load.kind() != AssignmentKind::Owner || is_spared || is_missed {
                self.held.insert(id, held);
            } else if held.status == ReportStatus::Serving {
                self.print("lost", &held.load, at_ms);
                self.lost.push(held.load);
            }
        }
    }

    fn renew(&mut self, lease: pb::Lease) {
        let from = if self.has("counts-the-lease-from-arrival") {
            now()
        } else {
            lease.stamp
        };
        self.lease_ms = lease.length_ms;
        self.lease_end = self.lease_end.max(Some(from + lease.length_ms));
        if let Some(stream) = &mut self.stream {
            stream.waits_since = None;
        }
    }

    fn receive(&mut self, message: Option<FromLeader>) {
        if !self.has("checks-the-lease-only-when-idle") {
            self.check_lease();
        }
        match message {
            _ if self.stream.is_none() => {}
            Some(FromLeader::Welcome(welcome)) => self.on_welcome(welcome),
            Some(FromLeader::Lease(lease)) => self.renew(lease),
            Some(FromLeader::Commands(commands)) => self.on_commands(commands),
            Some(FromLeader::Drained(_) | FromLeader::Dismissed(_)) => {
                self.release_all();
                self.send(ToLeader::Goodbye(pb::Goodbye {}));
                self.said_goodbye = true;
            }
            None if self.has("drops-its-stream-at-an-unknown-message") => self.stream = None,
            _ => {}
        }
    }

    fn on_welcome(&mut self, welcome: pb::Welcome) {
        if welcome.epoch < self.hello.epoch && !self.has("follows-a-lower-epoch") {
            self.stream = None;
            return;
        }
        if welcome.epoch > self.hello.epoch {
            (self.hello.watermark, self.last_commands) = (None, (0, 0));
            if !self.has("keeps-owners-in-a-higher-epoch") {
                self.end_owners(now());
            }
        }
        if let (Some(own), Some(leaders)) = (self.hello.watermark, welcome.watermark) {
            let is_another = own.nonce != leaders.nonce && own.nonce != 0 && leaders.nonce != 0;
            let is_rival = own.term == leaders.term && is_another && !self.has("ignores-nonces");
            let is_ahead = own.term > leaders.term || own.token > leaders.token || is_rival;
            if is_ahead && !self.has("ignores-watermarks") {
                return self.refuse_leader();
            }
        }
        self.hello.watermark = welcome.watermark.or(self.hello.watermark);
        (self.hello.cluster_id, self.hello.epoch) = (welcome.cluster_id, welcome.epoch);
        if self.has("claims-a-predecessor-without-a-lock") {
            let this = json!([
                self.hello.cluster_id,
                self.hello.epoch,
                self.hello.incarnation
            ]);
            fs::write(LAST_PROCESS, this.to_string()).unwrap();
        }
        let mut lease = welcome.lease.unwrap();
        if self.has("counts-a-welcomes-lease-from-arrival") {
            lease.stamp = now();
        }
        self.renew(lease);
        self.is_backing_off = false;
        self.stream.as_mut().unwrap().is_welcomed = true;
        self.send_holdings();
        if self.hello.stopping {
            self.send(ToLeader::Stopping(pb::Stopping {}));
        }
        if self.has("resumes-lost-owners") {
            for load in mem::take(&mut self.lost) {
                self.print("acquired", &load, now());
            }
        }
    }

    fn refuse_leader(&mut self) {
        self.end_owners(now());
        self.stream = None;
    }

    fn on_commands(&mut self, commands: pb::Commands) {
        let term = if self.has("ignores-terms") {
            0
        } else {
            commands.term
        };
        let is_first = !mem::replace(&mut self.stream.as_mut().unwrap().has_commands, true);
        if (term, commands.sequence) <= self.last_commands && !self.has("obeys-every-batch") {
            if is_first
                && !self.has("ignores-terms")
                && !self.has("only-ignores-a-stale-first-batch")
            {
                self.refuse_leader();
            }
            return;
        }
        self.last_commands = (term, commands.sequence);
        let raises_token = !self.has("never-raises-its-watermark");
        let watermark = self.hello.watermark.get_or_insert_default();
        if commands.term > watermark.term {
            (watermark.term, watermark.nonce) = (commands.term, 0);
        }
        let tokens = commands.loads.iter().filter_map(|load| load.token);
        watermark.token = tokens
            .filter(|_| raises_token)
            .fold(watermark.token, u64::max);
        for id in commands.releases {
            if self.held.contains_key(&id) || !self.has("ignores-unknown-releases") {
                self.release(id, "reports-a-release-early");
                self.send_report(id);
            }
        }
        commands.loads.into_iter().for_each(|load| self.load(load));
    }

    fn load(&mut self, load: pb::Load) {
        let (id, reloads) = (load.id, self.has("loads-a-held-id-again"));
        match self.held.get_mut(&id) {
            Some(held) if held.load.token == load.token && !reloads => {
                held.load = load;
                self.send_report(id);
            }
            _ => {
                let held = Held {
                    load,
                    status: ReportStatus::Loading,
                    loaded_at: now()
                        + if self.has("finishes-a-cancelled-load") {
                            SLOW_LOAD_MS
                        } else {
                            LOAD_MS
                        },
                };
                self.held.insert(id, held);
            }
        }
    }

    fn finish_loads(&mut self) {
        let is_due = |held: &&Held| held.status == ReportStatus::Loading && held.loaded_at <= now();
        for load in Vec::from_iter(
            self.held
                .values()
                .filter(is_due)
                .map(|held| held.load.clone()),
        ) {
            let waits = load.kind() == AssignmentKind::Owner && load.token.is_none();
            if !waits || self.has("acts-before-its-token") {
                self.print("acquired", &load, now());
            }
            let status = if waits {
                ReportStatus::Prepared
            } else {
                ReportStatus::Serving
            };
            self.held.get_mut(&load.id).unwrap().status = status;
            self.send_report(load.id);
        }
    }

    /// With the flaw `overruns`, an owner's work goes on for a while.
    fn release(&mut self, id: u64, overruns: &str) {
        let Some(held) = self.held.remove(&id) else {
            return;
        };
        match held.status {
            ReportStatus::Serving if self.has(overruns) && held.load.token.is_some() => {
                self.overrunning.push((now() + OVERRUN_MS, held.load));
            }
            ReportStatus::Serving => self.print("released", &held.load, now()),
            ReportStatus::Loading if self.has("finishes-a-cancelled-load") => {
                self.send_report(id);
                self.held.insert(id, held);
            }
            _ => {}
        }
    }

    fn release_all(&mut self) {
        for id in Vec::from_iter(self.held.keys().copied()) {
            self.release(id, "says-goodbye-early");
        }
    }
}

/// The test harness would capture `println!`.
fn print_line(line: impl std::fmt::Display) {
    let mut stdout = std::io::stdout();
    writeln!(stdout, "{line}").unwrap();
}
