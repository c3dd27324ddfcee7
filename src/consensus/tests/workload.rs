//! Clients that write and read one key through any member, and retry with the same request id. Their responses go into
//! a history, on which the chaos checks run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::net::{Net, ms};
use crate::chaos::checks::{assert_passes, equal_digests, store};
use crate::chaos::digest::digest;
use crate::chaos::history::store::{Call, Contents, Request, Response, StoreEvent, Stored};
use crate::chaos::history::{Event, History};
use crate::consensus::Consensus;
use crate::model::kv::{self, Get, KeyRange};
use crate::model::{ClusterVersion, ErrorKind, RequestId};
use crate::state::kv::Budget;
use crate::state::{Proposal, Reply, State};
use crate::storage::tests::put;

const WRITERS: u32 = 4;
const READERS: u32 = 8;
const KEY: &str = "register";

#[derive(Default)]
struct ClientLog {
    history: History,
    /// Each writer's last acknowledged sequence number, and the revision that it was told.
    acknowledged: BTreeMap<u32, (u64, i64)>,
    /// When each write was first sent, by its value.
    first_sent: BTreeMap<u64, Duration>,
    response_changed: bool,
}

/// One of the clients, on some member's machine.
struct Client {
    number: u32,
    log: Rc<RefCell<ClientLog>>,
    clock: Rc<Cell<Duration>>,
}

impl Client {
    /// Returns whether it was acknowledged.
    async fn write(&self, member: &Consensus, sequence: u64) -> bool {
        let value = u64::from(self.number) << 32 | sequence;
        let now = self.clock.get();
        let sent = *self.log.borrow_mut().first_sent.entry(value).or_insert(now);
        let proposal = Proposal {
            actor: None,
            scope: None,
            request: Some(RequestId {
                client: self.number.into(),
                sequence,
                seen: 0,
            }),
            ..put(KEY, &value.to_be_bytes())
        };
        let revision = match member.propose(proposal).await {
            Ok((_, Ok(Reply::Kv(kv::Reply::Put(written))))) => written.revision,
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) => {
                return false;
            }
            other => panic!("a put was answered with {other:?}"),
        };
        let write = (sequence, revision);
        let last = self
            .log
            .borrow_mut()
            .acknowledged
            .insert(self.number, write);
        match last.filter(|&(done, _)| done == sequence) {
            Some((_, first)) => self.log.borrow_mut().response_changed |= first != revision,
            None => self.record(sent, Request::Put { value }, Response::Written { revision }),
        }
        true
    }

    async fn read(&self, member: &Consensus) {
        let sent = self.clock.get();
        if member.read_barrier().await.is_ok() {
            let found = member.read(|state, _| Some(stored(state)?.0.value));
            self.record(sent, Request::Get, Response::Read { found });
        }
    }

    /// Calls within one step of the simulation count as concurrent.
    fn record(&self, sent: Duration, request: Request, response: Response) {
        let call = Call {
            client: self.number,
            sent_us: sent.as_micros() as u64,
            answered_us: self.clock.get().as_micros() as u64 + 1,
            key: KEY.to_owned(),
            request,
            response,
        };
        let history = &mut self.log.borrow_mut().history;
        history.record(call.answered_ms(), Event::Store(StoreEvent::Call(call)));
    }
}

/// The key's last write, and how many it has had.
fn stored(state: &State) -> Option<(Stored, i64)> {
    let (get, mut budget) = (Get::new(KeyRange::key(KEY)), Budget::FULL);
    let entry = state.kv.get(&get, &mut budget).unwrap().entries.pop()?;
    let last = Stored {
        revision: entry.mod_revision,
        key: KEY.to_owned(),
        value: u64::from_be_bytes(entry.value[..].try_into().unwrap()),
    };
    Some((last, entry.version))
}

pub(super) struct Workload {
    log: Rc<RefCell<ClientLog>>,
    /// A client is busy while a task holds a clone of its token. A crash drops that too.
    busy: Vec<Rc<()>>,
    rng: StdRng,
    /// Each client stops after this many writes.
    pub writes_each: u64,
    pub max_pause_ms: u64,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            log: Rc::default(),
            busy: (0..WRITERS + READERS).map(|_| Rc::new(())).collect(),
            rng: StdRng::seed_from_u64(seed),
            writes_each: u64::MAX,
            max_pause_ms: 80,
        }
    }

    fn client(&self, net: &Net, number: u32) -> Client {
        Client {
            number,
            log: self.log.clone(),
            clock: net.clock.clone(),
        }
    }

    fn done(&self, writer: u32) -> u64 {
        let acknowledged = &self.log.borrow().acknowledged;
        acknowledged.get(&writer).map_or(0, |last| last.0)
    }

    pub fn writes(&self) -> u64 {
        (0..WRITERS).map(|writer| self.done(writer)).sum()
    }

    fn record(&self, net: &Net, event: Event) {
        let at_ms = net.sim.elapsed().as_millis() as u64;
        self.log.borrow_mut().history.record(at_ms, event);
    }

    pub fn run(&mut self, net: &mut Net, time: Duration) {
        let (ids, end) = (net.ids(), net.sim.elapsed() + time);
        while net.sim.elapsed() < end {
            let clients = (0..).zip(&self.busy);
            for (number, token) in clients.filter(|(_, token)| Rc::strong_count(token) == 1) {
                let (token, client) = (token.clone(), self.client(net, number));
                let sequence = self.done(number) + 1;
                let writes = number < WRITERS && sequence <= self.writes_each;
                if writes || self.rng.random_ratio(1, 10) {
                    net.spawn(ids.choose(&mut self.rng).unwrap(), async move |member| {
                        if writes {
                            client.write(&member, sequence).await;
                        } else {
                            client.read(&member).await;
                        }
                        drop(token);
                    });
                }
            }
            net.run_for(ms(self.rng.random_range(5..self.max_pause_ms)));
        }
        self.record_digests(net);
    }

    fn record_digests(&self, net: &Net) {
        for member in net.ids().iter().filter_map(|id| net.running(id)) {
            let (index, digest) = member.read(|state, at| (at.index, digest(state)));
            // A member with no entry has yet to learn the cluster's version.
            if index > 0 {
                let event = Event::Digest {
                    member: member.id().into(),
                    supports: ClusterVersion::LATEST.0,
                    index,
                    digest,
                };
                self.record(net, event);
            }
        }
    }

    /// Finishes each client's open write, or repeats its last, and checks the history. Returns the number of writes.
    #[track_caller]
    pub fn finish(self, ids: &[impl AsRef<str>], net: &mut Net) -> u64 {
        net.until_ready(ids);
        net.until("the clients to pause", |_| {
            self.busy.iter().all(|token| Rc::strong_count(token) == 1)
        });
        for writer in 0..WRITERS {
            let client = self.client(net, writer);
            let sequence = (self.done(writer) + 1).min(self.writes_each);
            net.call(ids[0].as_ref(), async move |member| {
                while !client.write(&member, sequence).await {}
            });
        }
        net.until_caught_up(ids);
        self.record_digests(net);
        let state = net.state(ids[0].as_ref());
        let contents = Contents {
            revision: state.kv.revision(),
            keys: Vec::from_iter(stored(&state)),
        };
        self.record(net, Event::Store(StoreEvent::Contents(contents)));
        let compared = (ids.len() > 1).then_some(equal_digests::CHECK);
        let log = self.log.borrow();
        assert_passes(&log.history, store::KEYS.into_iter().chain(compared));
        assert!(!log.response_changed, "a retry got a different response");
        self.writes()
    }
}
