//! The binaries that tests run: this build's, and release 1's for tests of upgrades.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/build-release-1");

/// The binary that `SHARDWRIGHT_RELEASE_1` names, or else one built from the git history and kept between runs.
fn release_1() -> &'static Path {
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
    pub fn path(self) -> &'static Path {
        match self {
            Self::Release1 => release_1(),
            Self::This => Path::new(env!("CARGO_BIN_EXE_shardwright")),
        }
    }
}
