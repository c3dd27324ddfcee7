//! What `wait` waits for while owners keep committing segments.

use super::cluster::*;

impl Cluster {
    /// Commits a segment, and lets only the earlier loads end.
    fn commit_one_more(&mut self) {
        self.add_segments(C, [1]);
        self.report();
        self.decide_all();
    }

    fn blockers_since(&self, last_id: u64) -> Vec<String> {
        let state = self.planner_state().without_segments_after(last_id);
        state.blockers(None).unwrap()
    }
}

#[test]
fn a_wait_ends_once_the_segments_from_before_it_are_in_the_routes() {
    let mut cluster = Cluster::of(1);
    cluster.serve(C, 1, 1, [100; 4]);
    // The route's next version is fixed while a load runs, so the one after it will have both of the next two.
    cluster.commit_one_more();
    cluster.add_segments(C, [1]);
    let began = cluster.placement.meta.last_id;
    cluster.decide_all();
    assert!(cluster.blockers_since(began)[0].contains("is loading on w1"));
    cluster.commit_one_more();
    let route = |cluster: &Cluster| {
        let collection = cluster.collection(C);
        let replica = *collection.replicas.keys().next().unwrap();
        collection
            .complete_route(replica, 0)
            .unwrap()
            .segments
            .len()
    };
    assert_eq!(route(&cluster), 5);
    assert_eq!(
        cluster.blockers_since(began),
        ["c: the route of channel 0 is about to advance"]
    );
    for _ in 0..5 {
        cluster.commit_one_more();
        cluster.assert_blocked_by("is loading on w1");
        assert!(route(&cluster) >= 6);
        assert_eq!(cluster.blockers_since(began), [""; 0]);
    }
}

#[test]
fn a_node_is_ready_and_its_restart_ends_while_it_loads_segments_that_no_route_has_yet() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 1, 2, [100; 4]);
    cluster.set("max-loads-per-node", "2");
    cluster.take_down("w1");
    cluster.join("w1");
    let (w1, mut rounds) = (cluster.id("w1"), 0);
    while !cluster.planner_state().node_blockers(w1).is_empty() || rounds == 0 {
        cluster.commit_one_more();
        rounds += 1;
        assert!(
            rounds < 30,
            "{:?}",
            cluster.planner_state().node_blockers(w1)
        );
    }
    assert!(cluster.placement.totals(w1).loading > 0);
    assert!(!cluster.placement.meta.expects_back(w1));
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn a_node_is_not_ready_without_the_segments_that_were_committed_while_it_was_down() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 1, 2, [100; 4]);
    cluster.set("max-loads-per-node", "2");
    cluster.take_down("w1");
    cluster.add_segments(C, [1; 12]);
    cluster.run_until_idle();
    cluster.join("w1");
    cluster.decide_all();
    let (w1, mut rounds) = (cluster.id("w1"), 0);
    while cluster.placement.meta.expects_back(w1) {
        cluster.report();
        cluster.decide_all();
        rounds += 1;
        assert!(
            rounds < 40,
            "{:?}",
            cluster.planner_state().node_blockers(w1)
        );
    }
    let totals = cluster.placement.totals(w1);
    assert_eq!((totals.segments, totals.loading), (16, 0));
}
