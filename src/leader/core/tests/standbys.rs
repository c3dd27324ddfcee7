//! What a standby is sent, and which of its reports enter the log.

use super::fixture::*;
use crate::model::change::NewSegment;
use crate::model::{Name, Properties};

/// `w1` owns the only channel, and `w2` has been sent the load that is returned.
fn with_standby(supported: Option<ClusterVersion>) -> (Fixture, Option<Load>) {
    let mut leader = Fixture::new(1);
    let grant = leader.grant();
    leader.report(1, grant.id, Status::Serving);
    let mut second = Hello {
        supported,
        ..hello(10, 0, 100)
    };
    second.spec.name = Name::parse("node", "w2").unwrap();
    leader.attach(2, second, Vec::new());
    leader.change(Change::AlterCollection {
        name: "books".parse().unwrap(),
        edit: Default::default(),
        properties: Properties {
            standbys: Some(1),
            ..Properties::default()
        },
    });
    let load = leader.take_loads(2).pop();
    (leader, load)
}

fn new_version(leader: &mut Fixture, segment: &str) {
    let name = Name::parse("segment", segment).unwrap();
    let add = vec![NewSegment {
        name,
        channel: 0,
        rows: 1,
        uses: Default::default(),
    }];
    let collection = "books".parse().unwrap();
    leader.change(Change::EditSegments {
        collection,
        add,
        drop: Vec::new(),
    });
}

#[test]
fn a_worker_of_release_1_is_sent_no_standby() {
    assert_eq!(with_standby(None).1, None);
}

#[test]
fn a_standby_is_sent_each_version_and_only_a_change_of_rank_is_logged() {
    let (mut leader, load) = with_standby(Some(ClusterVersion::V2));
    let load = load.unwrap();
    assert!(load.standby && load.peer.unwrap().node == "w1");
    leader.report(2, load.id, Status::Prepared);
    let mut logged = Vec::new();
    for (version, lag_ms) in (1..).zip([0, 500, 1000, 500, 2000, 250, 0, 500]) {
        new_version(&mut leader, &format!("s{version}"));
        assert_eq!(leader.take_loads(2).pop().unwrap().version, version);
        leader.holds = |effect| matches!(effect, Effect::Record(_) | Effect::Decide(_));
        leader.report(
            2,
            load.id,
            Status::Lagging {
                lag_ms,
                error: None,
            },
        );
        logged.push(leader.held.len());
        leader.execute_held();
    }
    assert_eq!(logged, [0, 0, 1, 0, 0, 0, 1, 0]);
}

#[test]
fn a_standby_with_a_checkpoint_still_queued_is_sent_its_token_once() {
    let (mut leader, load) = with_standby(Some(ClusterVersion::V2));
    let id = load.unwrap().id;
    leader.report(2, id, Status::Prepared);
    new_version(&mut leader, "s1");
    new_version(&mut leader, "s2");
    leader.receive(1, NodeMessage::Goodbye);
    let loads = [(); 3].map(|()| leader.take_loads(2)).concat();
    let grants = loads.iter().filter(|load| load.token.is_some());
    assert_eq!(
        Vec::from_iter(grants.map(|load| (load.id, load.version))),
        [(id, 2)]
    );
}
