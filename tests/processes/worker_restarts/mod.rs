//! What a worker offers for restarts: `--state-dir`, `--release-timeout` and `--health`.

mod health;
mod release_timeout;
#[cfg(target_os = "linux")]
mod state_dir;
