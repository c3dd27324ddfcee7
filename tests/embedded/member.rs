//! Starting, watching and stopping an embedded member.

use shardwright::ErrorKind;
use shardwright::member::{LeadershipChanges, Member, MemberOptions, TestCluster};

use crate::support::{assert_fails, until, within};

async fn next_token(changes: &mut LeadershipChanges) -> u64 {
    loop {
        if let Some(token) = within(changes.next()).await.unwrap().fencing_token {
            return token;
        }
    }
}

#[tokio::test]
async fn a_member_with_no_port_keeps_its_state_and_its_fencing_token_rises() {
    let dir = tempfile::tempdir().unwrap();
    let start = || Member::start(MemberOptions::new("m1", dir.path()));
    let member = start().await.unwrap();
    assert_eq!(member.address(), None);
    let (client, mut changes) = (member.client(), member.leadership());
    let first = next_token(&mut changes).await;
    client.create_collection("books", 3).await.unwrap();
    let mut routes = client.watch_routes("books");
    routes.next().await.unwrap().unwrap();

    member.shutdown().await;
    let last = changes.next().await.unwrap();
    assert_eq!((last.leader, last.fencing_token), (None, None));
    assert_eq!(changes.next().await, None);
    let error = routes.next().await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_fails(client.drop_collection("books"), ErrorKind::Unavailable).await;

    let member = start().await.unwrap();
    assert!(next_token(&mut member.leadership()).await > first);
    assert_eq!(
        member.client().collection("books").await.unwrap().channels,
        3
    );
}

#[tokio::test]
async fn a_taken_port_or_directory_is_one_clear_error_that_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let start = |name: &str, address: &str| {
        Member::start(MemberOptions::new("m1", dir.path().join(name)).listen(address))
    };
    let member = start("a", "127.0.0.1:0").await.unwrap();
    let address = member.address().unwrap().to_owned();

    let error = start("b", &address).await.unwrap_err();
    assert!(error.message().contains("already in use"), "{error}");
    assert!(!dir.path().join("b").exists());
    let error = start("a", "127.0.0.1:0").await.unwrap_err();
    let taken = dir.path().join("a").display().to_string();
    assert!(error.message().contains(&taken), "{error}");
    member.client().create_collection("books", 1).await.unwrap();

    drop(member);
    until("the dropped member has shut down", async || {
        start("a", &address).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_loses_its_token_and_the_next_has_a_higher_one() {
    let cluster = TestCluster::start(3).await.unwrap();
    let old = cluster.leader().await;
    let mut changes = cluster.member(old).leadership();
    let first = next_token(&mut changes).await;

    cluster.partition(&[old]);
    assert_eq!(within(changes.next()).await.unwrap().fencing_token, None);
    let new = cluster.leader().await;
    assert_ne!(new, old);
    assert!(next_token(&mut cluster.member(new).leadership()).await > first);
    cluster.shutdown().await;
}
