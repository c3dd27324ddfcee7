//! The JSON gateway: its responses beside etcd's, and its credentials and limits.

use std::time::Duration;

use serde_json::{Value, json};
use shardwright::client::kv::{Put, Txn};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;

use super::json::{Gateway, base64, wait_for_contenders};
use super::reference::Reference;
use crate::harness::*;

/// Removes what differs between any two clusters.
fn comparable(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(comparable),
        Value::Object(fields) => {
            let own = ["cluster_id", "member_id", "raft_term", "hash"];
            fields.retain(|name, _| !own.contains(&name.as_str()));
            if fields.contains_key("grantedTTL") {
                fields.remove("TTL");
            }
            fields.values_mut().for_each(comparable);
        }
        _ => {}
    }
}

/// Makes the same calls of any server, and returns what each gave.
async fn transcript(gateway: Gateway) -> Vec<(String, Value)> {
    let [a, b, z, v, name] = ["a", "b", "z", "v", "name"].map(base64);
    let (first, second) = (base64("name/7"), base64("name/1a"));
    let leader =
        |key: &str, rev, lease| json!({"name": name, "key": key, "rev": rev, "lease": lease});
    let put = |bytes| json!({"key": a, "value": base64(vec![0; bytes])});
    let swap = json!({
        "compare": [{"target": "VALUE", "key": a, "value": v}, {"result": 1, "key": b, "version": 0}],
        "success": [{"requestPut": {"key": z}}, {"request_txn": {"success": [{"request_range": {"key": a}}]}}],
    });
    let calls = [
        ("kv/range", json!({"key": a})),
        ("kv/range", json!({})),
        ("lease/grant", json!({"ID": 7, "TTL": "600"})),
        ("lease/grant", json!({"ID": "26", "TTL": 600})),
        ("lease/grant", json!({"ID": 7, "TTL": 600})),
        (
            "kv/put",
            json!({"key": a, "value": v, "unknown": [1], "lease": null}),
        ),
        ("kv/put", json!({"key": b, "lease": "7", "prevKv": true})),
        ("kv/put", json!({"key": b, "lease": 8})),
        ("kv/put", put(1600 << 10)),
        ("kv/put", put(2100 << 10)),
        (
            "kv/range",
            json!({"key": a, "range_end": z, "limit": 1, "sort_order": "DESCEND"}),
        ),
        ("kv/txn", swap),
        ("lease/timetolive", json!({"ID": 7, "keys": true})),
        ("kv/lease/timetolive", json!({"ID": 9})),
        ("lease/leases", json!({})),
        ("kv/deleterange", json!({"key": a, "prev_kv": true})),
        ("kv/compaction", json!({"revision": 3, "physical": true})),
        ("kv/range", json!({"key": a, "revision": 2})),
        ("maintenance/hashkv", json!({"revision": 4})),
        ("maintenance/hashkv", json!({"revision": 2})),
        ("maintenance/hashkv", json!({"revision": 99})),
        ("maintenance/hash", json!({})),
        ("maintenance/alarm", json!({})),
        ("maintenance/transfer-leadership", json!({"targetID": 1})),
        (
            "auth/authenticate",
            json!({"name": "me", "password": "secret"}),
        ),
        ("lock/lock", json!({"name": name, "lease": 7})),
        ("lock/unlock", json!({"key": first})),
        ("election/leader", json!({"name": name})),
        (
            "election/campaign",
            json!({"name": name, "lease": 7, "value": a}),
        ),
        ("election/leader", json!({"name": name})),
        ("election/proclaim", json!({"value": b})),
        (
            "election/proclaim",
            json!({"leader": leader(&first, 1, 7), "value": b}),
        ),
        ("election/resign", json!({"leader": leader(&second, 1, 26)})),
    ];
    let mut seen = Vec::new();
    let mut note = |what: &str, mut value: Value| {
        comparable(&mut value);
        seen.push((what.to_owned(), value));
    };
    note("version", json!(gateway.get("/version").await));
    note("health", json!(gateway.get("/health").await));
    for (path, body) in calls {
        note(path, json!(gateway.post(path, body).await));
    }

    // The sending side of each stream is closed at once. A watch goes on, and renewals end when all are answered.
    let mut renewals = gateway
        .open("lease/keepalive", "{\"ID\": 7}\n{\"ID\": 9}")
        .await;
    for _ in 0..3 {
        note("a renewal", json!(renewals.next().await));
    }
    let create = json!({"create_request": {"key": first, "prev_kv": true}});
    let mut watch = gateway.open("watch", create).await;
    note("the watch", json!(watch.next().await));
    let mut observed = gateway
        .open("election/observe", json!({"name": name}))
        .await;
    note("the first leader", json!(observed.next().await));
    let proclaim = json!({"leader": leader(&first, 8, 7), "value": b});
    note(
        "proclaim",
        gateway.call("election/proclaim", proclaim).await,
    );
    note("its new value", json!(observed.next().await));
    note("a put", json!(watch.next().await));

    let campaign = json!({"name": name, "lease": 26, "value": z});
    let (won, _) = tokio::join!(gateway.call("election/campaign", campaign), async {
        wait_for_contenders(&gateway, "name", 2).await;
        gateway.call("lease/revoke", json!({"ID": 7})).await
    });
    note("the second campaign", won["leader"].clone());
    note("the second leader", json!(observed.next().await));
    note("a deletion", json!(watch.next().await));
    seen
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn json_responses_and_streams_agree_with_etcd() {
    let (cluster, reference) = (Cluster::start(1), Reference::start().await);
    let theirs = transcript(Gateway::at(reference.address())).await;
    let ours = transcript(Gateway::at(cluster.address("m1"))).await;
    let mut differences = Vec::from_iter(ours.iter().zip(&theirs));
    differences.retain(|(ours, theirs)| ours != theirs);
    let shown = differences
        .iter()
        .map(|((what, ours), (_, theirs))| format!("{what}\n  ours: {ours}\n  etcd: {theirs}\n"));
    assert!(differences.is_empty(), "{}", String::from_iter(shown));
}

#[tokio::test]
async fn the_gateway_has_the_roles_and_prefixes_of_grpc_and_takes_nothing_from_a_web_page() {
    let cluster = Cluster::new(1)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN", &pki::token("admin"));
    let [admin, reader, team] = ["admin", "reader", "team"].map(pki::token);
    let peer = pki::token("peer");
    let tokens =
        format!("peer {peer}\nadmin {admin}\nread-only {reader}\nworker {team} prefix=a/\n");
    cluster.write("tokens", tokens);
    let cluster = cluster.started();
    let nobody = Gateway::at(cluster.address("m1"));
    let login = json!({"name": "anyone", "password": team});
    assert_eq!(nobody.call("auth/authenticate", login).await["token"], team);
    assert_eq!(nobody.get("/version").await.0, 200);

    let by = |token: &str| nobody.clone().header("authorization", token);
    let browser = by(&admin).header("origin", "https://example.com");
    let (inside, outside) = (base64("a/k"), base64("b/k"));
    for (caller, path, key, status) in [
        (nobody.clone(), "kv/range", &inside, 400),
        (by(&pki::token("unknown")), "kv/range", &inside, 401),
        (by(&reader), "kv/range", &outside, 200),
        (by(&reader), "kv/put", &inside, 403),
        (by(&team), "kv/put", &inside, 200),
        (by(&team), "kv/put", &outside, 403),
        (by(&team), "lock/lock", &inside, 200),
        (by(&team), "lock/lock", &outside, 403),
        (by(&team), "lock/unlock", &outside, 403),
        (by(&team), "election/leader", &outside, 403),
        (by(&team), "election/observe", &outside, 403),
        (by(&team), "maintenance/snapshot", &inside, 403),
        (by(&team), "auth/user/add", &inside, 501),
        (browser, "kv/put", &outside, 403),
    ] {
        let response = caller.post(path, json!({"key": key, "name": key})).await;
        assert_eq!(response.0, status, "{path}: {}", response.1);
    }
    cluster.refuses("kv get b/ --prefix", "no key");
}

#[tokio::test]
async fn bad_json_is_refused_with_its_cause_and_writes_nothing() {
    let cluster = Cluster::start(1);
    let gateway = Gateway::at(cluster.address("m1"));
    for (body, cause) in [
        ("key=aw==", "begin with '{'"),
        ("\u{feff}{\"key\": \"aw==\"}", "begin with '{'"),
        ("{\"key\": \"aw==\"", "ends in the middle"),
        ("{\"key\": \"aw==\"} and more", "begin with '{'"),
        ("{\"key\": \"not base64!\"}", "base64"),
        ("{\"key\": \"aw==\", \"lease\": true}", "line 1 column"),
        ("", "key is not provided"),
    ] {
        let (status, error) = gateway.post("kv/put", body).await;
        let message = error["message"].as_str().unwrap_or_default();
        assert!(status == 400 && message.contains(cause), "{body}: {error}");
    }
    let padded = format!("{{\"password\": \"{}\"}}", "x".repeat(5000));
    assert_eq!(gateway.post("auth/authenticate", padded).await.0, 429);
    let (status, error) = gateway.post("watch", "[]").await;
    assert_eq!((status, &error["error"]["code"]), (400, &json!(3)));
    cluster.refuses("kv get k", "no key");
    let spaced = "\r\n{\r\n\t\"key\": \"aw\"\r\n}\r\n";
    assert_eq!(gateway.post("kv/put", spaced).await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_response_is_whole_and_a_caller_that_stops_reading_it_is_dropped() {
    const KEYS: usize = 100;
    let cluster = Cluster::start(1);
    let (store, gateway) = (cluster.client().store(), Gateway::at(cluster.address("m1")));
    let puts = (0..KEYS).map(|n| Put::new(format!("k/{n:03}"), [n as u8; 1000]));
    store.txn(puts.fold(Txn::new(), Txn::then)).await.unwrap();
    let range = |limit| json!({"key": base64("k/"), "range_end": base64("k0"), "limit": limit});
    let ops = [KEYS, 1].map(|limit| json!({"request_range": range(limit)}));
    let response = gateway.call("kv/txn", json!({"success": ops})).await;
    let [all, one] = [0, 1].map(|at| &response["responses"][at]["response_range"]);
    assert_eq!(
        (&response["succeeded"], &all["count"]),
        (&json!(true), &json!("100"))
    );
    assert_eq!(all["kvs"][0], one["kvs"][0]);
    assert_eq!(all["kvs"][KEYS - 1]["value"], base64([99; 1000]));

    // Far more than the sockets can buffer.
    let ops = vec![json!({"request_range": range(0)}); 100];
    let body = json!({"success": ops}).to_string();
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let address = cluster.address("m1").parse().unwrap();
    let mut stalled = socket.connect(address).await.unwrap();
    let length = body.len();
    let request = format!("POST /v3/kv/txn HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}");
    stalled.write_all(request.as_bytes()).await.unwrap();
    tokio::task::block_in_place(|| {
        let member = cluster.http("m1").timeout(Duration::from_secs(30));
        until("the call to be ended", || {
            let metrics = member.metrics();
            metrics
                .iter()
                .any(|(name, &count)| name.contains("stalled_total") && count == 1.0)
        });
    });
}
