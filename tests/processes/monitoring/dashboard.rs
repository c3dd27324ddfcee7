//! The dashboard: its data over HTTP, and its pages in a browser.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";
const TOKEN: &str = "0123456789abcdef";

fn view(caller: &RawClient, query: &str) -> Value {
    serde_json::from_str(&caller.page(&format!("/dashboard/view?{query}"))).unwrap()
}

fn section(name: &str) -> String {
    format!("section[data-key={name}]")
}

fn secured(members: usize) -> Cluster {
    let cluster = Cluster::new(members)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN", TOKEN);
    cluster.write("tokens", format!("peer {TOKEN}"));
    cluster.started()
}

#[test]
fn the_page_may_load_nothing_from_elsewhere_and_all_its_modules_are_served() {
    let cluster = Cluster::start(1);
    let caller = cluster.http("m1");
    let page = caller.get("/").unwrap();
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self';"),
        "{policy}"
    );
    assert!(!page.text().contains("//"));
    let (mut seen, mut next) = (BTreeSet::new(), vec!["page.js".to_owned()]);
    while let Some(name) = next.pop() {
        if seen.insert(name.clone()) {
            let script = caller.page(&format!("/dashboard/{name}"));
            let imports = script.split("from \"./").skip(1);
            next.extend(imports.map(|rest| rest.split('"').next().unwrap().to_owned()));
        }
    }
    assert!(seen.len() > 1);
}

#[test]
fn a_follower_does_not_count_a_dead_node_as_serving_and_knows_nothing_of_it_without_a_leader() {
    let cluster = Cluster::start(2);
    cluster.run("config set lease 1h join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 4");
    cluster.run("collection load books --wait");
    let caller = cluster.http(&cluster.followers()[0]);
    let counts = || {
        let health = &view(&caller, "")["head"]["health"];
        json!([
            health["served"],
            health["without_owner"],
            health["without_route"]
        ])
    };
    until("all to be served", || counts() == json!([8, 0, 0]));

    cluster.kill("w1");
    until("the outage to show", || counts() == json!([0, 4, 4]));
    assert_eq!(cluster.json("node list")[0]["out_of_touch"], true);
    let node = view(&caller, "view=node&node=w1");
    assert_eq!(node["body"]["node"]["states"], json!(["out of touch"]));

    // Release 1's route.
    let data: Value = serde_json::from_str(&caller.page("/dashboard/data?collection=boo")).unwrap();
    assert_eq!(json!([data["served"], data["wanted"]]), json!([0, 8]));
    assert_eq!(data["collections"]["items"][0]["info"]["name"], "books");
    assert_eq!(data["nodes"][0]["id"], "w1");

    cluster.kill(&cluster.leader());
    until("nothing to be known", || {
        counts() == json!([null, null, null])
    });
    let page = view(&caller, "view=collection&collection=books");
    assert!(page["head"]["unknown"].is_string() && page["explanation"]["error"].is_string());
    assert_eq!(page["body"]["channels"]["total"], 4, "{page}");
}

#[test]
fn every_item_can_be_reached_by_paging_and_by_its_exact_name_and_bad_addresses_get_a_reason() {
    let cluster = Cluster::start(1);
    let names = (0..120).map(|n| format!("a{n}-log")).chain(["log".into()]);
    let names = BTreeSet::from_iter(names);
    let entry = |name| format!("[collections.{name}]\nchannels = 2\n");
    cluster.write("all.toml", String::from_iter(names.iter().map(entry)));
    cluster.run("apply -f all.toml");
    cluster.run("segment add log --channel 1 part-7:10");
    let caller = cluster.http("m1");

    let mut listed = BTreeSet::new();
    for page in 1..=3 {
        let found = view(
            &caller,
            &format!("view=collections&collections-page={page}"),
        );
        let items = rows(&found["body"]["collections"]["items"]).iter();
        listed.extend(items.map(|item| item["name"].as_str().unwrap().to_owned()));
    }
    assert_eq!(listed, names);

    for (text, kind) in [
        ("log", "collection"),
        ("log/1", "channel"),
        ("part-7", "segment"),
        ("m1", "member"),
    ] {
        let found = view(&caller, &format!("view=search&q={text}"));
        let first = &found["body"]["matches"]["items"][0];
        assert_eq!(json!([first["name"], first["kind"]]), json!([text, kind]));
    }
    let found = view(&caller, "view=collections&q=+LOG+");
    assert_eq!(found["body"]["collections"]["items"][0]["name"], "log");

    // The history has more than a page of events, and ends.
    (0..12).for_each(|n| drop(cluster.run(format!("channel set-checkpoint log 0 at={n}"))));
    let (mut events, mut before) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = before {
        let page = view(
            &caller,
            &format!("view=collection&collection=log&before={cursor}"),
        );
        events.extend(rows(&page["body"]["history"]["items"]).to_vec());
        before = page["body"]["history"]["older"].as_str().map(String::from);
    }
    events.reverse();
    assert!(events.len() > 12);
    assert_eq!(json!(events), cluster.json("history --collection log"));

    for (query, reason) in [
        ("view=node&node=w9", "no node w9"),
        ("view=node&node=%3Cb%3E", "bad node name"),
        ("view=channel&collection=log&channel=2", "no channel 2"),
        ("view=channel&collection=log&channel=x", "bad channel"),
        ("view=history&before=x", "bad before"),
        ("view=nothing", "no page"),
    ] {
        let error = view(&caller, query)["error"].to_string();
        assert!(error.contains(reason), "{query}: {error}");
    }
    let long = caller.get(&format!("/dashboard/view?q={}", "x".repeat(400)));
    assert_eq!(long.unwrap().status, 400);
}

#[test]
fn a_split_shows_on_both_sides_and_its_parent_stays_reachable_once_retired() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 1h join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 2 --elastic --wait");
    let caller = cluster.http("m1");
    let channels = || {
        let page = view(&caller, "view=collection&collection=books&order=range");
        page["body"]["channels"]["items"].clone()
    };
    cluster.freeze("w1");
    cluster.run("channel split books 0");
    until("the children", || rows(&channels()).len() == 4);
    for channel in rows(&channels()).iter().filter(|each| each["channel"] != 1) {
        assert!(contains(&channel["states"], "splitting"), "{channel}");
        assert_eq!(
            channel["resize"],
            json!({ "parents": [0], "children": [2, 3] })
        );
    }
    cluster.thaw("w1");
    until("the split to end", || {
        let now = channels();
        column(&now, "channel") == json!([2, 3, 1])
            && rows(&now)
                .iter()
                .all(|each| each["states"] == json!(["serving"]))
    });
    assert_eq!(channels()[0]["range"]["last"], "7fffffffffffffff");
    let found = view(&caller, "view=search&q=books/0");
    assert_eq!(found["body"]["matches"]["items"][0]["kind"], "channel");
    let parent = view(&caller, "view=channel&collection=books&channel=0");
    assert!(parent["error"].to_string().contains("retired"), "{parent}");
    assert!(!rows(&parent["body"]["history"]["items"]).is_empty());
    until("the leader to count the new channels", || {
        caller.metrics()["service_channels_without_owner{service=\"default\"}"] == 0.0
    });
}

#[test]
fn a_browser_is_asked_for_a_missing_token_and_told_of_a_wrong_one() {
    let cluster = secured(1);
    let browser = || cluster.http("m1").header("accept", "text/html".into());
    let wrong = || browser().bearer("fedcba9876543210");
    for (caller, path, scheme, text) in [
        (
            browser(),
            "/",
            "Basic",
            "<h1>This member needs an access token",
        ),
        (wrong(), "/", "Bearer", "<h1>This member does not know"),
        (
            wrong(),
            "/?sign-in",
            "Basic",
            "<h1>This member does not know",
        ),
        (wrong(), "/dashboard/view", "Bearer", "does not know"),
        (cluster.http("m1"), "/", "Basic", "--token-file"),
    ] {
        let response = caller.get(path).unwrap();
        let challenge = response.headers["www-authenticate"].to_str().unwrap();
        assert_eq!(response.status, 401);
        assert!(challenge.starts_with(scheme), "{path}: {challenge}");
        assert!(response.text().contains(text), "{}", response.text());
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_pages_show_a_cluster_in_motion_behind_a_password_and_markup_stays_text() {
    let cluster = secured(3);
    cluster.run("config set spread-by zone");
    let note = format!("note={MARKUP}");
    cluster.worker("w1", ["--label", &note, "--label", "zone=a"]);
    cluster.worker("w2", "--label zone=b");
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 4 --standbys 1");
    cluster.run(["channel", "set-checkpoint", "books", "0", MARKUP]);
    cluster.run("segment add books --channel 0 a:1000 b:1000");
    cluster.run("collection load books --wait");
    cluster.worker("slow", "--load-delay 1h --label zone=a");
    cluster.wait_for_nodes(3);
    cluster.run("node permit w2");
    cluster.run("node drain w1");
    cluster.run("group set empty --requests 0 --limits 0");
    cluster.run("collection create films --channels 1");
    cluster.run("collection load films --groups empty");
    let address = cluster.address(&cluster.followers()[0]);

    let browser = Browser::open(&format!("http://me:wrong@{address}/"));
    browser.shows("h1", &["does not know that access token"]);
    let url = format!("http://me:{TOKEN}@{address}/");
    browser.go(&url);
    browser.shows(&section("members"), &["m1", "m2", "m3", "leader"]);
    browser.shows(
        &section("nodes"),
        &["draining", " to hand over", "permitted"],
    );
    browser.shows(&section("moves-in-flight"), &["w1", "slow loading"]);
    browser.shows(&section("blocked-or-waiting"), &["films"]);
    browser.screenshot("overview");
    for (page, texts) in [
        ("nodes", &["w1 draining", MARKUP][..]),
        ("nodes/w1", &["draining", "books/", MARKUP, "explanation"]),
        ("nodes/w9", &["Not found", "No node w9"]),
        ("collections", &["films", "no route", "books"]),
        ("collections/films", &["waiting", "empty"]),
        ("collections/books", &["Warm standbys", "Replica"]),
        ("collections/books/0", &["books/0", "segment a", MARKUP]),
        ("services", &["default", "empty", "a budget of 10%"]),
        ("zones", &["Channels at risk", "2 of 2"]),
        ("permits", &["w2", "unused"]),
        ("moves", &["slow loading"]),
        ("history", &["films"]),
        (
            "history?node=w1&show=changes",
            &["node drain w1", "by peer"],
        ),
        ("search?q=%3Cimg", &["w1 node"]),
    ] {
        browser.go(&format!("{url}#/{page}"));
        browser.shows("main", texts);
        assert_eq!(browser.eval("document.images.length"), 0, "{page}");
    }

    // A phone's window needs no scrolling sideways.
    let phone = json!({ "width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": false });
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    browser.go(&format!("{url}#/nodes/w1"));
    browser.shows("main", &[MARKUP]);
    let fits = "document.documentElement.scrollWidth <= innerWidth";
    assert_eq!(browser.eval(fits), true);
    browser.screenshot("phone");

    // The token is withdrawn while the page is open.
    cluster.write("tokens", "peer fedcba9876543210");
    browser.shows("#alarms", &["does not know that access token", "Sign in"]);
    browser.shows("#verdict", &["Not signed in"]);
}

#[test]
#[ignore = "needs Chromium"]
fn nothing_is_green_while_the_member_is_frozen_or_has_no_leader_and_dead_workers_serve_nothing() {
    let cluster = Cluster::start(2);
    cluster.run("config set lease 1h join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 4 --wait");
    let member = &cluster.followers()[0];
    let browser = Browser::open(&format!("http://{}/", cluster.address(member)));
    let green = || browser.text(".good");
    browser.shows("#verdict", &["Healthy"]);

    cluster.freeze(member);
    // The page's own clock decides: by the time that it calls its data 5 s old, it must have withdrawn its verdict.
    until("the data to age", || {
        let age = browser.text("#age");
        let mut numbers = age.split(' ').filter_map(|word| word.parse::<u64>().ok());
        numbers.any(|seconds| seconds >= 5)
    });
    assert_eq!(browser.text("#verdict"), "Out of date");
    assert_eq!(green(), "");
    browser.shows("#alarms", &["does not answer"]);
    browser.screenshot("frozen");
    cluster.thaw(member);
    browser.shows("#verdict", &["Healthy"]);

    cluster.kill("w1");
    browser.shows("#verdict", &["4 channels without an owner"]);
    browser.shows(
        ".tiles",
        &["Nodes in touch 0 of 1", "Assignments served 0 of 4"],
    );
    browser.screenshot("out-of-touch");

    cluster.kill(if member == "m1" { "m2" } else { "m1" });
    browser.shows("#verdict", &["No leader"]);
    browser.shows(".tiles", &["Assignments served unknown"]);
    assert_eq!(green(), "");
    browser.screenshot("no-leader");
}

#[test]
#[ignore = "needs Chromium"]
fn among_a_thousand_nodes_the_keyboard_finds_any_and_a_refresh_disturbs_nothing() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 2m join-window 100ms");
    cluster.worker("w", "--count 1000");
    cluster.wait_for_nodes(1000);
    cluster.run("collection create books --channels 300");
    cluster.run("collection load books --replicas 2 --wait");
    cluster.run("node cordon w-900");
    let url = format!("http://{}/", cluster.address("m1"));
    let browser = Browser::open(&format!("{url}#/nodes"));
    browser.shows("tbody tr:first-child", &["w-900 cordoned"]);
    browser.shows(".pager", &["1–50 of 1,000"]);
    browser.screenshot("large");

    // The row that has the focus and the selection is itself moved by the change.
    browser.focus("tr[data-key=w-30] a");
    browser.eval("getSelection().selectAllChildren(document.activeElement), scrollTo(0, 300)");
    let place = "[document.activeElement.textContent, String(getSelection()), scrollY > 100]";
    cluster.run("node cordon w-30");
    browser.shows("tbody tr:first-child", &["w-30 cordoned"]);
    assert_eq!(browser.eval(place), json!(["w-30", "w-30", true]));

    browser.focus(".pager [data-key=Last]");
    browser.press("Enter");
    browser.shows(".pager", &["951–1,000 of 1,000"]);
    assert_eq!(browser.text(":focus"), "Last");

    browser.focus("input[name=q]");
    browser.type_text("cordoned");
    until("the filter", || browser.text("td.name") == "w-30 w-900");
    assert_eq!(browser.eval("location.hash"), "#/nodes?q=cordoned");
    assert_eq!(browser.eval("document.activeElement.value"), "cordoned");
    browser.eval("window.isOld = true, location.reload()");
    let typed = "!window.isOld && document.querySelector('input[name=q]').value";
    until("the filter to return", || browser.eval(typed) == "cordoned");

    browser.press("/");
    browser.type_text("w-77");
    browser.press("Enter");
    until("the node's page", || browser.text("h1") == "w-77");
    assert_eq!(browser.eval("location.hash"), "#/nodes/w-77");

    // A bookmark from release 1.
    browser.go(&format!("{url}#node=w-777"));
    until("the old filter", || browser.text("td.name") == "w-777");
}
