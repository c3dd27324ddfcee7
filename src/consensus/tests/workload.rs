//! Clients that write and read through any member, retry with the same request id, and check what they are told.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::net::{Net, ms};
use crate::consensus::Consensus;
use crate::model::{ErrorKind, RequestId};
use crate::state::{Proposal, Reply, State};
use crate::storage::tests::put;

const CLIENTS: u64 = 4;

#[derive(Default)]
struct History {
    /// Each client's last acknowledged sequence number, and the answer to it.
    acknowledged: BTreeMap<u64, (u64, Reply)>,
    /// The highest revision that anyone has been told.
    revision: i64,
    reads: u64,
}

pub(super) struct Workload {
    history: Rc<RefCell<History>>,
    /// A client is busy while a task holds a clone of its token. A crash drops that too.
    busy: Vec<Rc<()>>,
    rng: StdRng,
    /// Each client stops after this many writes.
    pub writes_each: u64,
    pub most_pause_ms: u64,
}

/// Every write adds one to the store's revision, so the revision counts them.
fn increment(client: u64, sequence: u64) -> Proposal {
    Proposal {
        request: Some(RequestId {
            client,
            sequence,
            seen: 0,
        }),
        ..put("counter", b"")
    }
}

fn revision_of(reply: &Reply) -> i64 {
    match reply {
        Reply::Kv(crate::model::kv::Reply::Put(written)) => written.revision,
        other => panic!("a put was answered with {other:?}"),
    }
}

async fn write(member: Consensus, history: &RefCell<History>, client: u64, sequence: u64) {
    match member.propose(increment(client, sequence)).await {
        Ok((_, outcome)) => {
            let (reply, mut history) = (outcome.unwrap(), history.borrow_mut());
            history.revision = history.revision.max(revision_of(&reply));
            history.acknowledged.insert(client, (sequence, reply));
        }
        Err(error) => assert!(
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown),
            "{error}"
        ),
    }
}

async fn read(member: Consensus, history: &RefCell<History>) {
    let told = history.borrow().revision;
    if member.read_barrier().await.is_ok() {
        let (seen, mut history) = (
            member.read(|state, _| state.kv.revision()),
            history.borrow_mut(),
        );
        assert!(
            seen >= told,
            "{} read revision {seen} after {told} had been seen",
            member.id()
        );
        history.revision = history.revision.max(seen);
        history.reads += 1;
    }
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        let busy = (0..CLIENTS * 3).map(|_| Rc::new(())).collect();
        Self {
            history: Rc::default(),
            busy,
            rng: StdRng::seed_from_u64(seed),
            writes_each: u64::MAX,
            most_pause_ms: 80,
        }
    }

    fn done(&self, client: u64) -> u64 {
        self.history
            .borrow()
            .acknowledged
            .get(&client)
            .map_or(0, |(sequence, _)| *sequence)
    }

    pub fn writes(&self) -> u64 {
        (0..CLIENTS).map(|client| self.done(client)).sum()
    }

    pub fn run(&mut self, net: &mut Net, time: Duration) {
        let (ids, end) = (net.ids(), net.sim.elapsed() + time);
        while net.sim.elapsed() < end {
            for (client, token) in (0..)
                .zip(&self.busy)
                .filter(|(_, token)| Rc::strong_count(token) == 1)
            {
                let (token, history, sequence) =
                    (token.clone(), self.history.clone(), self.done(client) + 1);
                let writes = client < CLIENTS && sequence <= self.writes_each;
                if writes || self.rng.random_ratio(1, 10) {
                    net.spawn(ids.choose(&mut self.rng).unwrap(), async move |member| {
                        if writes {
                            write(member, &history, client, sequence).await
                        } else {
                            read(member, &history).await
                        }
                        drop(token);
                    });
                }
            }
            net.run_for(ms(self.rng.random_range(5..self.most_pause_ms)));
        }
    }

    /// Finishes each client's open write, and checks that the members agree and have applied each write once.
    pub fn finish(mut self, net: &mut Net, ids: &[impl AsRef<str>]) -> u64 {
        net.until_ready(ids);
        let most = (0..CLIENTS)
            .map(|client| self.done(client))
            .max()
            .unwrap_or(0);
        self.writes_each = self.writes_each.min(most + 1);
        net.until("the clients to pause", |_| {
            self.busy.iter().all(|token| Rc::strong_count(token) == 1)
        });
        for client in 0..CLIENTS {
            let (history, sequence) = (
                self.history.clone(),
                (self.done(client) + 1).min(self.writes_each),
            );
            let first = history
                .borrow()
                .acknowledged
                .get(&client)
                .filter(|(done, _)| *done == sequence)
                .cloned();
            let reply = net.call(ids[0].as_ref(), async move |member| {
                loop {
                    if let Ok((_, outcome)) = member.propose(increment(client, sequence)).await {
                        break outcome.unwrap();
                    }
                }
            });
            assert!(
                first.is_none_or(|(_, first)| first == reply),
                "a repeat got another answer"
            );
            history
                .borrow_mut()
                .acknowledged
                .insert(client, (sequence, reply));
        }
        let applied = net.agreed(ids).kv.revision() - State::default().kv.revision();
        assert_eq!(
            applied as u64,
            self.writes(),
            "writes were lost or applied twice"
        );
        assert!(self.history.borrow().reads > 0);
        self.writes()
    }
}
