//! Merges a command's flags, environment and config file. Rejects common templating mistakes: empty values, and paths
//! with an unexpanded `~` or `$`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Error, Result, bail};
use clap::error::ContextKind;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches};

use super::command::Cli;
use super::failure::Usage;
use super::files::config::{self, Config};
use crate::storage;

/// The options for which an empty variable counts as unset. For others it is an error, because falling back to the
/// default could select another cluster or turn authentication off.
/// An orchestrator leaves `zone` empty on a machine that has none.
const MAY_BE_EMPTY: [&str; 3] = ["log", "log-format", "zone"];

pub(super) struct Arguments {
    pub cli: Cli,
    pub config: Option<Config>,
    /// Mistakes that are tolerated, because an existing deployment may depend on them.
    pub warnings: Vec<String>,
}

pub(super) fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Arguments> {
    let mut args = Vec::from_iter(args);
    let unset_if_empty = |arg: Arg| {
        let may_be_empty = MAY_BE_EMPTY.contains(&arg.get_long().unwrap_or_default());
        if may_be_empty && empty_variable(&arg).is_some() {
            arg.env(None)
        } else {
            arg
        }
    };
    let command = Cli::command()
        .mut_args(unset_if_empty)
        .mut_subcommands(|command| command.mut_args(unset_if_empty));
    let config = config::read(command.clone(), &args)?;
    let from_file = config.iter().flat_map(|config| &config.flags);
    // After `--` they would be taken for operands.
    let end = args
        .iter()
        .position(|arg| arg == "--")
        .unwrap_or(args.len());
    args.splice(end..end, from_file.map(OsString::from));
    let matches = command
        .try_get_matches_from(args)
        .map_err(name_empty_variable)?;
    let cli = Cli::from_arg_matches(&matches)?;

    let mut given = &matches;
    while let Some((_, inner)) = given.subcommand() {
        given = inner;
    }
    let mut warnings = check_paths(given)?;
    for mistake in config.iter().flat_map(|config| &config.empty_keys) {
        let data_dir = given.get_one::<PathBuf>("data_dir");
        if !data_dir.is_some_and(|dir| storage::is_in_use(dir)) {
            bail!("{mistake}");
        }
        warnings.push(mistake.clone());
    }
    Ok(Arguments {
        cli,
        config,
        warnings,
    })
}

/// The option's variable, if it is set to nothing but white space.
fn empty_variable(option: &Arg) -> Option<&OsStr> {
    let is_empty = |name: &&OsStr| env::var(name).is_ok_and(|value| value.trim().is_empty());
    option.get_env().filter(is_empty)
}

/// If an empty variable caused the error, names it. clap would name the flag, which the user never typed.
fn name_empty_variable(error: clap::Error) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string);
    let (Some(flag), Some(value)) = (
        context(ContextKind::InvalidArg),
        context(ContextKind::InvalidValue),
    ) else {
        return error.into();
    };
    let long = flag.trim_start_matches('-').split(' ').next();
    let cli = Cli::command();
    let options = cli
        .get_subcommands()
        .chain([&cli])
        .flat_map(Command::get_arguments);
    let variable = options
        .filter(|option| option.get_long() == long)
        .find_map(empty_variable);
    match variable {
        Some(name) if value.trim().is_empty() => Usage(format!(
            "{} is set but empty: give it a value, or unset it",
            name.display()
        ))
        .into(),
        _ => error.into(),
    }
}

/// Refuses a path that was meant for a shell to expand. One that exists as written gets a warning.
fn check_paths(given: &ArgMatches) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for id in given.ids() {
        let Ok(Some(path)) = given.try_get_one::<PathBuf>(id.as_str()) else {
            continue;
        };
        let Some(sign) = unexpanded(&path.to_string_lossy()) else {
            continue;
        };
        let mistake = format!(
            "{} {path:?}: only a shell expands {sign}",
            id.as_str().replace('_', "-")
        );
        if !path.exists() {
            bail!("{mistake}; write the full path");
        }
        let full = std::path::absolute(path)?;
        warnings.push(format!("{mistake}; using {}, which exists", full.display()));
    }
    Ok(warnings)
}

fn unexpanded(path: &str) -> Option<char> {
    let is_variable = |part: &str| {
        let name = part.strip_prefix('$').unwrap_or_default();
        part.contains("${") || name.starts_with(|c: char| c.is_ascii_uppercase())
    };
    if path == "~" || (path.starts_with('~') && path.contains('/')) {
        Some('~')
    } else {
        path.split('/').any(is_variable).then_some('$')
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// The warnings about a config file with these lines.
    fn server(folder: &Path, lines: &str) -> Result<Vec<String>> {
        let path = folder.join("m.toml");
        fs::write(&path, format!("id = \"m1\"\n{lines}")).unwrap();
        let args = ["shardwright", "server", "--config", path.to_str().unwrap()];
        Ok(parse(args.map(OsString::from))?.warnings)
    }

    #[test]
    fn an_empty_key_is_an_error_at_the_first_start_and_a_warning_later() {
        for line in [
            "members = []",
            "[members]",
            "join = []",
            "listen = []",
            "tokens-file = []",
            "tls-client-ca = {}",
        ] {
            let folder = tempfile::tempdir().unwrap();
            let lines = format!("data-dir = {:?}\n{line}", folder.path());
            let error = server(folder.path(), &lines).unwrap_err().to_string();
            assert!(
                error.contains("m.toml, line 3: ") && error.contains(" is empty"),
                "{error}"
            );
            fs::write(folder.path().join("member"), "").unwrap();
            assert_eq!(server(folder.path(), &lines).unwrap(), [error]);
        }
    }

    #[test]
    fn a_path_that_was_meant_for_a_shell_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        for (lines, cause) in [
            (
                "data-dir = '~/sw'",
                "data-dir \"~/sw\": only a shell expands ~",
            ),
            ("data-dir = '~ann/sw'", "expands ~"),
            ("data-dir = '$HOME/sw'", "expands $"),
            ("data-dir = '/data/sw-${ID}'", "expands $"),
            ("data-dir = 'd'\ntls-ca = '~/ca.pem'", "tls-ca \"~/ca.pem\""),
            ("data-dir = 'd'\ntokens-file = '~/t'", "tokens-file \"~/t\""),
        ] {
            let error = server(folder.path(), lines).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        for path in ["./~/sw", "~sw", "/data/a~b/c$"] {
            let warnings = server(folder.path(), &format!("data-dir = '{path}'"));
            assert!(warnings.unwrap().is_empty());
        }
    }
}
