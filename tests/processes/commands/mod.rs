//! The commands, as users type them.

mod blocked;
mod files;
mod placement;
mod signals;
