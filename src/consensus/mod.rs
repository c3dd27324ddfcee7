//! Raft: openraft, the peer transport, proposals and membership.
