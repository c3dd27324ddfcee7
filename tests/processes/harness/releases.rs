//! The binary of release 1, for tests of upgrades.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/build-release-1");

/// The binary that `SHARDWRIGHT_RELEASE_1` names, or else one built from the git history and kept between runs.
pub fn release_1() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = std::env::var_os("SHARDWRIGHT_RELEASE_1") {
            return path.into();
        }
        let built = Command::new(BUILD).stderr(Stdio::inherit()).output();
        let built = built.unwrap();
        assert!(built.status.success(), "cannot build release 1");
        String::from_utf8(built.stdout).unwrap().trim_end().into()
    });
    &BINARY
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Release1,
    This,
}

impl Build {
    /// The same arguments, environment and directory, for this build's binary.
    pub fn of(self, command: Command) -> Command {
        if self == Self::This {
            return command;
        }
        let mut old = Command::new(release_1());
        old.args(command.get_args());
        for (key, value) in command.get_envs() {
            match value {
                Some(value) => old.env(key, value),
                None => old.env_remove(key),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            old.current_dir(dir);
        }
        old
    }
}
