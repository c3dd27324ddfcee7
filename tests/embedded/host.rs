//! A member beside its host's own files, tasks and runtimes.

use std::fs;

use shardwright::ErrorKind;
use shardwright::client::kv::Watch;
use shardwright::member::{Member, MemberOptions};
use tokio::runtime::Runtime;

use crate::support::{assert_fails, within};

#[tokio::test]
async fn the_hosts_files_are_never_taken_for_the_members() {
    for file in [
        "seed",
        "seed/users.csv",
        "history/2026.events",
        "log/service.log",
        "sled/db",
        "snapshot",
    ] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "the host's").unwrap();
        let start = Member::start(MemberOptions::new("m1", dir.path()));
        let error = assert_fails(start, ErrorKind::Conflict).await;
        let in_the_way = dir.path().join(file.split('/').next().unwrap());
        let named = error.message().contains(in_the_way.to_str().unwrap());
        assert!(named, "{error}");
        assert_eq!(fs::read(&path).unwrap(), b"the host's");
    }
}

#[tokio::test]
async fn an_empty_path_is_no_data_directory() {
    let start = Member::start(MemberOptions::new("m1", ""));
    assert_fails(start, ErrorKind::Invalid).await;
}

#[tokio::test]
async fn a_loop_that_retries_a_watch_does_not_block_the_shutdown() {
    let dir = tempfile::tempdir().unwrap();
    let options = MemberOptions::new("m1", dir.path());
    let member = Member::start(options).await.unwrap();
    let mut watcher = member.store().watch(Watch::new("k")).await.unwrap();
    // Bounded, since a loop that never yields would otherwise hang this thread.
    let retries = tokio::spawn(async move {
        for _ in 0..100_000 {
            assert_fails(watcher.next(), ErrorKind::Unavailable).await;
        }
    });
    member.shutdown().await;
    retries.abort();
    assert!(retries.await.is_err_and(|error| error.is_cancelled()));
}

#[test]
fn a_member_on_its_own_runtime_serves_calls_from_another() {
    let dir = tempfile::tempdir().unwrap();
    let (own, host) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let start = own.spawn(Member::start(MemberOptions::new("m1", dir.path())));
    host.block_on(within(async {
        let member = start.await.unwrap().unwrap();
        member.ready().await.unwrap();
        let mut watcher = member.store().watch(Watch::new("k")).await.unwrap();
        let revision = member.store().put("k", "v").await.unwrap();
        assert_eq!(watcher.next().await.unwrap()[0].revision(), revision);
        member.shutdown().await;
    }));
}

#[tokio::test]
async fn a_member_that_began_with_no_port_grows_into_a_cluster() {
    let dir = tempfile::tempdir().unwrap();
    let options = |id: &str| MemberOptions::new(id, dir.path().join(id));
    let alone = Member::start(options("m1")).await.unwrap();
    alone.store().put("k", "kept").await.unwrap();
    alone.shutdown().await;

    let listening = |id: &str| options(id).listen("127.0.0.1:0");
    let first = Member::start(listening("m1")).await.unwrap();
    let joining = listening("m2").join(first.address().unwrap());
    let second = Member::start(joining).await.unwrap();
    within(second.ready()).await.unwrap();
    let entry = second.store().get("k").await.unwrap().unwrap();
    assert_eq!(entry.value, "kept");
    second.store().put("k", "shared").await.unwrap();
    second.shutdown().await;
    first.shutdown().await;
}
