//! etcd's messages, the store's own that wrap them, and their conversions to `model::kv`.

mod fenced;
mod requests;
mod responses;

pub(crate) use generated::shardwright::store::v1 as store;
pub(crate) use generated::{etcdserverpb as pb, mvccpb as mvcc};
pub(crate) use responses::revision;

/// Nested as the packages are, since they refer to each other by relative paths.
#[allow(clippy::all)]
mod generated {
    pub(crate) mod mvccpb {
        tonic::include_proto!("mvccpb");
    }

    pub(crate) mod etcdserverpb {
        tonic::include_proto!("etcdserverpb");
    }

    pub(crate) mod shardwright {
        use crate::wire::v1;

        pub(crate) mod store {
            pub(crate) mod v1 {
                tonic::include_proto!("shardwright.store.v1");
            }
        }
    }
}
