//! Assembles a member: the entry point for embedding. [`Member`] runs one in the host's runtime,
//! and [`TestCluster`] runs several for a test.

mod address;
mod handle;
mod leadership;
mod options;
mod testing;

pub use handle::Member;
pub use leadership::{Leadership, LeadershipChanges};
pub use options::MemberOptions;
pub use testing::TestCluster;

pub use crate::api::security::Security;
