//! What the benchmarks of whole clusters share.

#![allow(dead_code, unused_imports, reason = "each benchmark uses a part")]

pub mod fleet;
mod servers;
mod writes;

use std::time::Duration;

pub use servers::{Product, Servers};
pub use writes::{Writes, writes_during};

#[allow(clippy::all, dead_code, missing_docs)]
pub mod pb {
    pub mod mvccpb {
        tonic::include_proto!("mvccpb");
    }
    pub mod etcdserverpb {
        tonic::include_proto!("etcdserverpb");
    }
}

pub use pb::etcdserverpb as etcd;

/// The value that a share `q` of `values` does not exceed.
pub fn quantile(values: &mut [f64], q: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * q).round() as usize]
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// A put of 256 bytes.
pub fn put(key: String) -> etcd::PutRequest {
    static VALUE: [u8; 256] = [b'v'; 256];
    etcd::PutRequest {
        key: key.into(),
        value: VALUE[..].into(),
        ..Default::default()
    }
}
