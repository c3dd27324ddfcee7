//! The driver, on a real cluster of one.

use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::core::tests::fixture::{self, holdings, report};
use super::{Attachment, Leader};
use crate::consensus::{Consensus, Options};
use crate::model::change::Change;
use crate::model::protocol::{Hello, LeaderMessage, NodeMessage, Status};
use crate::model::{Error, ErrorKind, Name, NodeSpec, Setting};
use crate::state::{Command, Proposal};

const DEADLINE: Duration = Duration::from_secs(60);

fn hello(node: &str) -> Hello {
    Hello {
        spec: NodeSpec::new(Name::parse("node", node).unwrap()),
        supported: None,
        ..fixture::hello(1, 0, 7)
    }
}

async fn start() -> (TempDir, Consensus, Leader) {
    let dir = TempDir::new().unwrap();
    let options = Options::new("m1", "127.0.0.1:1");
    let consensus = Consensus::start(options, dir.path()).await.unwrap();
    let settings = vec![Setting::JoinWindowMs(0), Setting::LeaseMs(60_000)];
    let name = "books".parse().unwrap();
    let create = Change::CreateCollection {
        name,
        channels: 1,
        properties: Default::default(),
    };
    for change in [Change::Configure { settings }, create] {
        let proposal = Proposal {
            actor: None,
            scope: None,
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
    assert_eq!(welcome.lease.stamp, 7);
    assert_eq!(welcome.members, ["127.0.0.1:1"]);
    let holdings = holdings(Vec::new(), false);
    stream.to_leader.send(holdings).await.unwrap();
    stream
}

#[tokio::test]
async fn a_node_is_given_a_channel_settles_and_says_goodbye() {
    let (_dir, consensus, leader) = start().await;
    let mut stream = join(&leader, "w1").await;
    let view = async || eventually(async || leader.view().await.ok()).await;
    for status in [Status::Prepared, Status::Serving] {
        let Some(Ok(LeaderMessage::Commands(commands))) = next(&mut stream).await else {
            panic!("no load")
        };
        assert_eq!(commands.loads[0].token.is_some(), status == Status::Serving);
        assert_ne!(view().await.blockers(None), Ok(Vec::new()));
        let reports = NodeMessage::Reports(vec![report(commands.loads[0].id, status)]);
        stream.to_leader.send(reports).await.unwrap();
    }
    let is_settled = async || view().await.blockers(None).unwrap().is_empty();
    eventually(async || is_settled().await.then_some(())).await;
    let metrics = leader.metrics();
    assert_eq!((metrics.streams, metrics.loads_sent_total), (1, 2));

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
    let heartbeat = NodeMessage::Heartbeat { stamp: 8 };
    second.to_leader.send(heartbeat).await.unwrap();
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
        let attach_error = leader.attach(hello("w2")).await.err().unwrap();
        for error in [error, attach_error, leader.view().await.err().unwrap()] {
            assert_eq!(error.kind(), ErrorKind::Unavailable);
        }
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
