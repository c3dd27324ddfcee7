//! Deduplicates requests: keeps the last response to each recent client, so that a retry is not applied twice.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};

use super::Outcome;
use super::record::{Sink, Table, decode_key};
use crate::model::{Error, ErrorCode, RequestId, cbor};

const EVICTED_INDEX: Table = Table(0x20);
const CLIENTS: Table = Table(0x21);
pub(super) const RESPONSES: Table = Table(0x22);

/// Beyond this many clients, the one that has been idle longest is evicted.
pub(super) const MAX_CLIENTS: usize = 4_096;
/// With `MAX_CLIENTS`, this bounds the memory that responses take.
const MAX_RESPONSE_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Sessions {
    /// The log index of the last request of the most recently evicted client.
    evicted_index: u64,
    clients: OrdMap<u64, LastRequest>,
    responses: OrdMap<u64, Arc<StoredResponse>>,
    /// An index: `(LastRequest::index, client)`.
    by_age: OrdSet<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
struct LastRequest {
    #[n(0)]
    sequence: u64,
    #[n(1)]
    index: u64,
}

/// An encoded [`Outcome`].
#[derive(Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
struct StoredResponse(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>);

impl Sessions {
    /// The outcome to return for a request that must not be applied now. `None` if the request is new.
    pub(super) fn previous_outcome(&self, request: RequestId) -> Option<Outcome> {
        let unknown = |code, why| {
            let remedy = "read the state to see what it did";
            let error = Error::unknown(format!("{why}: {remedy}"));
            Some(Err(error.with_code(code)))
        };
        match self.clients.get(&request.client) {
            // Release 1's clients match on the words "the request is too old".
            None if request.seen < self.evicted_index => unknown(
                ErrorCode::RequestTooOld,
                "the request is too old for the cluster to know if it was applied",
            ),
            None => None,
            Some(last) if request.sequence > last.sequence => None,
            Some(last) if request.sequence < last.sequence => unknown(
                ErrorCode::ResponseGone,
                "the client has sent a later request, so this one's answer is gone",
            ),
            Some(_) => match self.responses.get(&request.client) {
                Some(response) => Some(cbor::decode::<Outcome>(&response.0).flatten()),
                None => unknown(
                    ErrorCode::ResponseGone,
                    "the request was carried out, but its answer was too large to keep",
                ),
            },
        }
    }

    pub(super) fn record(&mut self, request: RequestId, index: u64, outcome: &Outcome) {
        let RequestId {
            client, sequence, ..
        } = request;
        if let Some(before) = self.clients.insert(client, LastRequest { sequence, index }) {
            self.by_age.remove(&(before.index, client));
        }
        self.by_age.insert((index, client));

        let response = cbor::encode(outcome);
        if response.len() <= MAX_RESPONSE_BYTES {
            self.responses
                .insert(client, Arc::new(StoredResponse(response)));
        } else {
            self.responses.remove(&client);
        }

        if self.clients.len() > MAX_CLIENTS
            && let Some((index, client)) = self.by_age.remove_min()
        {
            self.evicted_index = index;
            self.clients.remove(&client);
            self.responses.remove(&client);
        }
    }

    pub(super) fn changes_since(&self, old: &Self, sink: Sink<'_>) {
        EVICTED_INDEX.single(&old.evicted_index, &self.evicted_index, sink);
        CLIENTS.map::<LastRequest, _, _>(&old.clients, &self.clients, sink);
        RESPONSES.map::<StoredResponse, _, _>(&old.responses, &self.responses, sink);
    }

    /// Returns whether the record belongs to one of these tables.
    pub(super) fn load(&mut self, key: &[u8], value: &[u8]) -> Result<bool, Error> {
        match Table::of(key) {
            Some(EVICTED_INDEX) => self.evicted_index = cbor::decode(value)?,
            Some(CLIENTS) => {
                let (client, last): (u64, LastRequest) = (decode_key(key)?, cbor::decode(value)?);
                self.clients.insert(client, last);
                self.by_age.insert((last.index, client));
            }
            Some(RESPONSES) => {
                self.responses
                    .insert(decode_key(key)?, Arc::new(cbor::decode(value)?));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
