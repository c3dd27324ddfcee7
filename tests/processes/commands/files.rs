//! The files that commands read: config, manifest, layout and segment list.

use serde_json::{Value, json};

use crate::harness::*;

/// Writes a file as Notepad does, with a byte order mark and CRLF line ends.
fn save(cluster: &Cluster, name: &str, text: &str) {
    let text = text.replace('\n', "\r\n");
    cluster.write(name, format!("\u{feff}{text}\r\n\r\n"));
}

#[test]
fn a_flag_overrides_the_environment_which_overrides_the_config_file() {
    let cluster = Cluster::new(1);
    let address = cluster.address("m1");
    let config = format!(
        "id = \"file\"\ndata-dir = \"file\"\nlisten = \"{address}\"\nlog-format = \"json\""
    );
    save(&cluster, "m.toml", &config);
    let mut server = cluster.command("server --config m.toml --id m1");
    server.envs([("SHARDWRIGHT_ID", "env"), ("SHARDWRIGHT_DATA_DIR", "env")]);
    cluster.spawn("m1", server);
    assert_eq!(cluster.leader(), "m1");
    assert!(cluster.path("env").exists() && !cluster.path("file").exists());
    cluster.terminate("m1");
    let log = cluster.log("m1");
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).expect(line));
    assert_eq!(
        row(&lines.collect(), "message", "listening")["address"],
        address
    );

    save(&cluster, "m.toml", &config.replace("listen", "lisen"));
    cluster.refuses(
        "server --config m.toml",
        "m.toml, line 3: no option \"lisen\"",
    );
    cluster.refuses("server --config none.toml", "cannot read none.toml");
}

#[test]
fn empty_members_and_a_tilde_stop_a_first_start_and_only_warn_about_existing_data() {
    let cluster = Cluster::new(1);
    let config = |lines: &str| {
        let text = format!("id = 'm1'\nlisten = '{}'\n{lines}", cluster.address("m1"));
        save(&cluster, "m.toml", &text);
        let mut server = cluster.command("server --config m.toml");
        server
            .env("SHARDWRIGHT_LOG", "")
            .env("SHARDWRIGHT_LOG_FORMAT", "");
        server
    };
    Outcome::of(config("data-dir = 'd'\nmembers = []")).refused("line 4: members is empty");
    Outcome::of(config("data-dir = '~/sw'")).refused("only a shell expands ~");
    let mut server = config("data-dir = 'd'");
    server.env("SHARDWRIGHT_TOKENS_FILE", "");
    Outcome::of(server).usage_error("SHARDWRIGHT_TOKENS_FILE is set but empty");
    assert!(!cluster.path("d").exists() && !cluster.path("~").exists());

    cluster.spawn("m1", config("data-dir = './~/sw'"));
    cluster.run("kv put k kept");
    cluster.terminate("m1");
    cluster.spawn("m1", config("data-dir = '~/sw'\nmembers = []"));
    assert!(cluster.run("kv get k").contains("kept"));
    cluster.terminate("m1");
    for line in ["members is empty", "only a shell expands ~", "listening"] {
        assert!(cluster.log("m1").contains(line), "{line}");
    }
}

#[test]
fn a_manifest_is_applied_whole_or_not_at_all() {
    let cluster = Cluster::start(1);
    let manifest = "[settings]\nlease = \"3s\"\n[groups.hot]\nrequests = 1\nlimits = 2\n\
                    [databases.shop]\ngroups = [\"hot\"]\n\
                    [collections.\"shop/books\"]\nchannels = 4\nloaded = true";
    save(&cluster, "good.toml", manifest);
    save(
        &cluster,
        "bad.toml",
        &manifest.replace("[\"hot\"]", "[\"cold\"]"),
    );
    cluster.refuses("apply -f bad.toml", "cold");
    let output = cluster.run("apply -f good.toml --dry-run");
    assert!(output.contains("Nothing was changed"));
    assert_eq!(cluster.run("config get lease"), "5s\n");
    for _ in 0..2 {
        cluster.run("apply -f good.toml");
        let books = cluster.json("collection show shop/books");
        assert_eq!(
            (&books["groups"], &books["loaded"]),
            (&json!(["hot"]), &json!(true))
        );
        assert_eq!(cluster.run("config get lease"), "3s\n");
    }
}

#[test]
fn a_dry_run_and_the_audit_log_say_what_a_manifest_changes() {
    let cluster = Cluster::start(1);
    let apply = |manifest: &str, expected: &[&str]| {
        save(&cluster, "m.toml", manifest);
        let preview = cluster.json("apply -f m.toml --dry-run");
        assert_eq!(preview["changes"], json!(expected));
        let text = cluster.run("apply -f m.toml --dry-run");
        cluster.run("apply -f m.toml");
        let last = format!("history --changes --last {}", expected.len() + 1);
        let (events, log) = (cluster.json(&last), cluster.run(&last));
        let messages = column(&events, "message");
        assert!(messages[0].as_str().unwrap().starts_with("apply ("));
        assert_eq!(json!(rows(&messages)[1..]), json!(expected));
        for command in expected {
            assert!(text.contains(&format!("\n  {command}\n")), "{text}");
            assert!(
                log.contains(&format!("{command}; cause: `apply (")),
                "{log}"
            );
        }
        text
    };
    let first = "[settings]\nlease = '3s'\nreplicas = 1\n\
                 [groups.hot]\nrequests = 0\nlimits = 2\nlabels = { disk = 'fast ssd' }\ntransfer-to = ['default']\n\
                 [databases.shop]\ngroups = ['hot']\n[services.search]\nmax-unavailable = 2\n\
                 [collections.'shop/books']\nchannels = 4\nreplicas = 2\nloaded = true\nuses = { cpu = 0.5 }\n\
                 [collections.index]\nchannels = 1\nservice = 'search'\nstandbys = 1";
    apply(
        first,
        &[
            "group set hot --requests 0 --limits 2 --transfer-to default --label 'disk=fast ssd'",
            "config set lease 3s",
            "service set search --max-unavailable 2",
            "database create shop",
            "database alter shop --groups hot",
            "collection create index --channels 1 --service search --standbys 1",
            "collection create shop/books --channels 4 --uses cpu=0.5",
            "collection load shop/books --replicas 2",
        ],
    );
    assert!(apply(first, &[]).starts_with("The cluster already matches"));
    apply(
        "[collections.'shop/books']\nchannels = 4\nloaded = false\n\
         [collections.index]\nchannels = 1\nservice = 'search'",
        &[
            "collection alter index --standbys 0",
            "collection alter shop/books --inherit --no-uses",
            "collection release shop/books",
        ],
    );
    // A reader who is limited to a service sees only these.
    assert_eq!(
        column(
            &cluster.json("history --changes --service search"),
            "collection"
        ),
        json!([null, "index", "index"])
    );
    assert_eq!(
        cluster.json("balance pause --dry-run")["changes"],
        Value::Null
    );

    let many: String = (0..1003).map(|n| format!("[databases.d{n}]\n")).collect();
    save(&cluster, "many.toml", &many);
    let text = cluster.run("apply -f many.toml --dry-run");
    assert!(text.contains("1003 changes:") && text.contains("... and 3 more"));
    assert_eq!(text.matches("database create").count(), 1000);
}

#[test]
fn a_segment_list_is_added_whole_or_not_at_all() {
    let cluster = Cluster::start(1);
    cluster.run("collection create books --channels 2");
    let list =
        "{\"id\": \"a\", \"channel\": 0, \"rows\": 5}\n\n{\"id\": 7, \"channel\": 1, \"rows\": 6}";
    save(&cluster, "good.jsonl", list);
    save(&cluster, "torn.jsonl", &list[..list.len() - 1]);
    save(&cluster, "beyond.jsonl", &list.replace(": 1,", ": 2,"));
    cluster.write("utf16.jsonl", b"\xff\xfe{\0");
    let add = |file| cluster.attempt(["segment", "add", "books", "--file", file]);
    add("torn.jsonl").refused("torn.jsonl, line 3");
    add("beyond.jsonl").refused("channel 2");
    add("utf16.jsonl").refused("save it as UTF-8");
    cluster.refuses(
        "segment add books --file -",
        "standard input lists no segment",
    );
    assert_eq!(cluster.json("segment list books"), json!([]));
    add("good.jsonl").success();
    let segments = cluster.json("segment list books");
    assert_eq!(
        row(&segments, "id", "7"),
        json!({"id": "7", "channel": 1, "rows": 6})
    );
    assert_eq!(row(&segments, "id", "a")["rows"], 5);
}

#[test]
fn a_layout_is_balanced_with_no_cluster_and_ids_come_back_as_given() {
    let sandbox = Cluster::new(0);
    let layout = json!({
        "nodes": [{"id": 1, "capacity": 1}, {"id": "2", "capacity": 3}],
        "segments": [{"id": 10, "rows": 300, "node": 1}, {"id": "s", "rows": 100, "node": 1}],
    });
    save(&sandbox, "layout.json", &format!("{layout:#}"));
    let plan = sandbox.json("plan --file layout.json");
    assert_eq!(
        plan["moves"],
        json!([{"segment": 10, "from": 1, "to": "2"}])
    );
    assert!(plan["seconds"].is_f64());
    let output = sandbox.run("plan --file layout.json");
    assert!(output.contains("1 move of 300 rows"));
    assert_eq!(plan["unplaced"], json!([]));
    save(
        &sandbox,
        "layout.json",
        &layout.to_string().replace("\"node\":1", "\"node\":9"),
    );
    sandbox.refuses("plan --file layout.json", "node \"9\"");
}

#[test]
fn a_layout_with_uses_is_balanced_by_them_within_the_nodes_amounts() {
    let sandbox = Cluster::new(0);
    let has = json!({"cpu": 1, "memory": "10Gi"});
    let [busy, large] =
        [(0.55, "1Gi"), (0.1, "5.5Gi")].map(|(c, m)| json!({"cpu": c, "memory": m}));
    let mut layout = json!({
        "nodes": [{"id": "a", "resources": has}, {"id": "b", "resources": has}],
        "segments": [
            {"id": 1, "rows": 900, "uses": busy, "node": "a"},
            {"id": 2, "uses": busy, "node": "a"},
            {"id": 3, "uses": large, "node": "b"},
            {"id": 4, "uses": large, "node": "b"},
        ],
    });
    save(&sandbox, "layout.json", &layout.to_string());
    let plan = sandbox.json("plan --file layout.json");
    let moves = plan["moves"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(moves.map(|step| &step["to"])), ["b", "a"]);
    assert_eq!(plan["resources"]["cpu"]["nodes_over"], json!([]));

    layout["segments"][0]["uses"]["cpu"] = json!(3);
    save(&sandbox, "layout.json", &layout.to_string());
    let output = sandbox.run("plan --file layout.json");
    assert!(output.contains("segment \"1\" alone is 1.60 shares; still over their amount"));

    let many: Value = (0..17).map(|n| (format!("r{n}"), 1)).collect();
    for (uses, words) in [
        (json!({"cpu": -1}), "resource cpu: bad amount -1"),
        (json!({"cpu": 1e19}), "resource cpu: bad amount"),
        (json!({"cpu": "lots"}), "is not an amount"),
        (many, "resources"),
        (json!({}), "missing field `rows`"),
    ] {
        layout["segments"][1]["uses"] = uses;
        save(&sandbox, "layout.json", &layout.to_string());
        sandbox.refuses("plan --file layout.json", words);
    }
}
