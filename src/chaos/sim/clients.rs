//! The calls that clients of the key-value store have in flight.

use std::collections::BTreeMap;

use crate::chaos::history::store::Call;
use crate::model::kv::LeaseId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId(u64);

/// The keys under one prefix, which one client writes.
#[derive(Clone)]
pub(super) struct KeySet {
    pub client: u32,
    pub prefix: String,
    pub lease: Option<LeaseId>,
}

/// `T` is what a client does with a response.
pub(super) struct Clients<T> {
    /// Each client does one more round, which no fault disturbs, and then ends.
    pub stopping: bool,
    pub running: u32,
    counter: u64,
    /// Each call as it is recorded if no response comes.
    waiting: BTreeMap<CallId, (Call, T)>,
}

impl<T> Clients<T> {
    pub fn new() -> Self {
        Self {
            stopping: false,
            running: 0,
            counter: 0,
            waiting: BTreeMap::new(),
        }
    }

    /// A number that no other call, value or lease has.
    pub fn number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn begin(&mut self, call: Call, then: T) -> CallId {
        let id = CallId(self.number());
        self.waiting.insert(id, (call, then));
        id
    }

    /// `None` if the call has already had a response, or has timed out.
    pub fn end(&mut self, id: CallId) -> Option<(Call, T)> {
        self.waiting.remove(&id)
    }
}
