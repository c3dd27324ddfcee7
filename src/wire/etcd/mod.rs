//! etcd's messages, the store's own that wrap them, and their conversions to `model::kv`.

mod fenced;
mod generated;
mod requests;
mod responses;

pub(crate) use generated::shardwright::store::v1 as store;
pub(crate) use generated::{etcdserverpb as pb, mvccpb as mvcc};
#[cfg(feature = "server")]
pub(crate) use generated::{v3electionpb as election, v3lockpb as lock};
pub(crate) use responses::revision;
