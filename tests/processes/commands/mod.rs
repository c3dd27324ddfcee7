//! The commands, as users type them.

mod blocked;
mod channels;
mod files;
mod placement;
mod signals;
