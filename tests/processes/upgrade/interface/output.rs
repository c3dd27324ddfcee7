//! Exit codes, JSON keys, children's variables, routes and metrics, as a running cluster gives them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

const FILES: [(&str, &str); 2] = [
    ("cluster.toml", "[collections.maps]\nchannels = 1\n"),
    (
        "layout.json",
        r#"{"nodes": [{"id": "n1", "max_rows": 9}, {"id": "n2", "max_rows": 9}], "segments": [
            {"id": "a", "rows": 4, "node": "n1"}, {"id": "b", "rows": 4, "node": "n1"}, {"id": "c", "rows": 99}]}"#,
    ),
];

/// Run in order, with `--json`, while w1 holds everything and w2 is cordoned.
const COMMANDS: &str = "
    database create shop
    database alter shop --replicas 1 --groups default
    segment add books --channel 0 a:10 b:20 c:30
    collection load books --wait
    collection alter books --replicas 1 --groups default
    wait
    assignments
    routes books
    node list
    replica list books
    collection list
    collection show books
    segment list books
    database list
    checker list
    explain books
    explain books --channel 0
    explain books --segment a
    explain --node w1
    events
    balance pause --for 1h
    config get
    config get lease
    node uncordon w2
    node drain w1 --dry-run
    move books --segment a --from w1 --to w2 --wait
    unpin books
    node label w1 rack=1
    node drain w2 --wait
    node undrain w2
    node cordon w2
    balance resume
    checker disable balance
    checker enable balance
    group set cold --requests 0 --limits 0
    group set hot --requests 0 --limits 0 --label disk=none --transfer-from cold --transfer-to cold
    group list
    group drop hot
    segment drop books c
    apply -f cluster.toml
    collection drop maps
    database drop shop
    member transfer-leader m1
    kv put key value
    kv get key
    kv get k --prefix
    kv del key
    backup saved
    restore saved --id n1 --data-dir restored
    plan --file layout.json
    simulate --seed 1 --duration 30s
    wait
    kv get missing
    collection show missing
    collection create books --channels 3
    node drain missing
    member remove m1
    config set lease never
    restore saved --id m1 --data-dir m1
    plan --file missing.json
    collection create
    status --no-such-flag
";

/// Each with the number of lines that shows all its keys.
const STREAMS: [(&str, usize); 3] = [
    ("routes books --watch", 1),
    ("events --follow", 10),
    ("kv watch key --revision 1", 2),
];

const PAGES: [&str; 4] = ["/", "/healthz", "/readyz", "/metrics"];

struct Script<'a> {
    build: Build,
    cluster: Cluster,
    lines: &'a mut BTreeSet<String>,
}

pub(super) fn describe(build: Build, lines: &mut BTreeSet<String>) {
    let cluster = Cluster::new(1);
    for (name, text) in FILES {
        cluster.write(name, text);
    }
    cluster.set_binary("m1", Some(build.path()));
    cluster.spawn("m1", cluster.server("m1", ""));
    let mut script = Script {
        build,
        cluster,
        lines,
    };
    script.cluster.wait_for_members(1);
    script.run("config set join-window 100ms release-delay 100ms");
    for id in ["w1", "w2"] {
        let exec = "env >partial.$$ && mv partial.$$ child.env; exec sleep 600";
        let worker = ["worker", "--id", id, "--address", id, "--max-rows", "1000"];
        script.spawn(id, &[&worker[..], &["--exec", exec]].concat());
    }
    script.cluster.wait_for_nodes(2);
    script.run("node cordon w2");
    script.run("collection create books --channels 2 --wait");
    // Before any other child starts, which might soon lose its channel.
    script.child();
    let commands = COMMANDS.trim().lines();
    commands.for_each(|command| script.run(command.trim()));
    script.streams();
    script.pages();

    script.run("collection release books --wait");
    script.run("node remove w2");
    script.stop("w1");
    script.printed("w1", "worker");
    script.stop("m1");
    script.run("status --timeout 200ms");
    script.run("recover --data-dir m1");
    script.chaos();
}

impl Script<'_> {
    fn command(&self, args: impl Args) -> Command {
        self.cluster.command_of(self.build, args)
    }

    fn run(&mut self, command: &str) {
        let timeout = if command.contains("--timeout") {
            ""
        } else {
            "--timeout 60s"
        };
        let run = self.command(format!("--json {timeout} {command}"));
        let Outcome { exit, stdout, .. } = Outcome::of(run);
        self.lines.insert(format!("exit {command}: {exit:?}"));
        if !stdout.is_empty() {
            self.keys(command, "", &serde_json::from_str(&stdout).expect(command));
        }
    }

    fn spawn(&self, name: &str, args: &[&str]) {
        let command = self.command([args, &["--json"]].concat());
        self.cluster.spawn(name, command);
    }

    fn stop(&mut self, name: &str) {
        self.cluster.signal(name, Signal::TERM);
        let exit = self.cluster.wait_for_exit(name);
        self.lines
            .insert(format!("exit SIGTERM to {name}: {exit:?}"));
    }

    fn printed(&mut self, name: &str, command: &str) {
        for line in self.cluster.output(name).lines() {
            self.keys(command, "", &serde_json::from_str(line).unwrap());
        }
    }

    /// A line for each key, and another for its type unless it is null.
    fn keys(&mut self, command: &str, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(items) => {
                let path = format!("{path}[]");
                items
                    .iter()
                    .for_each(|item| self.keys(command, &path, item));
                "array"
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    let path = format!("{path}.{key}");
                    self.lines.insert(format!("json {command}: {path}"));
                    self.keys(command, &path, field);
                }
                "object"
            }
        };
        self.lines
            .insert(format!("json {command}: {path} is {kind}"));
    }

    fn streams(&mut self) {
        for (n, (command, lines)) in STREAMS.into_iter().enumerate() {
            let name = format!("stream{n}");
            self.spawn(&name, &Vec::from_iter(command.split(' ')));
            until(command, || {
                self.cluster.output(&name).lines().count() >= lines
            });
            self.printed(&name, command);
        }
    }

    fn child(&mut self) {
        let path = self.cluster.path("child.env");
        let variables = eventually("a child", || fs::read_to_string(&path).ok());
        let variables = variables.lines().filter_map(|line| line.split_once('='));
        let mut commit = self.command("commit --json offset");
        for (name, value) in variables {
            if name.starts_with("SHARDWRIGHT_") && std::env::var_os(name).is_none() {
                self.lines.insert(format!("child gets {name}"));
                commit.env(name, value);
            }
        }
        let committed = Outcome::of(commit).json();
        self.keys("commit", "", &committed);
    }

    /// Records only the report's keys. So short a run may not find evidence for every check.
    fn chaos(&mut self) {
        let args = "chaos --json --seed 1 --duration 2s --faults delay --members 3 --workers 2";
        let report = Outcome::of(self.command(args));
        let keys = serde_json::from_str(&report.stdout).expect(&report.stderr);
        self.keys("chaos", "", &keys);
    }

    fn pages(&mut self) {
        // The first digest is taken once writes pause.
        until("a digest", || {
            !self.cluster.json("member list")[0]["digest"].is_null()
        });
        self.run("member list");
        self.run("status");
        let caller = self.cluster.http("m1");
        for path in PAGES {
            let status = caller.get(path).unwrap().status;
            self.lines.insert(format!("route {path}: {status}"));
        }
        for line in caller.page("/metrics").lines() {
            if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
                self.lines.insert(format!("metric {name_and_type}"));
            } else if let Some((name, labels)) =
                line.split_once('{').filter(|_| !line.starts_with('#'))
            {
                let labels = labels.split(',').filter_map(|label| label.split_once('='));
                let labels = labels.map(|(label, _)| format!("metric {name} has label {label}"));
                self.lines.extend(labels);
            }
        }
    }
}
