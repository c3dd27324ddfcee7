//! The dashboard in headless Chromium. Screenshots are left in `target/tmp`.

use std::process::Command;

use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

/// The document once its scripts have run. It also leaves `NAME.png`.
fn browse(name: &str, url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--hide-scrollbars",
        "--window-size=1440,1100",
        "--virtual-time-budget=1500",
        "--dump-dom",
    ]);
    // Chromium will not start as root with its sandbox on.
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    chromium.arg(format!(
        "--screenshot={}/{name}.png",
        env!("CARGO_TARGET_TMPDIR")
    ));
    chromium.arg(url);
    Outcome::of(chromium).success()
}

/// The markup of the part with this id, up to the end of its section.
fn part<'a>(document: &'a str, id: &str) -> &'a str {
    let (_, rest) = document.split_once(&format!("id=\"{id}\"")).expect(id);
    rest.split_once("</section>").unwrap().0
}

#[test]
fn the_page_may_load_nothing_from_elsewhere() {
    let cluster = Cluster::start(1);
    let page = cluster.http("m1").get("/").unwrap();
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self';"),
        "{policy}"
    );
    assert!(!page.text().contains("//"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_a_cluster_in_motion_behind_a_password_and_markup_stays_text() {
    let token = "0123456789abcdef";
    let cluster = Cluster::new(3)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN", token);
    cluster.write("tokens", format!("peer {token}"));
    let cluster = cluster.started();
    cluster.worker("w1", ["--label", &format!("note={MARKUP}")]);
    cluster.worker("w2", "");
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 4");
    cluster.run("segment add books --channel 0 a:1000 b:1000");
    cluster.run("collection load books --wait");
    cluster.worker("slow", "--load-delay 1h");
    cluster.wait_for_nodes(3);
    cluster.run("node cordon w2");
    cluster.run("node drain w1");
    cluster.run("group set empty --requests 0 --limits 0");
    cluster.run("collection create films --channels 1");
    cluster.run("collection load films --groups empty");
    let follower = &cluster.followers()[0];
    let caller = cluster.http(follower).bearer(token);
    until("the drain to begin", || {
        caller.page("/dashboard/data").contains("\"ro\":[\"w1\"]")
    });

    let document = browse(
        "small",
        &format!("http://me:{token}@{}/", cluster.address(follower)),
    );
    for (id, texts) in [
        ("members", &["m1", "m2", "m3", ">leader<"][..]),
        (
            "nodes",
            &[
                ">draining<",
                " to hand over<",
                ">cordoned<",
                "width: 100%",
                "note=&lt;img src=x",
            ],
        ),
        (
            "collections",
            &[
                "books",
                "class=\"chip ro\">w1<",
                "class=\"chip rw\">slow<",
                ">waiting<",
            ],
        ),
        ("moves", &["w1 → slow"]),
        ("blocked", &["films"]),
        ("events", &["films"]),
    ] {
        let part = part(&document, id);
        texts
            .iter()
            .for_each(|text| assert!(part.contains(text), "no {text} in {part}"));
    }
    assert!(
        !document.contains("<img") && !document.contains("<b>bold"),
        "{document}"
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_thousand_nodes_fit_on_one_screen_and_any_of_them_can_be_found() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 2m join-window 100ms");
    cluster.worker("w", "--count 1000");
    cluster.wait_for_nodes(1000);
    cluster.run("collection create books --channels 300");
    cluster.run("collection load books --replicas 2 --wait");
    cluster.run("node cordon w-900");
    let url = format!("http://{}/", cluster.address("m1"));

    let document = browse("large", &url);
    assert_eq!(part(&document, "skyline").matches("<rect").count(), 1000);
    let nodes = part(&document, "nodes");
    assert!(
        nodes.contains("20 of 1,000 nodes") && nodes.contains(">w-900<"),
        "{nodes}"
    );
    assert!(
        part(&document, "collections")
            .matches("class=\"chip ")
            .count()
            < 50
    );

    let document = browse("filtered", &format!("{url}#node=w-777"));
    let nodes = part(&document, "nodes");
    assert!(
        nodes.contains(">w-777<") && nodes.matches("class=\"name\"").count() == 1,
        "{nodes}"
    );
}
