//! The command line. `command` lists the commands, and each has a file of its own.

// What all commands share.
mod arguments;
mod change;
mod command;
mod entry;
mod failure;
mod files;
#[cfg(any(fuzzing, all(test, feature = "chaos")))]
pub(crate) mod fuzz;
mod global;
mod log_queue;
mod logs;
mod output;
mod permits;
mod properties;
mod reload;
mod security;
mod service;
mod signals;

// The commands.
mod amounts;
mod apply;
mod assignments;
mod backup;
mod balance;
mod channel;
#[cfg(feature = "chaos")]
mod chaos;
mod checker;
mod cluster;
mod collection;
mod commit;
mod completions;
mod config;
#[cfg(feature = "chaos")]
mod conform;
mod database;
mod dev;
mod etcd_source;
mod events;
mod explain;
mod group;
mod history;
mod kv;
mod kv_import;
mod locate;
mod member;
mod min_ready;
mod node;
mod pins;
mod plan;
mod probe;
#[cfg(feature = "chaos")]
mod replay;
mod replica;
mod report;
mod restore;
mod routes;
mod segment;
mod server;
#[cfg(feature = "chaos")]
mod simulate;
mod status;
mod wait;
mod webhook;
mod worker;

pub use entry::main;
