//! The command line. `command` lists the commands, and each has a file of its own.

// What all commands share.
mod command;
mod failure;
mod global;
mod logs;
mod output;
mod security;
mod signals;

// The commands.
mod completions;
#[cfg(feature = "chaos")]
mod simulate;

pub use command::main;
