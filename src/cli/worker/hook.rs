//! Runs the command of `--hook` or `--prepare-hook` once.

use std::io;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use super::environment::Environment;

/// Kills the hook, and what it has started, if `cancelled` resolves first.
pub(super) async fn run(
    hook: &str,
    event: &str,
    environment: &Environment,
    cancelled: impl Future<Output = ()>,
) -> Result<(), String> {
    let mut command = Command::new("/bin/sh");
    // The worker's standard output is reserved for events. A separate process group keeps the Ctrl-C that starts a
    // drain from reaching the hook.
    command
        .args(["-c", hook])
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .process_group(0);
    environment.apply(&mut command);
    command.env("SHARDWRIGHT_EVENT", event);
    let cannot_run = |error| format!("can't run the {event} hook: {error}");
    let mut process = command.spawn().map_err(cannot_run)?;
    let status = tokio::select! {
        status = process.wait() => status,
        () = cancelled => {
            if let Some(group) = process.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            process.wait().await
        }
    };
    match status.map_err(cannot_run)? {
        status if status.success() => Ok(()),
        status => Err(format!(
            "the {event} hook failed ({status}); its output is in the worker's log"
        )),
    }
}
