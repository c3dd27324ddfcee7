//! `--auto-split`: splits the channels that block balance (`hot`), and merges neighbours that have gone cold (`cold`).
//! The `scheduler` says when.
//!
//! It ends, because under steady load neither undoes the other. A channel is split only if it is more than a tenth of a
//! node's share. Neighbours merge only if together they are at most a twentieth, or have fallen far below the load at
//! which they were split.

mod cold;
mod hot;
mod scheduler;

pub(super) use hot::{Obstacle, choose_cut};
pub(super) use scheduler::AutoSplit;
