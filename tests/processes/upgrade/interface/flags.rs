//! Commands, arguments and flags, as the help gives them.

use std::collections::BTreeSet;

use crate::harness::*;

pub(super) fn describe(build: Build, lines: &mut BTreeSet<String>) {
    let (mut global, _) = read_help(build, &[]);
    global.retain(|line| line.starts_with("--"));
    describe_from(build, &[], &global, lines);
}

/// Describes `command` and all that are under it. The flags that all commands take are listed once.
fn describe_from(
    build: Build,
    command: &[&str],
    global: &BTreeSet<String>,
    lines: &mut BTreeSet<String>,
) {
    let (mut own, subcommands) = read_help(build, command);
    if !command.is_empty() && own.is_superset(global) {
        own = &own - global;
        own.insert("takes the global flags".into());
    }
    let name = [&["shardwright"], command].concat().join(" ");
    lines.extend(own.iter().map(|line| format!("usage {name}: {line}")));
    for subcommand in subcommands.iter().filter(|name| *name != "help") {
        describe_from(build, &[command, &[subcommand]].concat(), global, lines);
    }
}

/// What a command takes, and its subcommands.
fn read_help(build: Build, command: &[&str]) -> (BTreeSet<String>, Vec<String>) {
    let help = Outcome::of(shardwright(build, [command, &["-h"]].concat())).success();
    let mut lines = BTreeSet::new();
    let mut note = |line: String| lines.insert(line);

    // What must be given: one more required flag or argument changes it.
    let usage = help.lines().find_map(|line| line.strip_prefix("Usage: "));
    let required = usage.unwrap().split(' ').skip(command.len() + 1);
    let required = required.filter(|word| word.starts_with(['-', '<']));
    note(format!("requires [{}]", Vec::from_iter(required).join(" ")));

    let mut subcommands = Vec::new();
    for (heading, entry) in entries(&help) {
        let (spelling, text) = entry.split_once("  ").unwrap_or((&entry, ""));
        if heading == "Commands:" {
            subcommands.push(spelling.to_owned());
            continue;
        }
        note(spelling.to_owned());
        if let Some((variable, _)) = bracket(text, "env").and_then(|env| env.split_once('=')) {
            note(format!("{spelling} from {variable}"));
        }
        // Defaults that are described in words may be reworded.
        if let Some(value) = bracket(text, "default").filter(|value| !value.contains(' ')) {
            note(format!("{spelling} defaults to {value}"));
        }
        for value in bracket(text, "possible values")
            .iter()
            .flat_map(|all| all.split(", "))
        {
            note(format!("{spelling} takes {value}"));
        }
    }
    (lines, subcommands)
}

/// Each entry of the help on one line, with its heading.
fn entries(help: &str) -> Vec<(&str, String)> {
    const CONTINUATION: &str = "        ";
    let (mut entries, mut heading) = (Vec::<(&str, String)>::new(), "");
    for line in help.lines() {
        if let (true, Some((_, entry))) = (line.starts_with(CONTINUATION), entries.last_mut()) {
            entry.push_str(line);
        } else if line.starts_with(' ') {
            entries.push((heading, line.trim_start().to_owned()));
        } else if !line.is_empty() {
            heading = line;
        }
    }
    entries
}

/// The value in `[label: value]`.
fn bracket<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = text.rsplit_once(&format!("[{label}: "))?;
    Some(rest.split_once(']')?.0)
}
