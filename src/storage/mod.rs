//! The log, sled and snapshots.
