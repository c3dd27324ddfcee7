//! `kv import`, from a real etcd and from another cluster of ours.

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use shardwright::client::kv::{Get, Put, Txn};

use super::json::{Gateway, base64};
use super::reference::Reference;
use crate::harness::*;

async fn contents(cluster: &Cluster) -> Vec<(Bytes, Bytes)> {
    let page = cluster.client().store().range(Get::prefix("app/")).await;
    let entries = page.unwrap().entries.into_iter();
    entries.map(|entry| (entry.key, entry.value)).collect()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_prefix_is_copied_from_etcd_at_one_revision_with_its_leases() {
    let (cluster, reference) = (Cluster::start(1), Reference::start().await);
    let etcd = Gateway::at(reference.address());
    let put = async |key: &[u8], value: &[u8], lease| {
        let put = json!({"key": base64(key), "value": base64(value), "lease": lease});
        etcd.call("kv/put", put).await
    };
    for id in [7, 8] {
        etcd.call("lease/grant", json!({"ID": id, "TTL": 600}))
            .await;
    }
    for n in 0..100 {
        put(&[b"app/\xff", &[n][..]].concat(), &[n], 0).await;
    }
    put(b"app/large", &vec![1; 1400 << 10], 0).await;
    put(b"app/leased", b"", 7).await;
    put(b"app/expired", b"", 8).await;
    let last = put(b"other", b"", 0).await;
    put(b"app/large", b"later", 0).await;
    etcd.call("lease/revoke", json!({"ID": 8})).await;

    let (address, revision) = (
        reference.address(),
        last["header"]["revision"].as_str().unwrap(),
    );
    let summary = cluster.json(format!(
        "kv import app/ --from-etcd http://{address} --revision {revision}"
    ));
    assert_eq!(
        (&summary["written"], &summary["expired"]),
        (&json!(102), &json!(1))
    );
    let store = cluster.client().store();
    assert_eq!(
        store
            .range(Get::prefix("").count_only())
            .await
            .unwrap()
            .count,
        102
    );
    assert_eq!(
        store.get("app/large").await.unwrap().unwrap().value.len(),
        1400 << 10
    );
    let lease = store
        .get("app/leased")
        .await
        .unwrap()
        .unwrap()
        .lease
        .unwrap();
    let ttl = store.lease_status(lease).await.unwrap().unwrap().ttl;
    assert_eq!((lease.get(), ttl), (7, Duration::from_secs(600)));

    etcd.call("kv/compaction", json!({"revision": revision}))
        .await;
    let compacted = format!("kv import app/ --from-etcd {address} --revision 2");
    cluster.refuses(compacted, "has been compacted");
}

#[tokio::test]
async fn an_interrupted_import_is_finished_by_the_next_although_the_source_has_changed() {
    let (source, cluster) = (Cluster::start(1), Cluster::start(1));
    let theirs = source.client().store();
    for batch in 0..5 {
        let puts = (0..100).map(|n| Put::new(format!("app/{batch}/{n:02}"), [0; 100]));
        theirs.txn(puts.fold(Txn::new(), Txn::then)).await.unwrap();
    }
    let import = format!("kv import app/ --from-etcd {}", source.address("m1"));
    cluster.run("config set kv-quota 50000");
    cluster.refuses(&import, "can be run again");
    assert!((10..500).contains(&contents(&cluster).await.len()));

    source.run("kv del app/0/00");
    source.run("kv put app/0/01 changed");
    cluster.run("config set kv-quota 5000000");
    let summary = cluster.json(&import);
    assert!(
        summary["deleted"] == 1 && summary["unchanged"] != 0,
        "{summary}"
    );
    assert_eq!(contents(&cluster).await, contents(&source).await);
    assert_eq!(cluster.json(&import)["written"], 0);

    cluster.run("kv put app/mine v");
    source.run("kv put app/0/00 back");
    let before = contents(&cluster).await;
    cluster.refuses(&import, "--replace");
    assert_eq!(contents(&cluster).await, before);
    cluster.run(format!("{import} --replace"));
    assert_eq!(contents(&cluster).await, contents(&source).await);
    cluster.refuses(import.replace("app/", "ap/") + " --replace", "no key");
}

#[test]
fn an_import_logs_in_over_tls_and_names_what_is_wrong_with_its_source() {
    let ((source, _), cluster) = (pki::secured(1, ""), Cluster::start(1));
    source.run("kv put app/k v");
    let closed = Port::reserve().unwrap();
    let (closed, ca) = (closed.address(), source.path("ca.pem"));
    let members = format!("{closed},https://{}/", source.address("m1"));
    let import = format!(
        "kv import app/ --from-etcd {members} --etcd-ca {}",
        ca.display()
    );
    let login = |password: &str| {
        let mut command = cluster.command(format!("{import} --etcd-user anyone --timeout 60s"));
        command.env("SHARDWRIGHT_ETCD_PASSWORD", password);
        Outcome::of(command)
    };
    login("wrong").refused("authentication failed");
    cluster.refuses(&import, "user name is empty");
    login(&pki::token("read-only")).success();
    assert_eq!(cluster.run("kv get app/k"), "v\n");

    let from = |rest: String| cluster.attempt(format!("kv import app/ --from-etcd {rest}"));
    from(format!("{closed} --timeout 1s")).refused(&format!("etcd at {closed}"));
    from(format!("https://{closed}")).usage_error("--etcd-ca");
    from(format!("{closed} --etcd-user me")).usage_error("clear text");
    from(format!("http://{closed} --etcd-user me")).usage_error("SHARDWRIGHT_ETCD_PASSWORD");
}
