//! Short histories of the store, for the checks' own tests.

use std::ops::Range;

use crate::chaos::history::store::{Call, Change, Contents, Request, Response, StoreEvent, Stored};
use crate::chaos::history::{Event, History};

/// Steps one after another, 10 ms apart.
#[derive(Clone, Default)]
pub(super) struct Fixture {
    pub history: History,
    now_ms: u64,
}

impl Fixture {
    pub fn wait(mut self, ms: u64) -> Self {
        self.now_ms += ms;
        self
    }

    pub fn event(mut self, event: Event) -> Self {
        self.history.record(self.now_ms, event);
        self.wait(10)
    }

    pub fn store(self, event: StoreEvent) -> Self {
        self.event(Event::Store(event))
    }

    /// A call on the key `k`, or on the range `r/`.
    pub fn call(self, request: Request, response: Response) -> Self {
        let call = Call {
            client: 1,
            sent_us: self.now_ms * 1000,
            answered_us: self.now_ms * 1000 + 5,
            key: if request.is_on_one_key() { "k" } else { "r/" }.into(),
            request,
            response,
        };
        self.store(StoreEvent::Call(call))
    }

    /// An acknowledged put, whose value is its revision.
    pub fn put(self, revision: i64) -> Self {
        let value = revision as u64;
        self.call(Request::Put { value }, Response::Written { revision })
    }

    pub fn watched(self, changes: Vec<Change>) -> Self {
        let seen_us = self.now_ms * 1000;
        self.store(StoreEvent::Watched {
            watcher: 1,
            seen_us,
            changes,
        })
    }

    /// Three keys are put at revision 2, and the watcher hears of it.
    pub fn filled(self) -> Self {
        let fill = Request::Fill {
            first: 0,
            keys: 3,
            value: 7,
        };
        self.call(fill, Response::Written { revision: 2 })
            .watched(changes(2, 0..3, Some(7)))
    }

    pub fn counted(self, revision: i64, count: u64) -> Self {
        self.call(
            Request::Count { at: None },
            Response::Counted { revision, count },
        )
    }

    /// The store ends with `k` as it was put at `revision`.
    pub fn ends(self, revision: i64, writes: i64) -> Self {
        let stored = Stored {
            revision,
            key: "k".into(),
            value: revision as u64,
        };
        let keys = vec![(stored, writes)];
        self.store(StoreEvent::Contents(Contents { revision, keys }))
    }
}

pub(super) fn fixture() -> Fixture {
    Fixture::default()
}

/// Changes of keys in the range `r/`.
pub(super) fn changes(revision: i64, keys: Range<u32>, value: Option<u64>) -> Vec<Change> {
    let change = |number| Change {
        revision,
        key: format!("r/{number}"),
        value,
    };
    keys.map(change).collect()
}
