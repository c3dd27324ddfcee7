//! A member's config file. Its keys are the flags of `server`, and it is converted to flags, so the two cannot differ.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use toml::Spanned;

use super::Text;
use super::words::Words;

const LIMIT_MIB: u64 = 1;
/// Flags that `server` accepts, but that are not allowed in the file.
const NOT_KEYS: [&str; 5] = ["config", "help", "endpoints", "json", "timeout"];

pub(in crate::cli) struct Config {
    pub path: PathBuf,
    /// What the file adds to the flags that were given.
    pub flags: Vec<String>,
    /// A message for each key whose value is an empty list or table, and so adds no flag.
    pub empty_keys: Vec<String>,
}

/// A command that reads the file. Each checks all of it, so that what one accepts will start a member.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Reader {
    Server,
    Restore,
    Recover,
}

impl Reader {
    fn uses(self, key: &str) -> bool {
        match self {
            Self::Server => true,
            Self::Restore => matches!(key, "id" | "data-dir" | "members"),
            Self::Recover => key == "data-dir",
        }
    }

    /// Release 1's `restore` and `recover` ignore `SHARDWRIGHT_CONFIG`, so a command that is complete without it still does.
    fn ignores_file(self, given: &ArgMatches) -> bool {
        let required: &[&str] = match self {
            Self::Server => return false,
            Self::Restore => &["id", "data_dir"],
            Self::Recover => &["data_dir"],
        };
        given.value_source("config") == Some(ValueSource::EnvVariable)
            && required.iter().all(|id| given.contains_id(id))
    }
}

/// Reads the file that `--config` names, if `args` are those of a [`Reader`].
pub(in crate::cli) fn read(cli: Command, args: &[OsString]) -> Result<Option<Config>> {
    // Ignore errors here, since the file may supply missing flags. The final parse reports any others.
    let matches = cli.clone().ignore_errors(true).try_get_matches_from(args);
    let (reader, given) = match matches.as_ref().ok().and_then(ArgMatches::subcommand) {
        Some(("server", given)) => (Reader::Server, given),
        Some(("restore", given)) => (Reader::Restore, given),
        Some(("recover", given)) => (Reader::Recover, given),
        _ => return Ok(None),
    };
    let path = given.get_one::<PathBuf>("config");
    let Some(path) = path.filter(|_| !reader.ignores_file(given)) else {
        return Ok(None);
    };
    let mut cli = cli;
    cli.build();
    let server = cli.find_subcommand("server").expect("it is a command");
    parse(&Text::read(path, LIMIT_MIB)?, path, server, given, reader).map(Some)
}

pub(in crate::cli) fn parse(
    text: &Text,
    path: &Path,
    server: &Command,
    given: &ArgMatches,
    reader: Reader,
) -> Result<Config> {
    let options: BTreeMap<&str, &Arg> = server
        .get_arguments()
        .filter_map(|arg| Some((arg.get_long()?, arg)))
        .filter(|(key, _)| !NOT_KEYS.contains(key))
        .collect();
    let mut config = Config {
        path: path.into(),
        flags: Vec::new(),
        empty_keys: Vec::new(),
    };
    let mut taken: Vec<&Arg> = Vec::new();
    for (key, Words(words)) in text.toml::<BTreeMap<Spanned<String>, Words>>()? {
        let (at, key) = (key.span().start, key.get_ref().as_str());
        let Some(option) = options.get(key) else {
            let keys = Vec::from_iter(options.keys().copied()).join(", ");
            return Err(text.at(at, format!("no option {key:?}: use one of {keys}")));
        };
        let flags = to_flags(key, option, &words).and_then(|flags| check(server, flags));
        let flags = flags.map_err(|cause| text.at(at, format!("{key}: {cause}")))?;
        let overrides =
            |other: &&Arg| is_given(other, given) && same_or_conflicting(server, other, option);
        if options.values().any(overrides) {
            continue;
        }
        if let Some(other) = taken
            .iter()
            .find(|other| same_or_conflicting(server, other, option))
        {
            let other = other.get_long().unwrap_or_default();
            return Err(text.at(at, format!("{key} conflicts with {other}: keep one")));
        }
        taken.push(*option);
        if reader == Reader::Restore && key == "join" && !words.is_empty() {
            let remedy = "a restored member has no cluster to join: replace this key with members, or pass --members";
            return Err(text.at(at, remedy.to_owned()));
        }
        if !reader.uses(key) {
            continue;
        }
        config.flags.extend(flags);
        if words.is_empty() {
            let remedy = match key {
                "members" => "list the initial members, or remove the key for a cluster of one",
                _ => "give it a value, or remove the key",
            };
            let mistake = text.at(at, format!("{key} is empty: {remedy}"));
            config.empty_keys.push(mistake.to_string());
        }
    }
    Ok(config)
}

/// Whether the option was given as a flag or in the environment. The command need not have it.
fn is_given(option: &Arg, given: &ArgMatches) -> bool {
    let id = option.get_id().as_str();
    given.try_contains_id(id).unwrap_or(false)
        && !matches!(
            given.value_source(id),
            None | Some(ValueSource::DefaultValue)
        )
}

/// Whether the two options are the same or conflict. For example, `--join` overrides the file's `members`.
fn same_or_conflicting(server: &Command, a: &Arg, b: &Arg) -> bool {
    let same = |a: &Arg, b: &Arg| a.get_id() == b.get_id();
    let excludes = |a: &Arg, b: &Arg| {
        let others = server.get_arg_conflicts_with(a);
        others.into_iter().any(|other| same(other, b))
    };
    same(a, b) || excludes(a, b) || excludes(b, a)
}

fn to_flags(key: &str, option: &Arg, words: &[String]) -> Result<Vec<String>, String> {
    if option.get_action().takes_values() {
        return Ok(words.iter().map(|word| format!("--{key}={word}")).collect());
    }
    match words {
        [word] if word == "true" => Ok(vec![format!("--{key}")]),
        [word] if word == "false" => Ok(Vec::new()),
        _ => Err("use true or false".into()),
    }
}

/// Parses one key's flags alone, so that an error can name the key's line.
fn check(server: &Command, flags: Vec<String>) -> Result<Vec<String>, String> {
    let alone = server.clone().mut_args(|arg| arg.env(None));
    let Err(error) = alone.no_binary_name(true).try_get_matches_from(&flags) else {
        return Ok(flags);
    };
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (value, choices) = (
        context(ContextKind::InvalidValue),
        context(ContextKind::ValidValue),
    );
    match (error.kind(), error.source()) {
        (ErrorKind::MissingRequiredArgument, _) => Ok(flags),
        (ErrorKind::ArgumentConflict, _) => Err("give one value, not a list".into()),
        (_, Some(cause)) => Err(format!("bad value {value:?}: {cause}")),
        _ if choices.is_empty() => Err(format!("bad value {value:?}")),
        _ => Err(format!("bad value {value:?}: use one of {choices}")),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::command::Cli;

    fn read(file: &str, typed: &[&str]) -> Result<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.toml");
        std::fs::write(&path, file).unwrap();
        let start = ["shardwright", "server", "--config", path.to_str().unwrap()];
        let args: Vec<_> = start.iter().chain(typed).map(OsString::from).collect();
        Ok(super::read(Cli::command(), &args)?.unwrap().flags)
    }

    #[test]
    fn keys_become_flags_unless_the_flag_was_given() {
        let file = "\u{feff}id = \"m1\"\r\ndata-dir = \"d\"\r\nlog-format = \"json\"\r\n\r\n\
                    [members]\r\nm1 = \"a:1\"\r\nm2 = \"b:1\"";
        assert_eq!(
            read(file, &["--id", "m2"]).unwrap(),
            [
                "--data-dir=d",
                "--log-format=json",
                "--members=m1=a:1",
                "--members=m2=b:1"
            ]
        );
    }

    #[test]
    fn a_flag_overrides_a_key_that_it_cannot_go_with() {
        let none: [&str; 0] = [];
        let (members, join) = ("members = \"m1=a:1\"", "join = \"a:1\"");
        assert_eq!(read(members, &["--join", "b:1"]).unwrap(), none);
        assert_eq!(read(join, &["--members", "m1=b:1"]).unwrap(), none);
    }

    #[test]
    fn an_error_names_its_line() {
        for (line, cause) in [
            (
                "data_dir = \"d\"",
                "no option \"data_dir\": use one of advertise,",
            ),
            (
                "election-timeout = 500",
                "election-timeout: bad value \"500\": use a duration",
            ),
            (
                "log-format = \"xml\"",
                "log-format: bad value \"xml\": use one of text, json",
            ),
            ("data-dir = [\"a\", \"b\"]", "data-dir: give one value"),
            ("data-dir = d", ""),
            ("listen = 7400", "listen: bad value \"7400\": write one"),
            ("join = \"a:1,b:1\"", "join: bad value"),
            ("members = { m1 = \"a\" }", "members: bad value \"m1=a\""),
            (
                "members = \"m1=a:1\"\njoin = \"a:1\"",
                "members conflicts with join",
            ),
            (
                "data-dir =\u{a0}\"d\"",
                "replace the non-ASCII space or quote U+00A0",
            ),
            (
                "data-dir = \u{201c}d\u{201d}",
                "replace the non-ASCII space or quote U+201C",
            ),
            ("id = \"m2\"", "duplicate key"),
        ] {
            let error = read(&format!("id = \"m1\"\n\n{line}\n"), &[]).unwrap_err();
            let expected = format!("m.toml, line 3: {cause}");
            assert!(error.to_string().contains(&expected), "{error}");
        }
    }
}
