//! The shell, on a real cluster of one.

use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{Attachment, Leader};
use crate::consensus::{Consensus, Options};
use crate::model::change::Change;
use crate::model::protocol::{Hello, LeaderMessage, NodeMessage, Report, Status};
use crate::model::{Error, ErrorKind, Incarnation, Name, NodeSpec, Setting};
use crate::state::{Command, Proposal};

const DEADLINE: Duration = Duration::from_secs(60);

fn hello(node: &str) -> Hello {
    Hello {
        spec: NodeSpec::new(Name::parse("node", node).unwrap()),
        incarnation: Incarnation(1),
        cluster_id: String::new(),
        epoch: 0,
        stamp: 7,
        stopping: false,
        supported: None,
        watermark: None,
    }
}

async fn start() -> (TempDir, Consensus, Leader) {
    let dir = TempDir::new().unwrap();
    let consensus = Consensus::start(Options::new("m1", "127.0.0.1:1"), dir.path())
        .await
        .unwrap();
    let settings = vec![Setting::JoinWindowMs(0), Setting::LeaseMs(60_000)];
    for change in [
        Change::Configure { settings },
        Change::CreateCollection {
            name: "books".parse().unwrap(),
            channels: 1,
        },
    ] {
        let proposal = Proposal {
            at_ms: 0,
            request: None,
            command: Command::Change(Box::new(change)),
        };
        consensus.propose(proposal).await.unwrap().1.unwrap();
    }
    let leader = Leader::start(consensus.clone());
    (dir, consensus, leader)
}

async fn eventually<T>(attempt: impl AsyncFn() -> Option<T>) -> T {
    let tries = async {
        loop {
            match attempt().await {
                Some(done) => return done,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(DEADLINE, tries).await.unwrap()
}

async fn next(stream: &mut Attachment) -> Option<Result<LeaderMessage, Error>> {
    timeout(DEADLINE, stream.to_node.recv()).await.unwrap()
}

async fn join(leader: &Leader, node: &str) -> Attachment {
    let mut stream = eventually(async || leader.attach(hello(node)).await.ok()).await;
    let Some(Ok(LeaderMessage::Welcome(welcome))) = next(&mut stream).await else {
        panic!("no welcome")
    };
    assert_eq!(
        (welcome.lease.stamp, &welcome.members[..]),
        (7, &["127.0.0.1:1".to_owned()][..])
    );
    stream
        .to_leader
        .send(NodeMessage::Holdings {
            reports: Vec::new(),
            more: false,
        })
        .await
        .unwrap();
    stream
}

#[tokio::test]
async fn a_node_is_given_a_channel_settles_and_says_goodbye() {
    let (_dir, consensus, leader) = start().await;
    let mut stream = join(&leader, "w1").await;
    for status in [Status::Prepared, Status::Serving] {
        let Some(Ok(LeaderMessage::Commands(commands))) = next(&mut stream).await else {
            panic!("no load")
        };
        assert_eq!(commands.loads[0].token.is_some(), status == Status::Serving);
        assert_ne!(
            eventually(async || leader.view().await.ok())
                .await
                .blockers(None),
            Ok(Vec::new())
        );
        let report = Report {
            id: commands.loads[0].id,
            status,
            version: 0,
        };
        stream
            .to_leader
            .send(NodeMessage::Reports(vec![report]))
            .await
            .unwrap();
    }
    eventually(async || {
        leader
            .view()
            .await
            .ok()?
            .blockers(None)
            .unwrap()
            .is_empty()
            .then_some(())
    })
    .await;
    assert_eq!(
        (leader.metrics().streams, leader.metrics().loads_sent_total),
        (1, 2)
    );

    stream.to_leader.send(NodeMessage::Goodbye).await.unwrap();
    assert_eq!(next(&mut stream).await, None);
    assert!(consensus.read(|state, _| state.placement.holdings.is_empty()));
    leader.shutdown().await;
    consensus.shutdown().await;
}

#[tokio::test]
async fn a_stream_is_forgotten_when_either_half_is_dropped() {
    let (_dir, consensus, leader) = start().await;
    let (first, second) = (join(&leader, "w1").await, join(&leader, "w2").await);
    drop((first.to_leader, second.to_node));
    second
        .to_leader
        .send(NodeMessage::Heartbeat { stamp: 8 })
        .await
        .unwrap();
    eventually(async || (leader.metrics().streams == 0).then_some(())).await;
    leader.shutdown().await;
    consensus.shutdown().await;
}

#[tokio::test]
async fn streams_end_and_calls_are_refused_once_the_member_no_longer_leads() {
    for leader_first in [true, false] {
        let (_dir, consensus, leader) = start().await;
        let mut stream = join(&leader, "w1").await;
        if leader_first {
            leader.shutdown().await
        } else {
            consensus.shutdown().await
        }
        let error = loop {
            if let Err(error) = next(&mut stream).await.unwrap() {
                break error;
            }
        };
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert_eq!(
            leader
                .attach(hello("w2"))
                .await
                .err()
                .map(|error| error.kind()),
            Some(ErrorKind::Unavailable)
        );
        assert_eq!(
            leader.view().await.err().map(|error| error.kind()),
            Some(ErrorKind::Unavailable)
        );
        leader.shutdown().await;
        consensus.shutdown().await;
    }
}

#[tokio::test]
async fn the_loop_shows_progress_whether_or_not_it_leads() {
    let (_dir, consensus, leader) = start().await;
    let rises = async || {
        let seen = leader.progress();
        eventually(async || (leader.progress() > seen + 1).then_some(())).await;
    };
    drop(join(&leader, "w1").await);
    rises().await;
    consensus.shutdown().await;
    rises().await;
    leader.shutdown().await;
}
