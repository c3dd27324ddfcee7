//! Commands, `apply`, indexes and the key-value store.
