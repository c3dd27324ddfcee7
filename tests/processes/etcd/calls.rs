//! Random calls over so few keys and leases that they often conflict.

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::proto::pb::compare::TargetUnion;
use super::proto::pb::request_op::Request;
use super::proto::pb::*;

/// Twelve at most: etcd's sort is stable only up to there, so with more its ties come in any order.
const KEYS: [&[u8]; 11] = [
    b"\0",
    b"a",
    b"a\0",
    b"a/1",
    b"a/2",
    b"aa",
    b"b",
    b"b/1",
    b"c",
    b"\xff",
    b"\xff\xff",
];

#[derive(Clone, Debug)]
pub enum Call {
    Range(RangeRequest),
    RangeStream(RangeRequest),
    Put(PutRequest),
    Delete(DeleteRangeRequest),
    Txn(TxnRequest),
    Compact(CompactionRequest),
    Grant(LeaseGrantRequest),
    Revoke(LeaseRevokeRequest),
    KeepAlive(LeaseKeepAliveRequest),
    TimeToLive(LeaseTimeToLiveRequest),
    Leases,
    Watch(WatchCreateRequest),
    CancelWatch,
}

pub struct CallGenerator {
    pub rng: StdRng,
    /// The store's revision, near which random revisions lie.
    pub revision: i64,
}

impl CallGenerator {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            revision: 1,
        }
    }

    pub fn call(&mut self) -> Call {
        match self.rng.random_range(0..100) {
            0..18 => Call::Range(self.range()),
            // With a target but no order, each part of a stream is sorted by itself, and the parts' sizes differ.
            18..22 => Call::RangeStream(RangeRequest {
                sort_target: 0,
                ..self.range()
            }),
            22..44 => Call::Put(self.put()),
            44..49 => Call::Delete(self.delete()),
            49..76 => Call::Txn(self.txn(3)),
            76..78 => Call::Compact(CompactionRequest {
                revision: self.revision(),
                physical: true,
            }),
            78..83 => {
                let ttl = *[600, 900, 3600, 9_000_000_001]
                    .choose(&mut self.rng)
                    .unwrap();
                Call::Grant(LeaseGrantRequest {
                    id: self.lease(),
                    ttl,
                })
            }
            83..85 => Call::Revoke(LeaseRevokeRequest { id: self.lease() }),
            85..87 => Call::KeepAlive(LeaseKeepAliveRequest { id: self.lease() }),
            87..91 => Call::TimeToLive(LeaseTimeToLiveRequest {
                id: self.lease(),
                keys: self.one_in(2),
            }),
            91..93 => Call::Leases,
            93..98 => Call::Watch(self.watch()),
            _ => Call::CancelWatch,
        }
    }

    fn one_in(&mut self, n: u32) -> bool {
        self.rng.random_ratio(1, n)
    }

    /// Mostly the default, as in real requests.
    fn rarely<T: Default>(&mut self, n: u32, make: impl FnOnce(&mut Self) -> T) -> T {
        if self.one_in(n) {
            make(self)
        } else {
            T::default()
        }
    }

    fn key(&mut self) -> Bytes {
        if self.one_in(150) {
            Bytes::new()
        } else {
            Bytes::from_static(KEYS.choose(&mut self.rng).unwrap())
        }
    }

    fn value(&mut self) -> Bytes {
        Bytes::from_static(
            [&b""[..], b"x", b"y", b"xy", b"\xfe"]
                .choose(&mut self.rng)
                .unwrap(),
        )
    }

    fn lease(&mut self) -> i64 {
        *[1, 2, 3, i64::MAX].choose(&mut self.rng).unwrap()
    }

    fn revision(&mut self) -> i64 {
        (self.revision + self.rng.random_range(-25..3)).max(0)
    }

    fn range(&mut self) -> RangeRequest {
        let wide = self.one_in(3);
        RangeRequest {
            key: if wide {
                Bytes::from_static(b"\0")
            } else {
                self.key()
            },
            range_end: if wide {
                Bytes::from_static(b"\0")
            } else {
                self.rarely(2, Self::key)
            },
            limit: self.rarely(2, |calls| calls.rng.random_range(-1..5)),
            revision: self.rarely(4, Self::revision),
            sort_order: self.rng.random_range(0..3),
            sort_target: self.rarely(2, |calls| calls.rng.random_range(0..5)),
            serializable: false,
            keys_only: self.one_in(5),
            count_only: self.one_in(8),
            min_mod_revision: self.rarely(8, Self::revision),
            max_mod_revision: self.rarely(8, Self::revision),
            min_create_revision: self.rarely(8, Self::revision),
            max_create_revision: self.rarely(8, Self::revision),
        }
    }

    fn put(&mut self) -> PutRequest {
        PutRequest {
            key: self.key(),
            value: self.value(),
            lease: self.rarely(4, Self::lease),
            prev_kv: self.one_in(2),
            ignore_value: self.one_in(15),
            ignore_lease: self.one_in(10),
        }
    }

    fn delete(&mut self) -> DeleteRangeRequest {
        DeleteRangeRequest {
            key: self.key(),
            range_end: self.rarely(3, Self::key),
            prev_kv: self.one_in(2),
        }
    }

    fn compare(&mut self) -> Compare {
        let target = self.rng.random_range(0..5);
        let operand = if self.one_in(10) {
            self.rng.random_range(0..6)
        } else {
            target
        };
        Compare {
            result: self.rng.random_range(0..4),
            target,
            key: self.key(),
            range_end: self.rarely(4, Self::key),
            target_union: match operand {
                0 => Some(TargetUnion::Version(self.rng.random_range(0..4))),
                1 => Some(TargetUnion::CreateRevision(self.rarely(2, Self::revision))),
                2 => Some(TargetUnion::ModRevision(self.revision())),
                3 => Some(TargetUnion::Value(self.value())),
                4 => Some(TargetUnion::Lease(self.rarely(2, Self::lease))),
                _ => None,
            },
        }
    }

    fn txn(&mut self, depth: u32) -> TxnRequest {
        let ops = if self.one_in(100) {
            129
        } else {
            self.rng.random_range(0..4)
        };
        TxnRequest {
            compare: (0..self.rng.random_range(0..3))
                .map(|_| self.compare())
                .collect(),
            success: (0..ops)
                .map(|_| self.op(if ops > 4 { 0 } else { depth }))
                .collect(),
            failure: (0..self.rng.random_range(0..3))
                .map(|_| self.op(depth))
                .collect(),
        }
    }

    fn op(&mut self, depth: u32) -> RequestOp {
        let request = match self.rng.random_range(0..if depth > 0 { 10 } else { 8 }) {
            0..3 => Request::RequestRange(self.range()),
            3..7 => Request::RequestPut(self.put()),
            7 => Request::RequestDeleteRange(self.delete()),
            _ => Request::RequestTxn(self.txn(depth - 1)),
        };
        RequestOp {
            request: Some(request),
        }
    }

    fn watch(&mut self) -> WatchCreateRequest {
        WatchCreateRequest {
            key: self.key(),
            range_end: self.rarely(2, Self::key),
            start_revision: match self.one_in(30) {
                true => -1,
                false => self.rarely(2, Self::revision),
            },
            filters: self.rarely(3, |calls| vec![calls.rng.random_range(0..2)]),
            prev_kv: self.one_in(2),
            ..Default::default()
        }
    }
}
