//! What these tests add to `TestCluster`: conveniences, workers, and waiting.

mod cluster;
mod fleet;
mod wait;

pub use cluster::{ClusterExt, create, load, settle};
pub use fleet::Fleet;
pub use wait::{TIMEOUT, assert_fails, until, within};
