//! Assembles a member: the entry point for embedding.

mod handle;
mod leadership;
mod options;
mod testing;

pub use handle::Member;
pub use leadership::{Leadership, LeadershipChanges};
pub use options::MemberOptions;
pub use testing::TestCluster;

pub use crate::api::security::Security;
