//! Runs the key-value store in the simulator: a leader serves calls, runs the lease timers and
//! proposes steps of teardown, and two watchers follow every key.

use std::time::Duration;

use super::clients::{CallId, KeySet};
use super::world::{World, ms};
use crate::chaos::history::Event;
use crate::chaos::history::store::{Change, Contents, Request, Response, StoreEvent};
use crate::leader::kv_leases::{LeaseStatus, Timers, next_step};
use crate::model::kv::{Command, Delete, Get, KeyRange, LeaseId, Put, Refusal, Reply, Txn, Watch};
use crate::state::kv::Budget;
use crate::state::{self, Outcome};

const TICK: Duration = ms(100);

impl World {
    /// Proposes lease expiries and checkpoints, until the term ends.
    pub fn run_lease_timers(&mut self, term: u64) {
        let due = self.with_timers(term, |timers| {
            timers.expiry().or_else(|| timers.checkpoint())
        });
        match due {
            Some(Some(command)) => {
                self.propose_kv(term, command, move |world| world.run_lease_timers(term))
            }
            Some(None) => self.on_leader(term, TICK, move |world| world.run_lease_timers(term)),
            None => {}
        }
    }

    /// Proposes the steps of teardown and compaction, until the term ends.
    pub fn run_teardown(&mut self, term: u64) {
        let again = move |world: &mut Self| world.run_teardown(term);
        match next_step(self.log.state(), self.limits.store_step_keys) {
            Some(step) => {
                // Calls and faults get between one step and the next.
                let pause = self.millis(1..100);
                self.propose_kv(term, step, move |world| world.on_leader(term, pause, again));
            }
            None => self.on_leader(term, TICK, again),
        }
    }

    /// A call has reached the leader of `term`. If that cannot answer, the caller times out.
    pub fn serve_call(&mut self, term: u64, call: CallId, keys: KeySet, request: Request) {
        let command = match (request, keys.lease) {
            (Request::Count { at }, _) => {
                return self.after_quorum_check(term, move |world| world.count(call, &keys, at));
            }
            (Request::Renew, Some(id)) => {
                return self.after_quorum_check(term, move |world| world.renew(term, call, id));
            }
            (
                Request::Fill {
                    first,
                    keys: count,
                    value,
                },
                lease,
            ) => {
                let put = |number| {
                    let put = Put::new(format!("{}{number:02}", keys.prefix), value.to_string());
                    lease.into_iter().fold(put, Put::lease)
                };
                Command::Txn((first..first + count).map(put).fold(Txn::new(), Txn::then))
            }
            (Request::DeleteRange, _) => {
                Command::Delete(Delete::new(KeyRange::prefix(&keys.prefix)))
            }
            (Request::Grant { ttl_ms }, id) => Command::Grant {
                id,
                ttl_secs: ttl_ms / 1000,
            },
            (Request::Revoke, Some(id)) => Command::Revoke(id),
            _ => unreachable!("no simulated client asks for {request:?}"),
        };
        self.append(term, state::Command::Kv(command), move |world, outcome| {
            let (response, delay) = (response_to(outcome), world.latency());
            world.on_leader(term, delay, move |world| world.respond(call, response));
        });
    }

    /// Has the watchers read the changes of a commit.
    pub fn wake_watchers(&mut self) {
        self.read_changes(0);
        let lag = self.millis(0..2000);
        self.after(lag, |world| world.read_changes(1));
    }

    /// Records the final revision. No call may be in flight.
    pub fn record_contents(&mut self) {
        self.record(Event::Store(StoreEvent::Contents(Contents {
            revision: self.log.state().kv.revision(),
            keys: Vec::new(),
        })));
    }

    fn read_changes(&mut self, watcher: usize) {
        let store = self.log.members()[watcher].kv.clone();
        let mut events = Vec::new();
        // A large revision comes in several batches, which a member joins into one response.
        while self.watchers[watcher].revision() <= store.revision() {
            let (batch, next) = store
                .events(&Watch::new(KeyRange::all()), &self.watchers[watcher])
                .expect("a watcher that keeps up outlasts compaction");
            self.watchers[watcher] = next;
            events.extend(batch);
        }
        if !events.is_empty() {
            self.record(Event::Store(StoreEvent::Watched {
                watcher,
                seen_us: self.now().as_micros() as u64,
                changes: events.iter().map(Change::from).collect(),
            }));
        }
    }

    fn count(&mut self, call: CallId, keys: &KeySet, at: Option<i64>) {
        let (get, mut budget) = (Get::prefix(&keys.prefix), Budget::FULL);
        // Counting and listing are separate code paths in the store.
        let get = match self.chance(50) {
            true => get.count_only(),
            false => get,
        };
        let get = at.into_iter().fold(get, Get::at);
        let response = match self.log.state().kv.get(&get, &mut budget) {
            Ok(page) => Response::Counted {
                revision: at.unwrap_or(page.revision),
                count: match page.entries.len() {
                    0 => page.count,
                    listed => listed as u64,
                },
            },
            Err(_) => Response::NotApplied,
        };
        self.respond(call, response);
    }

    fn renew(&mut self, term: u64, call: CallId, id: LeaseId) {
        match self.with_timers(term, |timers| timers.renew(id)) {
            Some(LeaseStatus::Live { .. }) => self.respond(call, Response::Done),
            Some(LeaseStatus::Gone) => self.respond(call, Response::NoLease),
            Some(LeaseStatus::Expired(expiry)) => {
                self.propose_kv(term, expiry, move |world| {
                    world.respond(call, Response::NoLease)
                });
            }
            Some(LeaseStatus::NeedsCheckpoint) => {
                if let Some(checkpoint) = self.with_timers(term, Timers::checkpoint).flatten() {
                    self.propose_kv(term, checkpoint, move |world| world.renew(term, call, id));
                }
            }
            None => {}
        }
    }

    fn after_quorum_check(&mut self, term: u64, then: impl FnOnce(&mut Self) + 'static) {
        let (out, back) = (self.latency(), self.latency());
        self.after(out, move |world| {
            if world.has_quorum(term) {
                world.on_leader(term, back, then);
            }
        });
    }

    fn propose_kv(&mut self, term: u64, command: Command, then: impl FnOnce(&mut Self) + 'static) {
        self.propose(term, state::Command::Kv(command), move |world| {
            let delay = world.latency();
            world.on_leader(term, delay, then);
        });
    }
}

fn response_to(outcome: Outcome) -> Response {
    let Ok(state::Reply::Kv(reply)) = outcome else {
        return Response::NotApplied;
    };
    match reply {
        Reply::Put(written) => Response::Written {
            revision: written.revision,
        },
        Reply::Txn(result) => Response::Written {
            revision: result.revision,
        },
        Reply::Delete(deleted) => Response::Deleted {
            revision: deleted.revision,
            count: deleted.count,
        },
        Reply::Granted { .. } | Reply::Done(_) => Response::Done,
        Reply::Refused(Refusal::LeaseNotFound) => Response::NoLease,
        Reply::Refused(_) => Response::NotApplied,
    }
}
