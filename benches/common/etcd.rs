//! The generated client of the etcd API, and a put to send with it.

#[allow(clippy::all)]
mod mvccpb {
    tonic::include_proto!("mvccpb");
}

#[allow(clippy::all)]
mod pb {
    tonic::include_proto!("etcdserverpb");
}

pub use pb::*;

/// A put of 256 bytes.
pub fn put(key: String) -> PutRequest {
    static VALUE: [u8; 256] = [b'v'; 256];
    PutRequest {
        key: key.into(),
        value: VALUE[..].into(),
        ..Default::default()
    }
}
