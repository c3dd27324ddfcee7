//! etcd's own command line, against each member of three.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use shardwright::testbed::etcd_program;

use super::trials::through_failures;
use crate::harness::*;

static ETCDCTL: LazyLock<PathBuf> = LazyLock::new(|| etcd_program("etcdctl").unwrap());

/// `etcdctl`, pointed at one member.
#[derive(Clone, Copy)]
struct Etcdctl<'a> {
    cluster: &'a Cluster,
    member: &'a str,
}

impl Etcdctl<'_> {
    fn command(self, args: impl Args) -> Command {
        let mut command = Command::new(&*ETCDCTL);
        command.args(["--dial-timeout=30s", "--command-timeout=30s"]);
        command
            .args(["--endpoints", &self.cluster.address(self.member)])
            .args(args.to_args());
        command
    }

    #[track_caller]
    fn run(self, args: impl Args) -> String {
        Outcome::of(self.command(args)).success()
    }

    #[track_caller]
    fn json(self, args: &str) -> Value {
        Outcome::of(self.command(format!("-w json {args}"))).json()
    }

    #[track_caller]
    fn fails(self, args: impl Args, cause: &str) {
        let outcome = Outcome::of(self.command(args));
        assert!(
            !outcome.succeeded() && outcome.stderr.contains(cause),
            "{outcome:#?}"
        );
    }

    /// Starts a long-running command, and returns the name of its process.
    fn spawn(self, name: &str, args: impl Args) -> String {
        let name = format!("{name}-{}", self.member);
        self.cluster.spawn(&name, self.command(args));
        name
    }

    fn revision(self) -> i64 {
        self.json("get k")["header"]["revision"].as_i64().unwrap()
    }

    fn grant(self, seconds: u32) -> String {
        self.run(format!("lease grant {seconds}"))
            .split(' ')
            .nth(1)
            .unwrap()
            .to_owned()
    }

    fn keys(self) {
        assert_eq!(self.run("put k/1 one"), "OK\n");
        assert_eq!(self.run("put k/1 uno --prev-kv"), "OK\nk/1\none\n");
        self.run("put k/2 two");
        assert_eq!(
            self.run("get k/ --prefix --order DESCEND"),
            "k/2\ntwo\nk/1\nuno\n"
        );
        assert_eq!(self.run("get k/2 --consistency s"), "k/2\ntwo\n");
        let revision = self.revision();
        assert_eq!(
            self.run(format!("get k/1 --rev {}", revision - 2)),
            "k/1\none\n"
        );

        let script = self.cluster.path("txn");
        self.cluster.write(
            "txn",
            "value(\"k/1\") = \"uno\"\n\nput k/3 three\n\nget k/1\n\n",
        );
        let mut txn = self.command("txn");
        txn.stdin(File::open(script).unwrap());
        assert_eq!(txn.output().unwrap().stdout, b"SUCCESS\n\nOK\n");

        let watch = self.spawn("watch", format!("watch k/ --prefix --rev {}", revision + 1));
        assert_eq!(self.run("del k/ --prefix"), "3\n");
        let events = "PUT\nk/3\nthree\nDELETE\nk/1\n\nDELETE\nk/2\n\nDELETE\nk/3\n\n";
        until("the watch's events", || {
            self.cluster.output(&watch) == events
        });
        self.cluster.kill(&watch);

        assert_eq!(
            self.run(format!("compaction {revision}")),
            format!("compacted revision {revision}\n")
        );
        let compacted = "required revision has been compacted";
        self.fails(format!("get k/1 --rev {}", revision - 1), compacted);
        self.fails(format!("watch k/1 --rev {}", revision - 1), compacted);
    }

    fn leases(self) {
        let lease = self.grant(600);
        self.run(format!("put leased v --lease {lease}"));
        let output = self.run(format!("lease keep-alive --once {lease}"));
        assert!(output.contains("keepalived with TTL(600)"));
        let output = self.run(format!("lease timetolive --keys {lease}"));
        assert!(output.contains("attached keys([leased])"));
        assert!(self.run("lease list").contains(&lease));
        self.run(format!("lease revoke {lease}"));
        assert_eq!(self.run("get leased"), "");
        let output = self.run(format!("lease timetolive {lease}"));
        assert!(output.contains("already expired"));
        self.fails(format!("lease revoke {lease}"), "requested lease not found");
    }

    /// `contest` is a `lock` or an `elect` on the key `name`. The second client waits until the first exits.
    fn contest(self, rival: Self, contest: &str) {
        let kind = contest.split(' ').next().unwrap();
        let first = self.spawn(&format!("{kind}-first"), contest);
        until("the first to win", || {
            self.cluster.output(&first).starts_with("name/")
        });
        let second = rival.spawn(&format!("{kind}-second"), contest);
        until("the second to queue", || {
            self.json("get name/ --prefix")["count"] == 2
        });
        assert_eq!(self.cluster.output(&second), "");
        self.cluster.signal(&first, Signal::INT);
        until("the second to win", || {
            self.cluster.output(&second).starts_with("name/")
        });
        self.cluster.signal(&second, Signal::INT);
        until("the name to be free", || {
            self.run("get name/ --prefix").is_empty()
        });
    }

    /// Returns whether the member says that it leads.
    fn endpoint(self) -> bool {
        let health = Outcome::of(self.command("endpoint health --cluster"));
        assert_eq!(
            (health.stdout + &health.stderr)
                .matches("is healthy")
                .count(),
            3
        );
        assert_eq!(self.run("member list").matches("started").count(), 3);
        assert!(
            self.run("endpoint status")
                .contains(&self.cluster.address(self.member))
        );
        self.fails("user list", "Unimplemented");
        let status = &self.json("endpoint status")[0]["Status"];
        status["leader"] == status["header"]["member_id"]
    }
}

#[test]
#[ignore = "needs etcdctl"]
fn etcdctl_works_against_every_member() {
    let cluster = &Cluster::start(3);
    let on = |member| Etcdctl { cluster, member };
    for (at, member) in MEMBERS.into_iter().enumerate() {
        on(member).keys();
        on(member).leases();
        on(member).contest(on(MEMBERS[(at + 1) % 3]), "lock name");
        on(member).contest(on(MEMBERS[(at + 2) % 3]), "elect name me");
    }
    until("one member to say that it leads", || {
        MEMBERS.into_iter().filter(|m| on(m).endpoint()).count() == 1
    });
}

#[test]
#[ignore = "needs etcdctl"]
fn a_lease_that_is_kept_alive_outlives_the_leader_and_then_runs_out() {
    let cluster = &Cluster::start(3);
    let follower = Etcdctl {
        cluster,
        member: &cluster.followers()[0],
    };
    let lease = follower.grant(5);
    let renewer = follower.spawn("renewer", format!("lease keep-alive {lease}"));
    follower.run(format!("put k v --lease {lease}"));
    cluster.kill(&cluster.leader());
    throughout(Duration::from_secs(7), || {
        assert_eq!(follower.run("get k"), "k\nv\n")
    });

    cluster.kill(&renewer);
    let renewed = Instant::now();
    follower.run(format!("lease keep-alive --once {lease}"));
    until("the key to go", || follower.run("get k").is_empty());
    assert!(renewed.elapsed() >= Duration::from_secs(5));
}

#[test]
#[ignore = "needs etcdctl"]
fn a_watch_and_a_lock_outlast_a_kill_of_the_leader_and_a_rolling_restart() {
    let cluster = &Cluster::start(3);
    let etcdctl = |args: &str| {
        let mut command = Command::new(&*ETCDCTL);
        command.args(["--dial-timeout=30s", "--command-timeout=30s", "--endpoints"]);
        command
            .arg(cluster.endpoints().join(","))
            .args(args.to_args());
        command
    };
    cluster.spawn("watch", etcdctl("watch k --rev 1"));
    cluster.spawn("lock", etcdctl("lock name --ttl 20"));
    until("the lock", || cluster.output("lock").starts_with("name/"));
    let mut expected = String::new();
    through_failures(cluster, |step| {
        Outcome::of(etcdctl(&format!("put k {step}"))).success();
        expected += &format!("PUT\nk\n{step}\n");
        until("the event", || {
            assert!(cluster.is_running("watch"), "{}", cluster.log("watch"));
            cluster.output("watch") == expected
        });
        let holder = Outcome::of(etcdctl("get name/ --prefix")).success();
        assert!(cluster.is_running("lock") && holder == cluster.output("lock"));
    });
}

#[test]
#[ignore = "needs etcdctl"]
fn etcdctl_maintains_a_cluster_and_saves_a_snapshot_that_restores() {
    let cluster = &Cluster::start(3);
    let (leader, follower) = (&cluster.leader(), &cluster.followers()[0]);
    let on = |member| Etcdctl { cluster, member };
    assert!(on(leader).run("endpoint status -w table").contains("3.7."));
    on(leader).run("put k v");
    assert_eq!(on(follower).run("get k --stream"), "k\nv\n");
    assert_eq!(on(follower).run("alarm list"), "");
    on(follower).run("alarm disarm");
    on(follower).run("defrag --cluster");
    assert!(on(follower).run("auth status").contains("false"));
    let hashes = on(follower).json("endpoint hashkv --cluster");
    let hash = |at: usize| hashes[at]["HashKV"]["hash"].as_u64().unwrap();
    assert_eq!([hash(1), hash(2)], [hash(0); 2]);

    let id = &on(follower).json("endpoint status")[0]["Status"]["header"]["member_id"];
    on(leader).run(format!("move-leader {:x}", id.as_u64().unwrap()));
    assert_eq!(&cluster.leader(), follower);

    let (restored, file) = (Cluster::new(1), cluster.path("snapshot"));
    on(leader).run(format!("snapshot save {}", file.display()));
    restored.run(format!("restore {} --id m1 --data-dir m1", file.display()));
    restored.spawn("m1", restored.server("m1", ""));
    assert_eq!(restored.run("kv get k"), "v\n");
}

#[test]
#[ignore = "needs etcdctl"]
fn a_watch_that_requires_a_leader_ends_when_the_quorum_is_lost() {
    let cluster = &Cluster::start(3);
    cluster.run("kv put k v");
    let watch = Etcdctl {
        cluster,
        member: "m1",
    }
    .spawn("watch", "watch k --rev 1");
    until("the event", || !cluster.output(&watch).is_empty());
    cluster.kill("m2");
    cluster.kill("m3");
    cluster.wait_for_exit(&watch);
    assert!(
        cluster.log(&watch).contains("no leader"),
        "{}",
        cluster.log(&watch)
    );
}
