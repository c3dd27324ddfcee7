//! Assembles a member: the entry point for embedding.

pub use crate::api::security::Security;
