//! `completions`: prints a shell's completion script.

use anyhow::Result;
use clap_complete::Shell;

use super::output;

#[derive(clap::Args)]
pub(super) struct Args {
    shell: Shell,
}

pub(super) fn run(args: Args, mut cli: clap::Command) -> Result<()> {
    // The generator panics on a failed write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "shardwright", &mut script);
    output::bytes(&script)
}
