//! Members of consensus on turmoil: machines, a network and disks that can fail, and a clock that the test steps. Every
//! step checks that no term has two leaders. `observe` has the queries and waits.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::sync::mpsc;
use turmoil::net::{TcpListener, TcpStream};

use crate::chaos::checks::{assert_passes, one_leader};
use crate::chaos::history::{Event, History};
use crate::consensus::{Bootstrap, Consensus, Options, Transport};
use crate::model::Error;
use crate::storage::tests::disk::{Disk, Health};
use crate::wire::dial::{Channel, endpoint};

const WINDOW_BYTES: u32 = 4 << 20;

pub(super) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Records panics, since tokio catches those of a task, and a failed assertion there would go unnoticed.
fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            PANICKED.set(true);
            report(info);
        }));
    });
    PANICKED.set(false);
}

struct SimulatedTransport;

impl Transport for SimulatedTransport {
    fn connect(&self, _id: &str, address: &str) -> Result<Channel, Error> {
        // turmoil never resends what a partition dropped, so only the endpoint's pings end such a connection.
        let endpoint = endpoint(address)?;
        let address = address.to_owned();
        let connector = tower::service_fn(move |_| {
            TcpStream::connect(address.clone()).map(|tcp| tcp.map(TokioIo::new))
        });
        Ok(endpoint.connect_with_connector_lazy(connector).into())
    }
}

type Job = Box<dyn FnOnce(Consensus) -> LocalBoxFuture<'static, ()>>;

/// A machine, and the member that runs on it when it is up.
pub(super) struct Host {
    pub options: Options,
    pub disk: Disk,
    running: Option<(Consensus, mpsc::UnboundedSender<Job>)>,
    /// Why the member refused to start, or stopped by itself.
    failure: Option<Error>,
}

pub(super) struct Net {
    pub sim: turmoil::Sim<'static>,
    hosts: BTreeMap<String, Rc<RefCell<Host>>>,
    /// The time at which the present step began, for jobs to read.
    pub clock: Rc<Cell<Duration>>,
    /// Each cluster, term and Raft id for which a member has reported itself as leader.
    leaders: BTreeSet<(u64, u64, u64)>,
    /// The elections of each cluster, by cluster id.
    elections: BTreeMap<u64, History>,
}

impl Net {
    /// Initial members `m1`, `m2` and so on, which are not started yet.
    pub fn new(seed: u64, size: usize) -> Self {
        note_panics();
        let sim = turmoil::Builder::new()
            .rng_seed(seed)
            .simulation_duration(Duration::MAX)
            .tick_duration(ms(2))
            .min_message_latency(ms(1))
            .max_message_latency(ms(5))
            .tcp_capacity(1 << 20)
            .build();
        let mut net = Self {
            sim,
            hosts: BTreeMap::new(),
            clock: Rc::default(),
            leaders: BTreeSet::new(),
            elections: BTreeMap::new(),
        };
        let all: BTreeMap<String, String> = (1..=size)
            .map(|n| (format!("m{n}"), format!("m{n}:7400")))
            .collect();
        for id in all.keys() {
            net.add(id, Bootstrap::Members(all.clone()));
        }
        net
    }

    /// A cluster whose members are all ready.
    pub fn started(size: usize) -> Self {
        Self::started_with(0, size, |_| {})
    }

    pub fn started_with(seed: u64, size: usize, mut adjust: impl FnMut(&mut Options)) -> Self {
        let mut net = Self::new(seed, size);
        for id in net.ids() {
            adjust(&mut net.host(&id).options);
        }
        net.start_all();
        net
    }

    /// Adds a machine whose member will join through the machine `through`.
    pub fn add_joiner(&mut self, id: &str, through: &str) {
        self.add(id, Bootstrap::Join(format!("{through}:7400")));
    }

    pub fn add(&mut self, id: &str, bootstrap: Bootstrap) {
        let options = Options {
            bootstrap,
            transport: Arc::new(SimulatedTransport),
            ..Options::new(id, format!("{id}:7400"))
        };
        let disk = Disk::default();
        *disk.sync_time.lock() = ms(2);
        let host = Rc::new(RefCell::new(Host {
            options,
            disk,
            running: None,
            failure: None,
        }));
        self.hosts.insert(id.to_owned(), host.clone());
        self.sim.host(id, move || serve(host.clone()));
        self.sim.crash(id);
    }

    pub fn ids(&self) -> Vec<String> {
        self.hosts.keys().cloned().collect()
    }

    pub fn others(&self, id: &str) -> Vec<String> {
        self.ids().into_iter().filter(|other| other != id).collect()
    }

    pub fn host(&self, id: &str) -> std::cell::RefMut<'_, Host> {
        self.hosts[id].borrow_mut()
    }

    /// Starts the member on a working disk, after a power cut if it is running.
    pub fn start(&mut self, id: &str) {
        self.crash(id);
        self.host(id).failure = None;
        self.set_disk(id, Health::Sound);
        self.sim.bounce(id);
        self.until("the start", |net| {
            net.running(id).is_some() || net.failure(id).is_some()
        });
    }

    pub fn boot_all(&mut self) {
        self.ids().iter().for_each(|id| self.start(id));
    }

    /// Starts every member, and waits until all are ready.
    pub fn start_all(&mut self) {
        self.boot_all();
        self.until_ready(&self.ids());
    }

    pub fn set_disk(&self, id: &str, health: Health) {
        *self.host(id).disk.health.lock() = health;
    }

    pub fn crash(&mut self, id: &str) {
        self.sim.crash(id);
        self.host(id).running = None;
    }

    pub fn wipe(&mut self, id: &str) {
        self.crash(id);
        *self.host(id).disk.content.lock() = Default::default();
    }

    pub fn isolate(&self, id: &str) {
        for other in self.others(id) {
            self.sim.partition(id, other);
        }
    }

    pub fn heal(&self) {
        for id in self.ids() {
            self.others(&id)
                .iter()
                .for_each(|other| self.sim.repair(id.as_str(), other.as_str()));
        }
    }

    pub fn running(&self, id: &str) -> Option<Consensus> {
        Some(self.host(id).running.as_ref()?.0.clone())
    }

    pub fn failure(&self, id: &str) -> Option<Error> {
        self.host(id).failure.clone()
    }

    fn step(&mut self) {
        self.sim.step().unwrap();
        self.clock.set(self.sim.elapsed());
        assert!(!PANICKED.get(), "a task has panicked");
        for id in self.ids() {
            self.check_one_leader(&id);
        }
    }

    fn check_one_leader(&mut self, id: &str) -> Option<()> {
        let member = self.running(id)?;
        let term = member.leadership().borrow().leading()?;
        let (cluster, raft_id) = (member.cluster().unwrap().id, member.raft_id());
        self.leaders.insert((cluster, term, raft_id)).then(|| {
            let member = format!("{} ({raft_id})", member.id()).into();
            let history = self.elections.entry(cluster).or_default();
            let now = self.sim.elapsed().as_millis() as u64;
            history.record(now, Event::Elected { member, term });
            assert_passes(history, [one_leader::CHECK]);
        })
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.sim.elapsed() + time;
        while self.sim.elapsed() < end {
            self.step();
        }
    }

    /// Steps until `done`, and returns the simulated time that that took.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) -> Duration {
        let began = self.sim.elapsed();
        while !done(self) {
            assert!(
                self.sim.elapsed() - began < Duration::from_secs(120),
                "still waiting for {what}:\n{}",
                self.describe()
            );
            self.step();
        }
        self.sim.elapsed() - began
    }

    fn describe(&self) -> String {
        let line = |id: &String| {
            let describe = |it: Consensus| (it.readiness(), it.members(), it.metrics());
            let seen = self.running(id).map(describe);
            format!("{id}: {:?} {seen:?}\n", self.failure(id))
        };
        self.hosts.keys().map(line).collect()
    }

    /// Runs `job` on the member's machine, until it ends or the machine crashes.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        id: &str,
        job: impl FnOnce(Consensus) -> F + 'static,
    ) -> bool {
        let job: Job = Box::new(|member| job(member).boxed_local());
        let host = self.host(id);
        let running = host.running.as_ref();

        running.is_some_and(|(_, jobs)| jobs.send(job).is_ok())
    }

    #[track_caller]
    pub fn call<T: 'static>(
        &mut self,
        id: &str,
        job: impl AsyncFnOnce(Consensus) -> T + 'static,
    ) -> T {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let job = async move |member| drop(slot.replace(Some(job(member).await)));
        assert!(self.spawn(id, job), "{id} is down");
        self.until("a call", |_| result.borrow().is_some());
        result.take().unwrap()
    }
}

async fn serve(host: Rc<RefCell<Host>>) -> turmoil::Result {
    let options = host.borrow().options.clone();
    let port: u16 = options.address.rsplit(':').next().unwrap().parse()?;
    let stores = host.borrow().disk.open(&options.id);
    let listener = TcpListener::bind(("0.0.0.0", port)).await?;
    let member = match Consensus::start_on(options, stores).await {
        Ok(member) => member,
        Err(error) => {
            host.borrow_mut().failure = Some(error);
            return Ok(());
        }
    };
    let service = member.peer_service();
    let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
    host.borrow_mut().running = Some((member.clone(), jobs));
    loop {
        tokio::select! {
            Some(job) = queue.recv() => drop(tokio::task::spawn_local(job(member.clone()))),
            error = member.failed(), if host.borrow().failure.is_none() => host.borrow_mut().failure = Some(error),
            Ok((tcp, _)) = listener.accept() => {
                let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                    .initial_stream_window_size(WINDOW_BYTES)
                    .initial_connection_window_size(WINDOW_BYTES)
                    .serve_connection(TokioIo::new(tcp), TowerToHyperService::new(service.clone()));
                tokio::spawn(connection);
            }
        }
    }
}
