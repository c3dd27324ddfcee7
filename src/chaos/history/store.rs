//! What the clients of the key-value store saw in one run. Their times are all on one clock, and
//! fine enough to tell which of two calls came first.

use std::sync::Arc;

use serde::Serialize;

use crate::model::kv;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "store", rename_all = "snake_case")]
pub(crate) enum StoreEvent {
    /// A call, recorded when its response arrives.
    Call(Call),
    /// One response to a watch of all keys from the first revision on. A watcher's first response
    /// may be empty, to show that the watcher exists.
    Watched {
        watcher: usize,
        seen_us: u64,
        changes: Vec<Change>,
    },
    /// The store at the end, when no call is in flight.
    Contents(Contents),
    /// A fault may delay a copy of any request that is in flight between now and `until_ms`, and
    /// deliver it then, even after its caller has had a response.
    RequestsHeld { fault: Arc<str>, until_ms: u64 },
    /// A leader took over that is known to restart every lease's TTL, as release 1 does.
    LeasesRestarted { leader: Arc<str> },
}

/// An empty store is at revision 1.
pub(crate) const FIRST_REVISION: i64 = 2;

/// One call to the store.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Call {
    pub client: u32,
    pub sent_us: u64,
    pub answered_us: u64,
    /// A key, or the prefix of a range, which ends in `/`. Each lease has a range of its own.
    pub key: String,
    #[serde(flatten)]
    pub request: Request,
    #[serde(flatten)]
    pub response: Response,
}

/// No two calls write the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(crate) enum Request {
    /// Reads a key.
    Get,
    /// Writes a key.
    Put { value: u64 },
    /// A put, if the key holds `expected`.
    Swap { expected: Option<u64>, value: u64 },
    /// Puts the range's keys from number `first` on in one transaction, under the range's lease if
    /// it has one.
    Fill { first: u32, keys: u32, value: u64 },
    /// Counts the range's keys, now or at an earlier revision.
    Count { at: Option<i64> },
    /// Deletes the range's keys.
    DeleteRange,
    /// Creates the range's lease.
    Grant { ttl_ms: u64 },
    /// Renews that lease.
    Renew,
    /// Revokes that lease.
    Revoke,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub(crate) enum Response {
    /// The value of a key, if it exists.
    Read { found: Option<u64> },
    /// A put or a transaction took effect.
    Written { revision: i64 },
    /// The key held something else than the swap expected.
    Mismatch,
    /// The number of the range's keys.
    Counted { revision: i64, count: u64 },
    /// The number of keys that were deleted.
    Deleted { revision: i64, count: u64 },
    /// The lease was granted, renewed or revoked.
    Done,
    /// The lease has ended.
    NoLease,
    /// The call failed, and certainly had no effect.
    NotApplied,
    /// The call failed, and may or may not take effect.
    Unknown,
}

impl Call {
    pub fn sent_ms(&self) -> u64 {
        self.sent_us / 1000
    }

    pub fn answered_ms(&self) -> u64 {
        self.answered_us / 1000
    }
}

impl Request {
    pub fn value(self) -> Option<u64> {
        match self {
            Self::Put { value } | Self::Swap { value, .. } | Self::Fill { value, .. } => {
                Some(value)
            }
            _ => None,
        }
    }

    pub fn is_on_one_key(self) -> bool {
        matches!(self, Self::Get | Self::Put { .. } | Self::Swap { .. })
    }
}

impl Response {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::NotApplied | Self::Unknown)
    }
}

/// A put or a deletion, as a watcher was sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Change {
    pub revision: i64,
    pub key: String,
    /// `None` for a deletion.
    pub value: Option<u64>,
}

impl Change {
    /// The prefix of the key's range.
    pub fn range(&self) -> &str {
        &self.key[..self.key.rfind('/').map_or(0, |slash| slash + 1)]
    }
}

impl From<&kv::Event> for Change {
    fn from(event: &kv::Event) -> Self {
        Self {
            revision: event.revision(),
            key: String::from_utf8_lossy(&event.entry.key).into_owned(),
            value: (!event.is_delete()).then(|| value_of(&event.entry)),
        }
    }
}

/// Clients write only numbers. Any other value reads as a number that nobody wrote.
pub(crate) fn value_of(entry: &kv::Entry) -> u64 {
    let text = String::from_utf8_lossy(&entry.value);
    text.parse().unwrap_or(u64::MAX)
}

/// A key's value as of the write at `revision`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Stored {
    pub revision: i64,
    pub key: String,
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Contents {
    pub revision: i64,
    /// The last write of each key that is in no range, and how many writes it has had.
    pub keys: Vec<(Stored, i64)>,
}
