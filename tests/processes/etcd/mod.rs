//! The etcd API of real members, beside etcd's own server and client.

mod calls;
mod differential;
mod etcdctl;
mod large;
mod leases;
mod overload;
mod streams;
mod watches;

#[allow(clippy::all)]
mod mvccpb {
    tonic::include_proto!("mvccpb");
}

#[allow(clippy::all)]
mod pb {
    tonic::include_proto!("etcdserverpb");
}

/// A connection to a member, or to etcd, made on first use.
fn channel(address: &str) -> tonic::transport::Channel {
    tonic::transport::Endpoint::from_shared(format!("http://{address}"))
        .unwrap()
        .connect_lazy()
}
