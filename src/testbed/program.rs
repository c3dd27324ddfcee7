//! The running binary as a child of itself.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

/// This program, without the settings in our environment.
pub fn ourselves() -> io::Result<Command> {
    Ok(shielded(Command::new(env::current_exe()?)))
}

/// Keeps every `SHARDWRIGHT_` variable from `command`, but for the log filter. They are meant for
/// the user's own cluster.
pub fn shielded(mut command: Command) -> Command {
    for (key, _) in env::vars_os() {
        if key.to_string_lossy().starts_with("SHARDWRIGHT_") && key != "SHARDWRIGHT_LOG" {
            command.env_remove(key);
        }
    }
    command
}

/// The last line of a log, which says why its process ended.
pub fn last_words(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().next_back().unwrap_or("it said nothing");
    line.trim_start_matches("error: ").to_owned()
}
