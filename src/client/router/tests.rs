//! Reads over a fixed table, on a paused clock.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::order::AVOID_FOR;
use super::{Picked, Reply, Router};
use crate::model::view::{ChannelRoute, OwnerRoute, ReaderRoute, SegmentRoute};
use crate::model::{Error, ErrorKind, Token};

const HEDGE: Duration = Duration::from_millis(200);

/// Each replica is its reader's node and then its segments'. A node's first letter is its zone.
fn router(replicas: &[&[&str]]) -> Router {
    let zone = |node: &str| Some(node[..1].to_owned());
    let segment = |node: &&str| SegmentRoute {
        id: format!("on-{node}"),
        node: (*node).into(),
        address: String::new(),
        zone: zone(node),
    };
    let readers = replicas
        .iter()
        .zip(1..)
        .map(|(nodes, replica)| ReaderRoute {
            replica,
            node: nodes[0].into(),
            address: String::new(),
            version: 0,
            checkpoint: Default::default(),
            segments: nodes[1..].iter().map(segment).collect(),
            zone: zone(nodes[0]),
        });
    let route = ChannelRoute {
        standbys: Vec::new(),
        channel: 0,
        range: None,
        owner: None,
        readers: readers.collect(),
    };
    Router::fixed(route).hedge_after(HEDGE)
}

/// Nodes that refuse or hang, and the readers that were asked.
#[derive(Default)]
struct Nodes {
    refusing: &'static [&'static str],
    hanging: &'static [&'static str],
    asked: Mutex<Vec<String>>,
}

impl Nodes {
    async fn ask(&self, route: Picked) -> Result<String, Error> {
        self.asked.lock().push(route.node.clone());
        let uses = |nodes: &[&str]| route.nodes().any(|(node, _)| nodes.contains(&node));
        if uses(self.hanging) {
            std::future::pending::<()>().await;
        }
        match uses(self.refusing) {
            true => Err(Error::conflict("refused")),
            false => Ok(route.node.clone()),
        }
    }

    async fn read(&self, router: &Router) -> Result<String, Error> {
        router.read(0, |route| self.ask(route)).await
    }

    fn take_asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock())
    }
}

fn picks(router: &Router) -> Vec<String> {
    let picks = (0..200).map(|_| router.pick(0).unwrap().node.clone());
    Vec::from_iter(BTreeSet::from_iter(picks))
}

#[tokio::test]
async fn the_replica_with_most_parts_in_the_callers_zone_comes_first() {
    let router = router(&[&["a1", "b1", "b1"], &["b2", "a2", "a2"], &["c1"]]);
    assert_eq!(picks(&router.clone().prefer_zone("a")), ["b2"]);
    assert_eq!(picks(&router.clone().prefer_zone("c")), ["c1"]);
    assert_eq!(picks(&router.clone().prefer_zone("z")), ["a1", "b2", "c1"]);
    assert_eq!(picks(&router), ["a1", "b2", "c1"]);

    router.report_failure("a2");
    assert_eq!(picks(&router.prefer_zone("a")), ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_costs_no_time_and_the_node_is_avoided_until_a_probe_succeeds() {
    let router = router(&[&["a1", "a2"], &["b1"]]).prefer_zone("a");
    let mut nodes = Nodes {
        refusing: &["a2"],
        ..Nodes::default()
    };
    let began = Instant::now();
    for _ in 0..3 {
        assert_eq!(nodes.read(&router).await.unwrap(), "b1");
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!(nodes.take_asked(), ["a1", "b1", "b1", "b1"]);

    nodes.refusing = &[];
    sleep(AVOID_FOR).await;
    for _ in 0..2 {
        assert_eq!(nodes.read(&router).await.unwrap(), "a1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hanging_node_delays_one_request_in_each_round_of_probes() {
    let router = router(&[&["a1"], &["b1"]]).prefer_zone("a");
    let nodes = Nodes {
        hanging: &["a1"],
        ..Nodes::default()
    };
    let began = Instant::now();
    assert_eq!(nodes.read(&router).await.unwrap(), "b1");
    assert_eq!(nodes.read(&router).await.unwrap(), "b1");
    assert_eq!(began.elapsed(), HEDGE);
    assert_eq!(nodes.take_asked(), ["a1", "b1", "b1"]);

    sleep(AVOID_FOR).await;
    let answers = join_all((0..20).map(|_| nodes.read(&router))).await;
    assert!(answers.iter().all(|answer| answer.as_deref() == Ok("b1")));
    let asked = nodes.take_asked();
    assert_eq!(asked.iter().filter(|node| *node == "a1").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_still_counts_when_the_other_replica_fails() {
    let router = router(&[&["a1"], &["b1"]]).prefer_zone("a");
    let answer = router.read(0, |route| async move {
        if route.node == "b1" {
            return Err(Error::conflict("refused"));
        }
        sleep(HEDGE * 5).await;
        Ok(route.node.clone())
    });
    assert_eq!(answer.await.unwrap(), "a1");
    assert_eq!(picks(&router), ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_failed_gets_one_more_try_while_the_other_hangs() {
    for (failures, answers) in [(1, true), (2, false)] {
        let (router, mut tries) = (router(&[&["a1"], &["b1"]]).prefer_zone("a"), 0);
        let answer = router.read(0, |route| {
            tries += usize::from(route.node == "b1");
            let fails = tries <= failures;
            async move {
                match route.node.as_str() {
                    "a1" => std::future::pending::<Result<(), Error>>().await,
                    _ if fails => Err(Error::conflict("refused")),
                    _ => Ok(()),
                }
            }
        });
        assert_eq!(answer.await.is_ok(), answers);
        assert_eq!(tries, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_no_replica_answers_ends_with_the_cause() {
    let both = router(&[&["a1"], &["b1"]]);
    let mut nodes = Nodes {
        refusing: &["a1", "b1"],
        ..Nodes::default()
    };
    assert_eq!(nodes.read(&both).await.unwrap_err().message(), "refused");
    assert_eq!(nodes.take_asked().len(), 4);

    nodes.hanging = &["a1", "b1"];
    let error = nodes.read(&both).await.unwrap_err();
    assert!(error.message().contains("within 10s"), "{error}");
    assert_eq!(nodes.take_asked().len(), 2);

    let error = nodes.read(&router(&[])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    let error = both.read(1, |route| nodes.ask(route)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_is_sent_again_until_the_timeout_and_a_failed_one_is_not() {
    let owner = OwnerRoute {
        node: "w1".into(),
        address: String::new(),
        token: Token(1),
        zone: None,
    };
    let router = Router::fixed(ChannelRoute {
        channel: 0,
        owner: Some(owner),
        readers: Vec::new(),
        standbys: Vec::new(),
        range: None,
    });
    let send = async |refusals: u32, then: Result<Reply<()>, Error>| {
        let mut attempts = 0;
        let request = |_, _| {
            attempts += 1;
            std::future::ready(if attempts <= refusals {
                Ok(Reply::Refused)
            } else {
                then.clone()
            })
        };
        let outcome = router.send("key", request).await;
        (outcome.map_err(|error| error.kind()), attempts)
    };
    assert_eq!(send(3, Ok(Reply::Done(()))).await, (Ok(()), 4));
    assert_eq!(
        send(1, Err(Error::unknown("lost"))).await,
        (Err(ErrorKind::Unknown), 2)
    );
    assert_eq!(
        send(0, Ok(Reply::Refused)).await.0,
        Err(ErrorKind::Unavailable)
    );
}
