//! The last answer to each recent client, so that a retry is not applied twice.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};

use super::Outcome;
use super::record::{Sink, Table, decode_key};
use crate::model::{Error, ErrorCode, RequestId, cbor};

const HORIZON: Table = Table(0x20);
const CLIENTS: Table = Table(0x21);
pub(super) const ANSWERS: Table = Table(0x22);

/// Beyond this many clients, the one that has been idle longest is forgotten.
pub(super) const MAX_CLIENTS: usize = 4_096;
/// With `MAX_CLIENTS`, this bounds the memory that answers take.
const MAX_ANSWER_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Sessions {
    /// The log index of the last request of the last client to be forgotten.
    horizon: u64,
    clients: OrdMap<u64, Last>,
    answers: OrdMap<u64, Arc<Answer>>,
    /// An index: `(Last::index, client)`.
    by_age: OrdSet<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
struct Last {
    #[n(0)]
    sequence: u64,
    #[n(1)]
    index: u64,
}

/// An encoded [`Outcome`].
#[derive(Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
struct Answer(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>);

impl Sessions {
    /// The answer to a request that must not be applied now; `None` if it is new.
    pub(super) fn recall(&self, request: RequestId) -> Option<Outcome> {
        let unknown = |code, why| {
            let remedy = "read the state to see what it did";
            let error = Error::unknown(format!("{why}: {remedy}"));
            Some(Err(error.with_code(code)))
        };
        match self.clients.get(&request.client) {
            // Release 1's clients match on the words "the request is too old".
            None if request.seen < self.horizon => unknown(
                ErrorCode::RequestTooOld,
                "the request is too old for the cluster to know if it was applied",
            ),
            None => None,
            Some(last) if request.sequence > last.sequence => None,
            Some(last) if request.sequence < last.sequence => unknown(
                ErrorCode::ResponseGone,
                "the client has sent a later request, so this one's answer is gone",
            ),
            Some(_) => match self.answers.get(&request.client) {
                Some(answer) => Some(cbor::decode::<Outcome>(&answer.0).flatten()),
                None => unknown(
                    ErrorCode::ResponseGone,
                    "the request was carried out, but its answer was too large to keep",
                ),
            },
        }
    }

    pub(super) fn remember(&mut self, request: RequestId, index: u64, outcome: &Outcome) {
        let RequestId {
            client, sequence, ..
        } = request;
        if let Some(before) = self.clients.insert(client, Last { sequence, index }) {
            self.by_age.remove(&(before.index, client));
        }
        self.by_age.insert((index, client));

        let answer = cbor::encode(outcome);
        if answer.len() <= MAX_ANSWER_BYTES {
            self.answers.insert(client, Arc::new(Answer(answer)));
        } else {
            self.answers.remove(&client);
        }

        if self.clients.len() > MAX_CLIENTS
            && let Some((index, client)) = self.by_age.remove_min()
        {
            self.horizon = index;
            self.clients.remove(&client);
            self.answers.remove(&client);
        }
    }

    pub(super) fn changes_since(&self, old: &Self, sink: Sink<'_>) {
        HORIZON.single(&old.horizon, &self.horizon, sink);
        CLIENTS.map::<Last, _, _>(&old.clients, &self.clients, sink);
        ANSWERS.map::<Answer, _, _>(&old.answers, &self.answers, sink);
    }

    /// Returns whether the record was one of these tables'.
    pub(super) fn load(&mut self, key: &[u8], value: &[u8]) -> Result<bool, Error> {
        match Table::of(key) {
            Some(HORIZON) => self.horizon = cbor::decode(value)?,
            Some(CLIENTS) => {
                let (client, last): (u64, Last) = (decode_key(key)?, cbor::decode(value)?);
                self.clients.insert(client, last);
                self.by_age.insert((last.index, client));
            }
            Some(ANSWERS) => {
                self.answers
                    .insert(decode_key(key)?, Arc::new(cbor::decode(value)?));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
