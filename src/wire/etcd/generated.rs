//! Generated code. The modules nest as the packages do, because they refer to each other by relative paths.
#![allow(clippy::all, reason = "generated")]

pub(crate) mod mvccpb {
    tonic::include_proto!("mvccpb");
}

pub(crate) mod etcdserverpb {
    tonic::include_proto!("etcdserverpb");
}

#[cfg(feature = "server")]
pub(crate) mod v3lockpb {
    tonic::include_proto!("v3lockpb");
}

#[cfg(feature = "server")]
pub(crate) mod v3electionpb {
    tonic::include_proto!("v3electionpb");
}

pub(crate) mod shardwright {
    use crate::wire::v1;

    pub(crate) mod store {
        pub(crate) mod v1 {
            tonic::include_proto!("shardwright.store.v1");
        }
    }
}
