//! Fuzz targets for the files that users write, and for single lines: flags' values, and other processes' output.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use clap::{ArgMatches, Command, CommandFactory};

use super::command::Cli;
use super::files::{Text, config, layout, manifest, segments, trace};
use super::worker::{guard, loads, meter};
use super::{amounts, channel, global, logs, node, plan, security, segment, server};
use crate::chaos::real::log_parser;
use crate::model::history::Cursor;
use crate::model::{Amounts, Balancer, CollectionName, MaxUnavailable, Setting, Settings};
use crate::plan::plan_layout;

/// The command `server`, and a use of it that gives no option.
static SERVER: LazyLock<(Command, ArgMatches)> = LazyLock::new(|| {
    let mut cli = Cli::command();
    let given = cli
        .clone()
        .ignore_errors(true)
        .get_matches_from(["shardwright", "server"]);
    cli.build();
    let server = cli.find_subcommand("server").unwrap().clone();
    (server, given.subcommand_matches("server").unwrap().clone())
});

/// Takes the name of a format, and a file. The file must read the same when it is saved as on Windows.
pub(crate) fn file(parts: &[&[u8]]) -> bool {
    let [format, content] = parts else {
        return false;
    };
    let Ok(content) = str::from_utf8(content) else {
        return false;
    };
    let result = read(format, &Text::of(content)).ok();
    // Within quotes that span lines, a line's ending is content.
    let spans_lines = match *format {
        b"trace" => content.contains('"'),
        _ => content.contains("\"\"\"") || content.contains("'''"),
    };
    if !spans_lines && !content.contains('\r') {
        let saved = format!("\u{feff}{}", content.replace('\n', "\r\n"));
        assert_eq!(read(format, &Text::of(&saved)).ok(), result);
    }
    result.is_some()
}

/// What was read, as text to compare.
fn read(format: &[u8], text: &Text) -> Result<String> {
    Ok(match format {
        b"config" => config::parse(
            text,
            "f".as_ref(),
            &SERVER.0,
            &SERVER.1,
            config::Reader::Server,
        )?
        .flags
        .join(" "),
        b"manifest" => format!("{:?}", manifest::parse(text)?),
        b"segments" => format!("{:?}", segments::parse(text)?),
        b"trace" => {
            let windows = trace::parse(text)?.into_iter().enumerate();
            format!(
                "{:?}",
                Vec::from_iter(windows.filter(|(_, keys)| !keys.is_empty()))
            )
        }
        b"loads" => format!("{:?}", BTreeMap::from_iter(loads::parse(text)?)),
        b"layout" => {
            let layout = layout::parse(text)?;
            let (nodes, segments) = plan::planner_input(&layout);
            let moves = plan_layout(&nodes, &segments, Balancer::Score)?.moves;
            assert!(moves.iter().all(|step| step.from != Some(step.to)));
            format!(
                "{:?}",
                Vec::from_iter(moves.iter().map(|step| (step.segment, step.to)))
            )
        }
        _ => anyhow::bail!("no such format"),
    })
}

/// Gives one line to every parser of lines. What is shown to users must read back.
pub(crate) fn line(parts: &[&[u8]]) -> bool {
    let Ok(text) = str::from_utf8(parts[0]) else {
        return false;
    };
    let accepted = [
        reads_back::<Cursor>(text),
        reads_back::<CollectionName>(text),
        reads_back::<MaxUnavailable>(text),
        setting_reads_back(text),
        amounts::name_and_amount(text).is_ok_and(|entry| Amounts::parse([entry]).is_ok()),
        channel::hex(text).is_ok_and(|bytes| {
            let digits = text.strip_prefix("0x").unwrap_or(text);
            assert_eq!(format!("{bytes:x}"), digits.to_lowercase());
            true
        }),
        logs::filter(text).is_ok_and(|filter| {
            assert_eq!(logs::filter(&filter).ok(), Some(filter));
            true
        }),
        guard::Deadlines::from_line(text).is_some_and(|deadlines| {
            let again = guard::Deadlines::from_line(deadlines.to_line().trim_end()).unwrap();
            assert_eq!(
                (again.terminate, again.kill),
                (deadlines.terminate, deadlines.kill)
            );
            true
        }),
        guard::Report::from_line(text).is_some(),
        global::duration(text).is_ok(),
        global::moment(text).is_ok(),
        node::edit(text).is_ok(),
        security::size(text).is_ok(),
        segment::id_and_rows(text).is_ok(),
        server::initial_member(text).is_ok(),
        meter::cpu_ticks(text).is_some(),
        meter::resident_bytes(text).is_some(),
        log_parser::recognizes(text),
    ];
    accepted.contains(&true)
}

fn reads_back<T: std::str::FromStr + ToString + PartialEq>(text: &str) -> bool {
    text.parse::<T>().is_ok_and(|value| {
        assert!(
            value
                .to_string()
                .parse::<T>()
                .is_ok_and(|again| again == value)
        );
        true
    })
}

fn setting_reads_back(text: &str) -> bool {
    let parsed = text
        .split_once('=')
        .map(|(key, value)| Setting::parse(key, value));
    let Some(Ok(setting)) = parsed else {
        return false;
    };
    let (mut settings, mut again) = (Settings::default(), Settings::default());
    settings.set(setting);
    for (key, value) in settings.entries() {
        again.set(Setting::parse(key, &value).unwrap());
    }
    assert_eq!(again, settings);
    true
}

#[cfg(test)]
pub(crate) fn file_seeds() -> Vec<Vec<Vec<u8>>> {
    let seeds = [
        [
            "config",
            "id = \"m1\"\nhistory-size = \"1GiB\"\ninsecure = true\n[members]\nm1 = \"a:1\"\n",
        ],
        [
            "manifest",
            "[settings]\nlease = \"3s\"\n[groups.hot]\nrequests = 2\nlimits = 4\nlabels = { disk = \"ssd\" }\n\
             transfer-from = [\"default\"]\n[databases.shop]\nreplicas = 2\ngroups = \"hot,default\"\n\
             [services.default]\nmax-unavailable = \"25%\"\n",
        ],
        [
            "manifest",
            "[collections.\"shop/books\"]\nchannels = 8\non-restart = \"wait\"\nstandbys = 1\nloaded = true\n\
             uses = { cpu = 0.5, memory = \"2Gi\" }\nelastic = true\nauto-split = true\nmax-channels = 64\n",
        ],
        [
            "segments",
            "{\"id\": \"s1\", \"channel\": 0, \"rows\": 1e3}\n\n\
             {\"id\": 7, \"channel\": \"1\", \"rows\": 9, \"uses\": {\"memory\": 2e9}}\n",
        ],
        ["trace", "window,key,requests\n0,alice,17\n2,\"b,c\",3\n"],
        ["trace", "0,alice,17\n1,bob,3\n"],
        [
            "loads",
            r#"{"books/0": {"cpu": "500m"}, "shop/a/1": {"cpu": NaN}}"#,
        ],
        [
            "layout",
            r#"{"nodes": [{"id": "n1"}, {"id": 2, "capacity": 3, "max_rows": 5000}],
            "segments": [{"id": "s1", "rows": 300, "node": "n1"}, {"id": "s2", "rows": 18000000000}]}"#,
        ],
        [
            "layout",
            r#"{"nodes": [{"id": "a", "resources": {"cpu": 8, "memory": "16Gi"}}, {"id": "b", "resources": {"cpu": 4}}],
            "segments": [{"id": 1, "uses": {"cpu": 7}, "node": "a"}, {"id": 2, "uses": {"cpu": 3, "memory": "2Gi"}, "node": "a"}]}"#,
        ],
    ];
    seeds.map(|seed| seed.map(Vec::from).to_vec()).into()
}

#[cfg(test)]
pub(crate) fn line_seeds() -> Vec<Vec<Vec<u8>>> {
    let lines = [
        "812.0",
        "shop/books",
        "25%",
        "memory=1.5GiB",
        "0x00ff",
        "warn, shardwright=debug",
        "1500 2000",
        "exited 256",
        "1h 30m",
        "2026-05-01T14:30:00.5+02:00",
        "rack-",
        "480MiB",
        "s1:1000",
        "m1=[::1]:7400",
        "7 (a (b) c) S 1 7 7 0 -1 4194304 90 0 0 0 11 12 13 14 20 0 1",
        "VmRSS:\t    2048 kB",
        "2026-05-01T14:30:00.123Z  INFO the cluster has a leader leader=\"m1\" term=3",
        "checkpoint of token 12: 7",
        "keys of token 12: 0 2 0000000000000000 ffffffffffffffff;3 4;3 0000000000000000 7fffffffffffffff 3137",
    ];
    let settings = Settings::default()
        .entries()
        .map(|(key, value)| format!("{key}={value}"));
    let lines = lines.map(String::from).into_iter().chain(settings);
    lines.map(|line| vec![line.into_bytes()]).collect()
}
