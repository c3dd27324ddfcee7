//! Turns the worker's TLS and token flags into environment variables, so that its children can run `shardwright`
//! commands with the same credentials.

use std::ffi::OsString;
use std::path::{self, PathBuf};

use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::cli::security::CredentialArgs;

/// Defines no flags. It reads those of [`CredentialArgs`], which hold no secrets.
#[derive(Clone)]
pub(super) struct CredentialVariables(pub Vec<(OsString, OsString)>);

impl FromArgMatches for CredentialVariables {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = CredentialArgs::augment_args(Command::new("worker"));
        let variables = flags.get_arguments().filter_map(|flag| {
            let id = flag.get_id().as_str();
            let value = match matches.try_get_one::<PathBuf>(id) {
                // The child may change its directory.
                Ok(file) => path::absolute(file?).ok()?.into_os_string(),
                Err(_) => matches.try_get_raw(id).ok()??.next()?.to_owned(),
            };
            Some((flag.get_env()?.to_owned(), value))
        });
        Ok(Self(variables.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for CredentialVariables {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
