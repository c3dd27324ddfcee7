//! etcd's requests to and from the store's operations.

use super::pb::{self, compare, range_request, request_op, watch_create_request};
use crate::model::kv::{
    Comparison, Condition, Delete, Get, KeyRange, LeaseId, Op, Operand, Order, Put, Refusal,
    SortBy, Txn, Watch,
};

/// Decodes a protobuf enum.
fn known<T: TryFrom<i32>>(number: i32, otherwise: Refusal) -> Result<T, Refusal> {
    number.try_into().or(Err(otherwise))
}

impl TryFrom<pb::RangeRequest> for Get {
    type Error = Refusal;

    fn try_from(request: pb::RangeRequest) -> Result<Self, Refusal> {
        use range_request::{SortOrder, SortTarget};
        let order = match known(request.sort_order, Refusal::UnknownSort)? {
            SortOrder::None => None,
            SortOrder::Ascend => Some(Order::Ascending),
            SortOrder::Descend => Some(Order::Descending),
        };
        let sort_by = match known(request.sort_target, Refusal::UnknownSort)? {
            SortTarget::Key => SortBy::Key,
            SortTarget::Version => SortBy::Version,
            SortTarget::Create => SortBy::CreateRevision,
            SortTarget::Mod => SortBy::ModRevision,
            SortTarget::Value => SortBy::Value,
        };
        let get = Self {
            range: KeyRange {
                start: request.key,
                end: request.range_end,
            },
            revision: None,
            limit: None,
            sort_by,
            order,
            keys_only: request.keys_only,
            count_only: request.count_only,
            stale: request.serializable,
            modified: (request.min_mod_revision, request.max_mod_revision),
            created: (request.min_create_revision, request.max_create_revision),
        };
        Ok(get
            .at(request.revision)
            .limit(request.limit.max(0).cast_unsigned()))
    }
}

impl From<Get> for pb::RangeRequest {
    fn from(get: Get) -> Self {
        use range_request::{SortOrder, SortTarget};
        let order = match get.order {
            None => SortOrder::None,
            Some(Order::Ascending) => SortOrder::Ascend,
            Some(Order::Descending) => SortOrder::Descend,
        };
        let target = match get.sort_by {
            SortBy::Key => SortTarget::Key,
            SortBy::Version => SortTarget::Version,
            SortBy::CreateRevision => SortTarget::Create,
            SortBy::ModRevision => SortTarget::Mod,
            SortBy::Value => SortTarget::Value,
        };
        Self {
            key: get.range.start,
            range_end: get.range.end,
            limit: get
                .limit
                .and_then(|limit| limit.try_into().ok())
                .unwrap_or(0),
            revision: get.revision.unwrap_or(0),
            sort_order: order.into(),
            sort_target: target.into(),
            serializable: get.stale,
            keys_only: get.keys_only,
            count_only: get.count_only,
            min_mod_revision: get.modified.0,
            max_mod_revision: get.modified.1,
            min_create_revision: get.created.0,
            max_create_revision: get.created.1,
        }
    }
}

impl From<pb::PutRequest> for Put {
    fn from(request: pb::PutRequest) -> Self {
        Self {
            key: request.key,
            value: request.value,
            lease: LeaseId::new(request.lease),
            previous: request.prev_kv,
            keep_value: request.ignore_value,
            keep_lease: request.ignore_lease,
        }
    }
}

impl From<Put> for pb::PutRequest {
    fn from(put: Put) -> Self {
        Self {
            key: put.key,
            value: put.value,
            lease: LeaseId::number(put.lease),
            prev_kv: put.previous,
            ignore_value: put.keep_value,
            ignore_lease: put.keep_lease,
        }
    }
}

impl From<pb::DeleteRangeRequest> for Delete {
    fn from(request: pb::DeleteRangeRequest) -> Self {
        Self {
            range: KeyRange {
                start: request.key,
                end: request.range_end,
            },
            previous: request.prev_kv,
        }
    }
}

impl From<Delete> for pb::DeleteRangeRequest {
    fn from(delete: Delete) -> Self {
        Self {
            key: delete.range.start,
            range_end: delete.range.end,
            prev_kv: delete.previous,
        }
    }
}

impl TryFrom<pb::Compare> for Condition {
    type Error = Refusal;

    fn try_from(request: pb::Compare) -> Result<Self, Refusal> {
        use compare::{CompareResult, CompareTarget as Target, TargetUnion as Given};
        let comparison = match known(request.result, Refusal::UnknownComparison)? {
            CompareResult::Equal => Comparison::Equal,
            CompareResult::Greater => Comparison::Greater,
            CompareResult::Less => Comparison::Less,
            CompareResult::NotEqual => Comparison::NotEqual,
        };
        let target = known(request.target, Refusal::UnknownComparison)?;
        // A missing operand, or one that is not the target's, is a zero.
        let operand = match (target, request.target_union) {
            (Target::Version, Some(Given::Version(number))) => Operand::Version(number),
            (Target::Version, _) => Operand::Version(0),
            (Target::Create, Some(Given::CreateRevision(number))) => {
                Operand::CreateRevision(number)
            }
            (Target::Create, _) => Operand::CreateRevision(0),
            (Target::Mod, Some(Given::ModRevision(number))) => Operand::ModRevision(number),
            (Target::Mod, _) => Operand::ModRevision(0),
            (Target::Value, Some(Given::Value(value))) => Operand::Value(value),
            (Target::Value, _) => Operand::Value(Default::default()),
            (Target::Lease, Some(Given::Lease(number))) => Operand::Lease(number),
            (Target::Lease, _) => Operand::Lease(0),
        };
        Ok(Self {
            range: KeyRange {
                start: request.key,
                end: request.range_end,
            },
            comparison,
            operand,
        })
    }
}

impl From<Condition> for pb::Compare {
    fn from(condition: Condition) -> Self {
        use compare::{CompareResult, CompareTarget as Target, TargetUnion as Given};
        let result = match condition.comparison {
            Comparison::Equal => CompareResult::Equal,
            Comparison::Greater => CompareResult::Greater,
            Comparison::Less => CompareResult::Less,
            Comparison::NotEqual => CompareResult::NotEqual,
        };
        let (target, given) = match condition.operand {
            Operand::Version(number) => (Target::Version, Given::Version(number)),
            Operand::CreateRevision(number) => (Target::Create, Given::CreateRevision(number)),
            Operand::ModRevision(number) => (Target::Mod, Given::ModRevision(number)),
            Operand::Value(value) => (Target::Value, Given::Value(value)),
            Operand::Lease(number) => (Target::Lease, Given::Lease(number)),
        };
        Self {
            result: result.into(),
            target: target.into(),
            key: condition.range.start,
            range_end: condition.range.end,
            target_union: Some(given),
        }
    }
}

impl TryFrom<pb::RequestOp> for Op {
    type Error = Refusal;

    fn try_from(op: pb::RequestOp) -> Result<Self, Refusal> {
        use request_op::Request;
        // "Key not found" is etcd's response to an operation of no kind.
        Ok(match op.request.ok_or(Refusal::KeyNotFound)? {
            Request::RequestRange(range) => Self::Get(range.try_into()?),
            Request::RequestPut(put) => Self::Put(put.into()),
            Request::RequestDeleteRange(delete) => Self::Delete(delete.into()),
            Request::RequestTxn(txn) => Self::Txn(txn.try_into()?),
        })
    }
}

impl From<Op> for pb::RequestOp {
    fn from(op: Op) -> Self {
        use request_op::Request;
        let request = match op {
            Op::Get(get) => Request::RequestRange(get.into()),
            Op::Put(put) => Request::RequestPut(put.into()),
            Op::Delete(delete) => Request::RequestDeleteRange(delete.into()),
            Op::Txn(txn) => Request::RequestTxn(txn.into()),
        };
        Self {
            request: Some(request),
        }
    }
}

impl TryFrom<pb::TxnRequest> for Txn {
    type Error = Refusal;

    fn try_from(request: pb::TxnRequest) -> Result<Self, Refusal> {
        let ops =
            |ops: Vec<pb::RequestOp>| ops.into_iter().map(Op::try_from).collect::<Result<_, _>>();
        Ok(Self {
            conditions: request
                .compare
                .into_iter()
                .map(Condition::try_from)
                .collect::<Result<_, _>>()?,
            then: ops(request.success)?,
            otherwise: ops(request.failure)?,
            fences: Vec::new(),
        })
    }
}

/// etcd's message has no place for fences, which travel beside it.
impl From<Txn> for pb::TxnRequest {
    fn from(txn: Txn) -> Self {
        Self {
            compare: txn.conditions.into_iter().map(Into::into).collect(),
            success: txn.then.into_iter().map(Into::into).collect(),
            failure: txn.otherwise.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<&pb::WatchCreateRequest> for Watch {
    /// Copies the keys, since a watch lives long and must not pin the buffer that they came in.
    fn from(request: &pb::WatchCreateRequest) -> Self {
        use watch_create_request::FilterType;
        let start: &[u8] = if request.key.is_empty() {
            &[0]
        } else {
            &request.key
        };
        let range = KeyRange {
            start: start.to_vec().into(),
            end: request.range_end.to_vec().into(),
        };
        Self {
            previous: request.prev_kv,
            puts: !request.filters().any(|filter| filter == FilterType::Noput),
            deletes: !request
                .filters()
                .any(|filter| filter == FilterType::Nodelete),
            ..Self::new(range).starting_at(request.start_revision)
        }
    }
}

impl From<Watch> for pb::WatchCreateRequest {
    fn from(watch: Watch) -> Self {
        use watch_create_request::FilterType;
        let filters = [
            (watch.puts, FilterType::Noput),
            (watch.deletes, FilterType::Nodelete),
        ];
        Self {
            key: watch.range.start,
            range_end: watch.range.end,
            start_revision: watch.start.unwrap_or(0),
            filters: filters
                .iter()
                .filter(|(kept, _)| !kept)
                .map(|&(_, filter)| filter.into())
                .collect(),
            prev_kv: watch.previous,
            ..Self::default()
        }
    }
}
