//! Sends requests to the store through either of its APIs, and records each with its response.

use std::time::Duration;

use super::etcd::Etcd;
use crate::chaos::history::store::{Call, Request, Response, value_of};
use crate::chaos::real::context::RunContext;
use crate::client::Store;
use crate::client::kv::{Comparison, Condition, Delete, Get, KeyRange, LeaseId, Put, Txn};
use crate::model::kv::limits::TXN_OPS;
use crate::{Error, ErrorKind};

/// A count lists this many keys, so that for small ranges it counts what was really returned.
const KEYS_LISTED: u64 = 20;

pub(super) enum Api {
    Native(Store),
    Etcd(Etcd),
}

/// Calls a method that both APIs have.
macro_rules! either {
    ($api:expr, $method:ident($argument:expr)) => {
        match $api {
            Api::Native(store) => store.$method($argument).await,
            Api::Etcd(etcd) => etcd.$method($argument).await,
        }
    };
}

/// A client that makes one call at a time.
pub(super) struct Caller<'a> {
    pub ctx: &'a RunContext,
    pub number: u32,
    api: Api,
    /// The lease that it was last granted.
    lease: Option<LeaseId>,
    values: u64,
}

impl<'a> Caller<'a> {
    pub fn new(ctx: &'a RunContext, number: u32, api: Api) -> Self {
        Self {
            ctx,
            number,
            api,
            lease: None,
            values: 0,
        }
    }

    /// A value that no other call writes.
    pub fn fresh_value(&mut self) -> u64 {
        self.values += 1;
        u64::from(self.number) * 1_000_000_000 + self.values
    }

    pub async fn call(&mut self, key: &str, request: Request) -> Response {
        let recorder = &self.ctx.recorder;
        let sent_us = recorder.now_us();
        let response = match self.send(key, request).await {
            Ok(response) => response,
            Err(error) if error.kind() == ErrorKind::Unknown => Response::Unknown,
            Err(error) if error.kind() == ErrorKind::NotFound => Response::NoLease,
            Err(_) => Response::NotApplied,
        };
        let call = Call {
            client: self.number,
            sent_us,
            answered_us: recorder.now_us(),
            key: key.into(),
            request,
            response,
        };
        recorder.with(|record| record.calls.push(call));
        response
    }

    /// Puts `count` keys into a range, in as few transactions as can hold them. Returns whether all
    /// were acknowledged.
    pub async fn fill(&mut self, range: &str, count: u32) -> bool {
        for first in (0..count).step_by(TXN_OPS) {
            let (keys, value) = ((count - first).min(TXN_OPS as u32), self.fresh_value());
            let response = self.call(range, Request::Fill { first, keys, value }).await;
            if !matches!(response, Response::Written { .. }) {
                return false;
            }
        }
        true
    }

    async fn send(&mut self, key: &str, request: Request) -> Result<Response, Error> {
        let api = &self.api;
        let lease = self.lease.ok_or_else(|| Error::invalid("it has no lease"));
        Ok(match request {
            Request::Get => {
                let page = either!(api, range(Get::new(KeyRange::key(key))))?;
                let found = page.entries.first().map(value_of);
                Response::Read { found }
            }
            Request::Put { value } => Response::Written {
                revision: either!(api, put_with(Put::new(key, value.to_string())))?.revision,
            },
            Request::Swap { expected, value } => {
                let holds = match expected {
                    Some(held) => Condition::value(key, Comparison::Equal, held.to_string()),
                    None => Condition::absent(key),
                };
                let put = Put::new(key, value.to_string());
                transact(api, Txn::new().when(holds).then(put)).await?
            }
            Request::Fill { first, keys, value } => {
                let puts = (first..first + keys).map(|number| Put {
                    lease: self.lease,
                    ..Put::new(format!("{key}{number}"), value.to_string())
                });
                transact(api, puts.fold(Txn::new(), Txn::then)).await?
            }
            Request::Count { at } => {
                let get = Get::prefix(key).keys_only().limit(KEYS_LISTED);
                let page = either!(api, range(get.at(at.unwrap_or(0))))?;
                Response::Counted {
                    revision: at.unwrap_or(page.revision),
                    count: match page.more {
                        true => page.count,
                        false => page.entries.len() as u64,
                    },
                }
            }
            Request::DeleteRange => {
                let deleted = either!(api, delete_with(Delete::new(KeyRange::prefix(key))))?;
                Response::Deleted {
                    revision: deleted.revision,
                    count: deleted.count,
                }
            }
            Request::Grant { ttl_ms } => {
                let ttl = Duration::from_millis(ttl_ms);
                self.lease = Some(match api {
                    Api::Native(store) => store.grant(ttl).await?.id(),
                    Api::Etcd(etcd) => etcd.grant(ttl).await?,
                });
                Response::Done
            }
            Request::Renew => {
                match api {
                    Api::Native(store) => _ = store.renew(lease?).await?,
                    Api::Etcd(etcd) => etcd.renew(lease?).await?,
                }
                Response::Done
            }
            Request::Revoke => {
                either!(api, revoke(lease?))?;
                Response::Done
            }
        })
    }
}

async fn transact(api: &Api, txn: Txn) -> Result<Response, Error> {
    let result = either!(api, txn(txn))?;
    Ok(match result.succeeded {
        true => Response::Written {
            revision: result.revision,
        },
        false => Response::Mismatch,
    })
}
