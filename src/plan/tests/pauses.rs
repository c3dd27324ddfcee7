//! `balance pause --for`, with members whose clocks differ.

use std::time::Duration;

use super::cluster::*;
use crate::model::ClusterVersion;
use crate::model::change::Change;

const HOUR_MS: u64 = 3_600_000;

/// Paused for 10 s by a member whose clock reads `member_ms`, when the leader's reads one hour.
fn paused(version: ClusterVersion, member_ms: u64) -> Cluster {
    let mut cluster = Cluster::at_version(version);
    cluster.seen.wall_ms = HOUR_MS;
    cluster.decide_all();
    let pause = Change::PauseBalance {
        for_ms: Some(10_000),
    };
    cluster.placement.change(member_ms, pause).unwrap();
    cluster
}

/// Calls the planner only when it asks for it, until `end`. Returns when the pause ended, if it did.
fn run_until(cluster: &mut Cluster, end: Duration) -> Option<Duration> {
    while cluster.seen.now < end {
        let plan = cluster.plan();
        match plan.decision {
            Some(decision) => cluster.apply(decision),
            None => cluster.advance(plan.wake.min(end) - cluster.seen.now),
        }
        if cluster.placement.meta.balance_paused.is_none() {
            return Some(cluster.seen.now);
        }
    }
    None
}

#[test]
fn a_pause_lasts_as_long_as_asked_whatever_the_clocks_say() {
    for version in [ClusterVersion::V1, ClusterVersion::V2] {
        for member_ms in [0, HOUR_MS, 2 * HOUR_MS] {
            let mut cluster = paused(version, member_ms);
            assert_eq!(run_until(&mut cluster, 5 * SECOND), None);
            let left_ms = cluster.placement.meta.balance_paused.unwrap().left_ms;
            assert_eq!(left_ms.is_some(), version == ClusterVersion::V2);
            cluster.seen.wall_ms = 5 * HOUR_MS;
            assert_eq!(run_until(&mut cluster, 60 * SECOND), Some(10 * SECOND));
        }
    }
}

#[test]
fn a_new_leader_goes_on_from_the_time_that_was_left() {
    for wall_ms in [0, 5 * HOUR_MS] {
        let mut cluster = paused(ClusterVersion::V2, 2 * HOUR_MS);
        assert_eq!(run_until(&mut cluster, Duration::from_millis(6_400)), None);
        cluster.new_leader();
        cluster.seen.wall_ms = wall_ms;
        let end = run_until(&mut cluster, 60 * SECOND);
        assert_eq!(end, Some(Duration::from_millis(10_400)));
    }
}

#[test]
fn under_version_1_a_new_leader_waits_no_longer_than_the_whole_pause() {
    for (member_ms, end) in [(HOUR_MS, 10), (2 * HOUR_MS, 16)] {
        let mut cluster = paused(ClusterVersion::V1, member_ms);
        assert_eq!(run_until(&mut cluster, 6 * SECOND), None);
        cluster.new_leader();
        assert_eq!(run_until(&mut cluster, 60 * SECOND), Some(end * SECOND));
    }
}

#[test]
fn a_second_pause_replaces_the_first() {
    let mut cluster = paused(ClusterVersion::V2, HOUR_MS);
    assert_eq!(run_until(&mut cluster, 8 * SECOND), None);
    cluster.pause_balance(Some(10_000));
    assert_eq!(run_until(&mut cluster, 60 * SECOND), Some(18 * SECOND));
}
