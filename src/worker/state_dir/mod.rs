//! The node's state directory. Taking its lock proves that the processes which held it before are gone.
//! docs/leases.md has the argument.

mod lock_file;
mod process;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub(super) use process::StateDir;
