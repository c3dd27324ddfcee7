//! Patroni with two PostgreSQL servers. It speaks only to the JSON gateway, and logs in with a password.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, geteuid, kill_process};
use serde_json::json;

use super::{through_failures, with_passwords};
use crate::harness::*;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

struct Database<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    postgres: Port,
    _api: Port,
}

impl<'a> Database<'a> {
    fn start(cluster: &'a Cluster, name: &'static str) -> Self {
        let (postgres, api) = (Port::reserve().unwrap(), Port::reserve().unwrap());
        let (home, user) = (cluster.path(name), json!({"username": "postgres"}));
        let config = json!({
            "scope": "trial",
            "name": name,
            "etcd3": {"hosts": cluster.endpoints(), "username": "anyone", "password": pki::token("worker")},
            "restapi": {"listen": api.address(), "connect_address": api.address()},
            "bootstrap": {"dcs": {"ttl": 25, "loop_wait": 2, "retry_timeout": 10}, "initdb": ["no-sync"]},
            "postgresql": {
                "listen": postgres.address(),
                "connect_address": postgres.address(),
                "data_dir": home.join("data"),
                "pgpass": home.join("pgpass"),
                "authentication": {"superuser": user, "replication": user},
                "parameters": {"unix_socket_directories": ""},
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
            },
            "watchdog": {"mode": "off"},
        });
        fs::create_dir(&home).unwrap();
        fs::write(home.join("patroni.yml"), config.to_string()).unwrap();
        let mut patroni = Command::new("patroni");
        patroni
            .arg("patroni.yml")
            .current_dir(&home)
            .env("HOME", &home);
        if geteuid().is_root() {
            fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o755)).unwrap();
            chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
            patroni.uid(NOBODY).gid(NOBODY);
        }
        cluster.spawn(name, patroni);
        Self {
            cluster,
            name,
            postgres,
            _api: api,
        }
    }

    fn sql(&self, statement: &str) -> Outcome {
        let mut psql = Command::new("psql");
        let url = format!("postgresql://postgres@{}", self.postgres.address());
        psql.args([url.as_str(), "-XAtc", statement]);
        Outcome::of(psql)
    }

    #[track_caller]
    fn wait_for(&self, query: &str, value: impl ToString) {
        let what = format!("`{query}` to give {} on {}", value.to_string(), self.name);
        until(&what, || self.sql(query).stdout.trim() == value.to_string());
    }
}

/// Stops Patroni and PostgreSQL as a failure of their machine would.
impl Drop for Database<'_> {
    fn drop(&mut self) {
        self.cluster.kill(self.name);
        let pid_file = self.cluster.path(self.name).join("data/postmaster.pid");
        let text = fs::read_to_string(pid_file).unwrap_or_default();
        // The number is negative while `initdb` runs, which ends with Patroni.
        let pid = text.lines().next().and_then(|pid| pid.parse().ok());
        if let Some(pid) = pid.filter(|&pid| pid > 0).and_then(Pid::from_raw) {
            let _ = kill_process(pid, Signal::QUIT);
        }
    }
}

#[test]
#[ignore = "needs Patroni and PostgreSQL"]
fn slow_trial_patroni_keeps_its_primary_through_failures_and_then_fails_over() {
    let cluster = &with_passwords();
    let primary = Database::start(cluster, "pg1");
    cluster.wait_for_log("pg1", "trying to bootstrap");
    cluster.wait_for_log("pg1", "initialized a new cluster");
    cluster.wait_for_log("pg1", "the leader with the lock");
    primary.sql("create table steps (step int)").success();
    let replica = Database::start(cluster, "pg2");
    replica.wait_for("select pg_is_in_recovery()", "t");
    let leader_key = || cluster.json("kv get /service/trial/leader");
    let elected = leader_key();

    through_failures(cluster, |step| {
        primary
            .sql(&format!("insert into steps values ({step})"))
            .success();
        replica.wait_for("select count(*) from steps", step + 1);
        // A setting reaches both servers only through the store.
        let size = format!("{}MB", 5 + step);
        let mut edit = Command::new("patronictl");
        edit.arg("-c").arg(cluster.path("pg1").join("patroni.yml"));
        edit.args(format!("edit-config --force -p work_mem={size}").to_args());
        Outcome::of(edit).success();
        primary.wait_for("show work_mem", &size);
        replica.wait_for("show work_mem", &size);
        assert_eq!(leader_key()["create_revision"], elected["create_revision"]);
    });
    assert!(!cluster.log("pg1").to_lowercase().contains("demot"));

    drop(primary);
    cluster.kill(&cluster.leader());
    replica.wait_for("select pg_is_in_recovery()", "f");
    replica.sql("insert into steps values (6)").success();
    replica.wait_for("select count(*) from steps", 7);
    assert_eq!(leader_key()["value"], "pg2");
}
