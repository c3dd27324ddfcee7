//! etcd's responses to and from the store's results. Only the revision is set in the header.

use super::mvcc::{self, event::EventType};
use super::pb::{self, response_op::Response};
use crate::model::kv::{
    Deleted, Entry, Event, LeaseId, OpResult, Page, Revision, TxnResult, Written,
};

fn header(revision: Revision) -> Option<pb::ResponseHeader> {
    Some(pb::ResponseHeader {
        revision,
        ..Default::default()
    })
}

pub(crate) fn revision(header: Option<pb::ResponseHeader>) -> Revision {
    header.map_or(0, |header| header.revision)
}

fn convert<A, B: From<A>>(all: Vec<A>) -> Vec<B> {
    all.into_iter().map(B::from).collect()
}

impl From<Entry> for mvcc::KeyValue {
    fn from(entry: Entry) -> Self {
        Self {
            key: entry.key,
            value: entry.value,
            create_revision: entry.create_revision,
            mod_revision: entry.mod_revision,
            version: entry.version,
            lease: LeaseId::number(entry.lease),
        }
    }
}

impl From<mvcc::KeyValue> for Entry {
    fn from(kv: mvcc::KeyValue) -> Self {
        Self {
            key: kv.key,
            value: kv.value,
            create_revision: kv.create_revision,
            mod_revision: kv.mod_revision,
            version: kv.version,
            lease: LeaseId::new(kv.lease),
        }
    }
}

impl From<Event> for mvcc::Event {
    fn from(event: Event) -> Self {
        let kind = if event.is_delete() {
            EventType::Delete
        } else {
            EventType::Put
        };
        Self {
            r#type: kind.into(),
            kv: Some(event.entry.into()),
            prev_kv: event.previous.map(Into::into),
        }
    }
}

impl From<mvcc::Event> for Event {
    fn from(event: mvcc::Event) -> Self {
        Self {
            entry: event.kv.unwrap_or_default().into(),
            previous: event.prev_kv.map(Into::into),
        }
    }
}

impl From<Page> for pb::RangeResponse {
    fn from(page: Page) -> Self {
        Self {
            header: header(page.revision),
            kvs: convert(page.entries),
            more: page.more,
            count: page.count.cast_signed(),
        }
    }
}

impl From<pb::RangeResponse> for Page {
    fn from(response: pb::RangeResponse) -> Self {
        Self {
            revision: revision(response.header),
            entries: convert(response.kvs),
            more: response.more,
            count: response.count.cast_unsigned(),
        }
    }
}

impl From<Written> for pb::PutResponse {
    fn from(written: Written) -> Self {
        Self {
            header: header(written.revision),
            prev_kv: written.previous.map(Into::into),
        }
    }
}

impl From<pb::PutResponse> for Written {
    fn from(response: pb::PutResponse) -> Self {
        Self {
            revision: revision(response.header),
            previous: response.prev_kv.map(Into::into),
        }
    }
}

impl From<Deleted> for pb::DeleteRangeResponse {
    fn from(deleted: Deleted) -> Self {
        Self {
            header: header(deleted.revision),
            deleted: deleted.count.cast_signed(),
            prev_kvs: convert(deleted.previous),
        }
    }
}

impl From<pb::DeleteRangeResponse> for Deleted {
    fn from(response: pb::DeleteRangeResponse) -> Self {
        Self {
            revision: revision(response.header),
            count: response.deleted.cast_unsigned(),
            previous: convert(response.prev_kvs),
        }
    }
}

impl From<TxnResult> for pb::TxnResponse {
    fn from(txn: TxnResult) -> Self {
        Self {
            header: header(txn.revision),
            succeeded: txn.succeeded,
            responses: convert(txn.results),
        }
    }
}

impl From<pb::TxnResponse> for TxnResult {
    fn from(response: pb::TxnResponse) -> Self {
        let results = response.responses.into_iter().filter_map(|op| op.response);
        Self {
            revision: revision(response.header),
            succeeded: response.succeeded,
            results: results.map(Into::into).collect(),
        }
    }
}

impl From<OpResult> for pb::ResponseOp {
    fn from(result: OpResult) -> Self {
        let response = match result {
            OpResult::Get(page) => Response::ResponseRange(page.into()),
            OpResult::Put(written) => Response::ResponsePut(written.into()),
            OpResult::Delete(deleted) => Response::ResponseDeleteRange(deleted.into()),
            OpResult::Txn(txn) => Response::ResponseTxn(txn.into()),
        };
        Self {
            response: Some(response),
        }
    }
}

impl From<Response> for OpResult {
    fn from(response: Response) -> Self {
        match response {
            Response::ResponseRange(range) => Self::Get(range.into()),
            Response::ResponsePut(put) => Self::Put(put.into()),
            Response::ResponseDeleteRange(delete) => Self::Delete(delete.into()),
            Response::ResponseTxn(txn) => Self::Txn(txn.into()),
        }
    }
}
