//! Commands that ignore the user's own settings.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

/// A command that inherits no `SHARDWRIGHT_` variable except the log filter. The others are meant
/// for the user's own cluster.
pub fn isolated_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (key, _) in env::vars_os() {
        if key.to_string_lossy().starts_with("SHARDWRIGHT_") && key != "SHARDWRIGHT_LOG" {
            command.env_remove(key);
        }
    }
    command
}
