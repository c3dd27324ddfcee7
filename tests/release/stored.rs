//! Members start on what version 1 stored, and serve it. `storage::tests::frozen` goes through every record.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use shardwright::member::{Member, MemberOptions};
use shardwright::testbed::isolated_command;
use tempfile::TempDir;

const V1: &str = "tests/release/v1";

fn copy_of(name: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut copy = Command::new("cp");
    copy.arg("-R").arg(format!("{V1}/{name}/.")).arg(dir.path());
    assert!(copy.status().unwrap().success());
    dir
}

async fn serves_it_all_and_takes_more(id: &str, dir: &Path) {
    let member = Member::start(MemberOptions::new(id, dir)).await.unwrap();
    let client = member.client().with_timeout(Duration::from_secs(60));

    let collections = client.collections().await.unwrap();
    let mut collections: Vec<_> = collections
        .iter()
        .map(|c| (&*c.name, c.channels, c.rows, c.loaded))
        .collect();
    collections.sort();
    assert_eq!(
        collections,
        [
            ("books", 2, 500, true),
            ("lab/mice", 3, 0, false),
            ("shop/toys", 1, 0, false)
        ]
    );
    let checkpoint = client.checkpoint("books", 0).await.unwrap();
    assert_eq!(
        (&checkpoint.data[..], checkpoint.version),
        (&b"offset 42"[..], 3)
    );

    let store = client.store();
    let kept = store.get("kept").await.unwrap().unwrap();
    assert_eq!(
        (&kept.value[..], kept.create_revision, kept.version),
        (&b"second"[..], 2, 2)
    );
    let leased = store.get("leased").await.unwrap().unwrap();
    assert_eq!(leased.lease.map(|lease| lease.get()), Some(7));
    assert!(store.put("new", "key").await.unwrap() > kept.mod_revision);
    member.shutdown().await;
}

#[tokio::test]
async fn a_member_starts_on_a_data_directory_of_version_1() {
    serves_it_all_and_takes_more("m1", copy_of("data").path()).await;
}

#[tokio::test]
async fn a_member_starts_on_a_directory_that_version_1_restored() {
    serves_it_all_and_takes_more("n1", copy_of("restored").path()).await;
}

#[tokio::test]
async fn a_backup_of_version_1_restores() {
    let dir = TempDir::new().unwrap();
    let mut restore = isolated_command(env!("CARGO_BIN_EXE_shardwright"));
    restore.args([
        "restore",
        &format!("{V1}/backup"),
        "--id",
        "n2",
        "--data-dir",
    ]);
    let output = restore.arg(dir.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serves_it_all_and_takes_more("n2", dir.path()).await;
}
