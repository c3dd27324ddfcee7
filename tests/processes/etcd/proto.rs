//! The generated client of the etcd API, and a connection for it.

#[allow(clippy::all)]
pub mod mvccpb {
    tonic::include_proto!("mvccpb");
}

#[allow(clippy::all)]
pub mod pb {
    tonic::include_proto!("etcdserverpb");
}

/// A connection to a member, or to etcd, made on first use.
pub fn channel(address: &str) -> tonic::transport::Channel {
    tonic::transport::Endpoint::from_shared(format!("http://{address}"))
        .unwrap()
        .connect_lazy()
}
