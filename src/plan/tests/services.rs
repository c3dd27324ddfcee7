//! Each service is planned by itself, and services take turns.

use super::cluster::*;
use crate::model::change::{Change, NodeAction};
use crate::model::{Kind, Properties};
use crate::plan::{Limits, Planner, Subject, warnings};

const SEARCH: &str = "search";
const INDEX: &str = "index";

fn creation(collection: &str, service: &str, channels: u32, owners: bool) -> Change {
    Change::CreateCollection {
        name: named(collection),
        channels,
        properties: Properties {
            service: Some(name(service)),
            owners: Some(owners),
            ..Properties::default()
        },
    }
}

impl Cluster {
    fn join_search(&mut self, node: &str) {
        self.join_as(node, |spec| spec.service = Some(name(SEARCH)));
    }

    /// `w1` to `w3` serve `c`, and `s1` and `s2` serve `index`.
    fn of_two_services() -> Self {
        let mut cluster = Self::of(3);
        cluster.each(["s1", "s2"], Self::join_search);
        cluster.change(creation(INDEX, SEARCH, 4, true));
        cluster.add_segments(INDEX, [10; 4]);
        cluster.load(INDEX, 1, &[]);
        cluster.serve(C, 12, 1, [10; 12]);
        cluster
    }

    /// How many rounds of planning and reporting it takes until `done`. `meanwhile` runs between each plan and its
    /// commit.
    fn rounds_until(&mut self, meanwhile: fn(&mut Self), done: fn(&Self) -> bool) -> usize {
        let rounds = (1..200).find(|_| {
            let decision = self.plan().decision;
            meanwhile(self);
            if let Some(decision) = decision {
                self.placement.decide(0, decision);
            }
            self.report();
            done(self)
        });
        rounds.expect("it is held up")
    }

    fn owners_on(&self, node: &str) -> u64 {
        self.placement.totals(self.id(node)).owners
    }
}

#[test]
fn work_is_even_within_each_service_and_stays_there_through_deaths_and_drains() {
    let mut cluster = Cluster::of_two_services();
    for kind in KINDS {
        assert_eq!(cluster.counts(kind), [4, 4, 4, 2, 2]);
    }
    cluster.kill("s1");
    cluster.drain("w1");
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [0, 6, 6, 4]);

    cluster.drain("s2");
    assert!(cluster.run_until_idle().is_empty());
    cluster.kill("s2");
    assert!(cluster.run_until_idle().is_empty());
    cluster.assert_blocked_by("service search: index: the owner of channel 0 has no node");
    cluster.assert_not_blocked(C);
}

#[test]
fn a_node_that_comes_back_in_another_service_gets_only_that_ones_work() {
    let mut cluster = Cluster::of_two_services();
    cluster.kill("w1");
    cluster.join_search("w1");
    cluster.settle();
    let (id, index) = (cluster.id("w1"), cluster.collection(INDEX).id());
    assert!(cluster.held("w1") > 0);
    assert!(
        cluster
            .placement
            .held_by(id)
            .all(|(_, held)| held.collection == index)
    );
    assert_eq!(cluster.counts(Kind::Owner)[1..3], [6, 6]);
}

#[test]
fn restarts_in_one_service_cost_anothers_failover_and_balancing_no_round() {
    let rounds = |meanwhile: fn(&mut Cluster)| {
        let mut cluster = Cluster::of_two_services();
        cluster.kill("w1");
        let failover =
            cluster.rounds_until(meanwhile, |c| c.owners_on("w2") + c.owners_on("w3") == 12);
        cluster.join("w4");
        (
            failover,
            cluster.rounds_until(meanwhile, |c| c.owners_on("w4") == 4),
        )
    };
    let trouble = |cluster: &mut Cluster| {
        cluster.join_search("s1");
        cluster.disconnect("s2");
    };
    assert_eq!(rounds(trouble), rounds(|_| {}));
}

#[test]
fn a_large_placement_in_one_service_costs_anothers_failover_no_round() {
    let rounds = |large: bool| {
        let mut cluster = Cluster::of_two_services();
        cluster.set("max-loads-per-node", "1000");
        cluster.planner = Planner::with_limits(Limits {
            batch_items: 100,
            round_items: 200,
            decision_steps: 50,
        });
        cluster.settle();
        for number in (0..100).filter(|_| large) {
            cluster.change(creation(&format!("large{number}"), SEARCH, 50, true));
        }
        cluster.decide();
        cluster.kill("w1");
        let rounds = cluster.rounds_until(|_| {}, |c| c.owners_on("w2") + c.owners_on("w3") == 12);
        assert!(
            cluster.owners_on("s1") < 1000,
            "the large placement has ended"
        );
        rounds
    };
    assert_eq!(rounds(true), rounds(false));
}

#[test]
fn a_node_that_is_expected_back_keeps_its_id_and_holds_up_no_other_services_balancing() {
    let mut cluster = Cluster::of_two_services();
    cluster.take_down("s1");
    cluster.join("s1");
    let service = cluster.placement.service_of_node(cluster.id("s1"));
    assert_eq!(service.as_str(), SEARCH);
    cluster.join("w4");
    cluster.run_until_idle();
    assert_eq!(cluster.owners_on("w4"), 3);
    cluster.assert_not_blocked(C);

    cluster.act("s1", NodeAction::Remove);
    cluster.join("s1");
    cluster.settle();
    assert!(
        cluster
            .placement
            .service_of_node(cluster.id("s1"))
            .is_default()
    );
}

#[test]
fn two_large_placements_advance_together() {
    let mut cluster = Cluster::of(1);
    cluster.join_search("s1");
    cluster.set("max-loads-per-node", "1000");
    cluster.planner = Planner::with_limits(Limits {
        decision_steps: 20,
        ..Limits::default()
    });
    cluster.create(C, 400);
    cluster.change(creation(INDEX, SEARCH, 400, true));
    cluster.rounds_until(|_| {}, |c| c.owners_on("w1") + c.owners_on("s1") >= 400);
    assert!(cluster.owners_on("w1").abs_diff(cluster.owners_on("s1")) <= 40);
}

#[test]
fn a_group_takes_nodes_only_in_the_services_that_use_it() {
    let mut cluster = Cluster::of_two_services();
    let members = |cluster: &Cluster| {
        let group = name("hot");
        let members = cluster.placement.group_members(&group);
        sorted(members.map(|node| node.service().to_string()))
    };
    cluster.set_group("hot", bounds(1, 1));
    cluster.settle();
    assert_eq!(members(&cluster), ["default"]);
    cluster.load(INDEX, 1, &["hot"]);
    cluster.settle();
    assert_eq!(members(&cluster), [SEARCH]);
    cluster.load(C, 2, &["hot", "default"]);
    cluster.settle();
    assert_eq!(members(&cluster), ["default", SEARCH]);
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn a_collection_without_owners_serves_reads_from_nodes_that_can_own_nothing() {
    let mut cluster = Cluster::of(0);
    cluster.each(["q1", "q2"], |cluster, node| {
        cluster.join_as(node, |spec| spec.roles.data = false);
    });
    cluster.change(creation(C, "default", 4, false));
    cluster.add_segments(C, [10; 4]);
    cluster.load(C, 2, &[]);
    cluster.settle();
    assert_eq!(cluster.serving_replicas(C), 2);
    cluster.join("w1");
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [0; 3]);
    cluster.assert_explained(Subject::Channel(named(C), 0), "only serves reads");
}

#[test]
fn a_wrong_service_name_gets_the_nearest_known_one() {
    let mut cluster = Cluster::of_two_services();
    let hint = "the nearest known service is search";
    assert!(warnings(&cluster.placement, &creation("x", SEARCH, 1, true)).is_empty());
    let wrong = creation("x", "serach", 1, true);
    assert!(warnings(&cluster.placement, &wrong)[0].contains(hint));
    cluster.change(wrong);
    cluster.join_as("s3", |spec| spec.service = Some(name("searches")));
    cluster.run_until_idle();
    cluster.assert_blocked_by(hint);
    cluster.assert_explained(Subject::Collection(named("x")), hint);
    cluster.assert_explained(Subject::Node(name("s3")), hint);
}
