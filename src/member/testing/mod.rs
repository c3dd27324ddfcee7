//! A cluster inside one process, for users' own tests.

mod cluster;
mod network;

pub use cluster::TestCluster;
