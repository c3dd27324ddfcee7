//! SIGHUP, and commands that are interrupted.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

fn names_in(folder: &Path) -> Vec<String> {
    let name =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    fs::read_dir(folder).unwrap().map(name).collect()
}

#[test]
fn sighup_reloads_the_log_filter_names_what_needs_a_restart_and_survives_a_bad_file() {
    let cluster = Cluster::new(1);
    let save = |text| cluster.write("m.toml", text);
    save("log = 'warn'");
    let mut server = cluster.server("m1", "--config m.toml");
    server.env_remove("SHARDWRIGHT_LOG");
    cluster.spawn("m1", server);
    cluster.leader();
    let caller = cluster.http("m1");
    let reload = |text, expected: &str| {
        save(text);
        cluster.signal("m1", Signal::HUP);
        cluster.wait_for_log("m1", expected);
    };
    assert!(!cluster.log("m1").contains("INFO"));

    reload(
        "log = 'shardwright=info'\nsnapshot-entries = 9",
        "next start keys=\"snapshot-entries\"",
    );
    assert!(cluster.log("m1").contains("reloaded the config file"));
    reload(
        "log = 'off'\nlisen = 1",
        "m.toml, line 2: no option \"lisen\"",
    );
    assert_eq!(caller.metrics()["config_reload_failed"], 1.0);
    reload("log = 'shardwright=debug'", "filter=\"shardwright=debug\"");
    until("the failure to clear", || {
        caller.metrics()["config_reload_failed"] == 0.0
    });
    cluster.terminate("m1");
}

#[test]
fn sighup_costs_a_worker_neither_its_channel_nor_its_child() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.worker(
        "w1",
        ["--exec", "echo started; kill -HUP $PPID; exec sleep 600"],
    );
    cluster.run("collection create books --channels 1 --wait");
    cluster.signal("w1", Signal::HUP);
    cluster.wait_for_log("w1", "SIGHUP");
    cluster.terminate("w1");
    assert_eq!(cluster.log("w1").matches("started").count(), 1);
    assert!(!cluster.log("w1").contains("lost its guard"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn an_interrupted_backup_leaves_nothing_and_keeps_the_earlier_one() {
    let sandbox = Cluster::new(0);
    fs::create_dir(sandbox.path("backups")).unwrap();
    sandbox.write("backups/b", "earlier");
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        silent.set_nonblocking(true).unwrap();
        let address = silent.local_addr().unwrap();
        // Whoever runs the tests may have SIGHUP ignored.
        let mut backup = Command::new("env");
        backup.args([
            "--default-signal=HUP",
            env!("CARGO_BIN_EXE_shardwright"),
            "backup",
        ]);
        backup
            .arg(sandbox.path("backups/b"))
            .args(format!("--timeout 5m --endpoints {address}").to_args());
        sandbox.spawn("backup", backup);
        let _call = eventually("its call", || silent.accept().ok());
        sandbox.signal("backup", signal);
        assert_eq!(sandbox.wait_for_exit("backup"), Exit::Code(1));
        assert_eq!(names_in(&sandbox.path("backups")), ["b"]);
    }
    assert_eq!(
        sandbox.log("backup").matches("b was not written").count(),
        3
    );
    assert_eq!(fs::read(sandbox.path("backups/b")).unwrap(), b"earlier");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn dev_removes_its_data_when_its_terminal_closes() {
    let sandbox = Cluster::new(0);
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let mut dev = Command::new("env");
    dev.args(["--default-signal=HUP", env!("CARGO_BIN_EXE_shardwright")]);
    dev.args("dev --members 1 --workers 0 --port 0".to_args())
        .env("TMPDIR", sandbox.path("tmp"));
    sandbox.spawn("dev", dev);
    until("the cluster", || sandbox.output("dev").contains("Ctrl-C"));
    assert_eq!(names_in(&sandbox.path("tmp")).len(), 1);
    sandbox.signal("dev", Signal::HUP);
    assert_eq!(sandbox.wait_for_exit("dev"), Exit::Code(0));
    assert!(names_in(&sandbox.path("tmp")).is_empty());
}
