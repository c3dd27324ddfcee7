//! Clients of the key-value store. Some hold leases with keys, and one fills a range and deletes it.

use std::time::Duration;

use rand::Rng;

use super::clients::{CallId, KeySet};
use super::world::{World, ms};
use crate::chaos::history::Event;
use crate::chaos::history::store::{Call, Request, Response, StoreEvent};
use crate::model::kv::LeaseId;

const LEASE_HOLDERS: u32 = 2;
const TIMEOUT: Duration = ms(2000);
/// Far longer than the check allows a lease to last.
const LONGEST_HOLD: Duration = ms(300_000);

/// A lease that has keys, and what its holder means to do with it.
struct LeaseHolder {
    keys: KeySet,
    ttl_ms: u64,
    renewals: u32,
    revoke: bool,
    /// When the holder next renews or revokes it.
    next_action_at: Duration,
    give_up_at: Duration,
    is_last: bool,
}

impl World {
    pub fn start_clients(&mut self) {
        self.clients.running = 1 + LEASE_HOLDERS;
        self.fill_and_delete();
        (1..=LEASE_HOLDERS).for_each(|client| self.take_lease(client));
    }

    /// Runs until every client has ended.
    pub fn stop_clients(&mut self) {
        self.clients.stopping = true;
        self.run_until(3 * LONGEST_HOLD, |world| world.clients.running == 0);
        self.record_contents();
    }

    /// Sends a response to its caller.
    pub fn respond(&mut self, id: CallId, response: Response) {
        let delay = self.latency();
        self.after(delay, move |world| world.end_call(id, response));
    }

    /// The range is filled again at once, while the store may still be clearing it.
    fn fill_and_delete(&mut self) {
        let is_last = self.clients.stopping;
        let keys = KeySet {
            client: 0,
            prefix: "range/".to_owned(),
            lease: None,
        };
        self.fill(keys.clone(), move |world, _| {
            let pause = world.millis(0..6000);
            world.after(pause, move |world| {
                world.call(
                    keys.clone(),
                    Request::DeleteRange,
                    move |world, response| {
                        let at = match response {
                            Response::Deleted { revision, .. } if world.chance(50) => {
                                Some(revision - 1)
                            }
                            _ => None,
                        };
                        let count = Request::Count {
                            at: at.filter(|&at| at > 0),
                        };
                        world.call(keys, count, move |world, _| match is_last {
                            true => world.clients.running -= 1,
                            false => world.fill_and_delete(),
                        });
                    },
                );
            });
        });
    }

    fn take_lease(&mut self, client: u32) {
        let (is_last, number) = (self.clients.stopping, self.clients.number());
        let keys = KeySet {
            client,
            prefix: format!("lease/{number}/"),
            lease: LeaseId::new(number as i64),
        };
        let ttl_ms = self.pick(&[2000, 2000, 5000, 10_000]).unwrap_or(2000);
        let grant = Request::Grant { ttl_ms };
        self.call(keys.clone(), grant, move |world, response| {
            if response != Response::Done {
                return world.next_lease(client, is_last);
            }
            world.fill(keys.clone(), move |world, _| {
                let holder = LeaseHolder {
                    keys,
                    ttl_ms,
                    renewals: world.rng.random_range(0..=4),
                    revoke: !is_last && world.chance(30),
                    next_action_at: world.next_action_time(ttl_ms),
                    give_up_at: world.now() + LONGEST_HOLD,
                    is_last,
                };
                world.hold_lease(holder);
            });
        });
    }

    fn next_lease(&mut self, client: u32, was_last: bool) {
        match was_last {
            true => self.clients.running -= 1,
            false => self.after(ms(300), move |world| world.take_lease(client)),
        }
    }

    /// Counts the lease's keys until they are gone, and renews or revokes it along the way.
    fn hold_lease(&mut self, mut holder: LeaseHolder) {
        let request = if self.now() < holder.next_action_at {
            Request::Count { at: None }
        } else if holder.renewals > 0 {
            (holder.renewals, holder.next_action_at) =
                (holder.renewals - 1, self.next_action_time(holder.ttl_ms));
            Request::Renew
        } else {
            holder.next_action_at = Duration::MAX;
            if holder.revoke {
                Request::Revoke
            } else {
                Request::Count { at: None }
            }
        };
        self.call(holder.keys.clone(), request, move |world, response| {
            if matches!(response, Response::Counted { count: 0, .. })
                || world.now() > holder.give_up_at
            {
                let (client, is_last) = (holder.keys.client, holder.is_last);
                // The lease must not come back.
                return world.call(holder.keys, Request::Renew, move |world, _| {
                    world.next_lease(client, is_last);
                });
            }
            let pause = world.millis(0..holder.ttl_ms / 2);
            world.at(
                holder.next_action_at.min(world.now() + pause),
                move |world| world.hold_lease(holder),
            );
        });
    }

    /// Some renewals and revocations fall close to the expiry, and race with it.
    fn next_action_time(&mut self, ttl_ms: u64) -> Duration {
        self.now() + self.millis(ttl_ms / 10..ttl_ms * 23 / 20)
    }

    fn fill(&mut self, keys: KeySet, then: impl FnOnce(&mut Self, Response) + 'static) {
        let request = Request::Fill {
            first: self.rng.random_range(0..8),
            keys: self.rng.random_range(2..24),
            value: self.clients.number(),
        };
        self.call(keys, request, then);
    }

    fn call(
        &mut self,
        keys: KeySet,
        request: Request,
        then: impl FnOnce(&mut Self, Response) + 'static,
    ) {
        let call = Call {
            client: keys.client,
            sent_us: self.now().as_micros() as u64,
            answered_us: 0,
            key: keys.prefix.clone(),
            request,
            response: Response::Unknown,
        };
        let id = self.clients.begin(call, Box::new(then));
        self.after(TIMEOUT, move |world| world.end_call(id, Response::Unknown));
        if let Some(term) = self.find_leader() {
            let delay = self.latency();
            self.on_leader(term, delay, move |world| {
                world.serve_call(term, id, keys, request)
            });
        }
    }

    fn end_call(&mut self, id: CallId, response: Response) {
        if let Some((mut call, then)) = self.clients.end(id) {
            (call.answered_us, call.response) = (self.now().as_micros() as u64, response);
            self.record(Event::Store(StoreEvent::Call(call)));
            then(self, response);
        }
    }
}
