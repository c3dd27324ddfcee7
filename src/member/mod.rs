//! Assembles a member: the entry point for embedding.
