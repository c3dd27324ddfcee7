//! The commands, as users type them.

mod files;
mod placement;
mod signals;
mod unmet;
