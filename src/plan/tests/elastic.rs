//! Splits, merges and reshards that users ask for.

use super::cluster::*;
use super::standbys::set_standbys;
use crate::model::change::{Change, Selection};
use crate::model::{Kind, Properties};
use crate::plan::balance::Effort;
use crate::plan::check::{self, Requirement};
use crate::plan::view::{ClusterView, Pool};
use crate::plan::{Limits, Planner, Subject, assign};
use crate::state::placement::{Item, Reason};

pub(super) fn make_elastic(collection: &str, auto_split: bool) -> Change {
    let (elastic, auto_split) = (Some(true), Some(auto_split));
    let properties = Properties {
        elastic,
        auto_split,
        ..Properties::default()
    };
    Change::AlterCollection {
        name: named(collection),
        edit: Default::default(),
        properties,
    }
}

fn elastic(nodes: usize, channels: u32) -> Cluster {
    let mut cluster = Cluster::of(nodes);
    cluster.create(C, channels);
    cluster.settle();
    cluster.change(make_elastic(C, false));
    assert!(cluster.settle().is_empty());
    cluster
}

impl Cluster {
    fn split(&mut self, channel: u32) {
        self.change(Change::SplitChannel {
            collection: named(C),
            channel,
        });
    }

    fn reshard(&mut self, channels: u32) {
        self.change(Change::Reshard {
            collection: named(C),
            channels,
        });
    }

    fn owner_name(&self, channel: u32) -> String {
        self.name_of(self.collection(C).owner_route(channel).unwrap().0)
    }

    /// Into how many parts of its size each range would cut its root.
    fn parts(&self) -> Vec<u64> {
        let ranges = self
            .collection(C)
            .ranges
            .values()
            .map(|record| record.range);
        sorted(ranges.map(|range| u64::MAX / (range.last() - range.first())))
    }
}

#[test]
fn one_child_stays_on_its_parents_node_and_nothing_else_moves() {
    for channel in 0..4 {
        let mut cluster = elastic(4, 4);
        let parent = cluster.owner_name(channel);
        cluster.split(channel);
        assert_reason(&cluster.settle(), Reason::Resize);
        assert_eq!(cluster.owner_name(4), parent);
        assert_ne!(cluster.owner_name(5), parent);

        cluster.change(Change::MergeChannels {
            collection: named(C),
            first: 5,
            second: 4,
        });
        assert_reason(&cluster.settle(), Reason::Resize);
        assert_eq!(
            (cluster.owner_name(6), cluster.counts(Kind::Owner)),
            (parent, vec![1; 4])
        );
    }
}

#[test]
fn a_parent_serves_until_its_childrens_readers_do_and_they_get_standbys() {
    let mut cluster = elastic(4, 2);
    cluster.load(C, 2, &[]);
    cluster.change(set_standbys(C, 1));
    cluster.settle();
    cluster.stall_loads(|_, load| load.kind == Kind::Reader && load.channel == 3);
    cluster.split(0);
    cluster.run_for(SECOND);
    assert!(cluster.collection(C).owner_route(0).is_some());
    cluster
        .assert_blocked_by("channel 0 is splitting into 2 and 3, which waits for the new readers");

    cluster.stall_loads(|_, _| false);
    cluster.settle();
    let collection = cluster.collection(C);
    assert_eq!((collection.slots.len(), collection.routes.len()), (9, 6));
    assert!(
        collection
            .owner_slots()
            .all(|(_, slot)| slot.warm_standbys().count() == 1)
    );
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn a_child_that_cannot_be_prepared_costs_its_parent_nothing_and_is_explained() {
    let mut cluster = elastic(3, 3);
    let before = cluster.collection(C).owner_route(0);
    cluster.fail_loads(|_, load| load.channel == 4);
    cluster.split(0);
    cluster.run_for(30 * SECOND);
    assert_eq!(cluster.collection(C).owner_route(0), before);
    cluster.assert_explained(
        Subject::Channel(named(C), 0),
        "waits for the owner of channel 4 to be prepared",
    );
    cluster.assert_blocked_by("disk on fire");
    cluster.change(Change::CancelResize {
        collection: named(C),
        channel: 0,
    });
    cluster.settle();
    assert_eq!(
        (
            cluster.collection(C).owner_route(0),
            cluster.collection(C).slots.len()
        ),
        (before, 3)
    );
}

#[test]
fn other_collections_come_to_rest_beside_splits_that_cannot_end() {
    let mut cluster = elastic(1, 4);
    // A round has one batch, so that its moves start before the next could cancel them.
    cluster.planner = Planner::with_limits(Limits {
        round_items: 1,
        ..Limits::default()
    });
    cluster.each(["pinned", "free"], |cluster, name| cluster.create(name, 1));
    cluster.settle();
    cluster.pause_balance(None);
    cluster.join("w2");
    cluster.pin("pinned", Selection::All, "w1", Some("w2"));
    cluster.stall_loads(|_, load| load.channel >= 4);
    (0..4).for_each(|channel| cluster.split(channel));
    cluster.run_for(10 * SECOND);
    // Each node has five owners, and w1 has the four parents too.
    assert_eq!(cluster.counts(Kind::Owner), [9, 5]);

    cluster.placed.clear();
    cluster.change(Change::ResumeBalance);
    // Each time, the periodic check has one of the collections balanced by itself.
    (0..9).for_each(|_| cluster.run_for(10 * SECOND));
    assert!(cluster.placed.is_empty(), "{:?}", cluster.placed);
}

#[test]
fn any_check_finds_whether_an_item_is_about_to_go() {
    let mut cluster = Cluster::of(1);
    cluster.create(C, 2);
    cluster.settle();
    let mut view = ClusterView::of(&cluster.placement);
    let mut solve = |effort, is_going| {
        let mut sets = check::items(&view, cluster.collection(C), Kind::Owner).sets;
        if is_going {
            sets[0].entries[0].needs = Requirement::Ignore;
        }
        assign::plan_moves(&mut view, &Pool::Owners, &mut sets, effort);
        view.ignored_weight(&Pool::Owners, cluster.id("w1"))
    };
    assert_eq!(solve(Effort::Place, true), 1);
    assert_eq!(solve(Effort::Group, true), 1);
    assert_eq!(solve(Effort::Place, false), 0);
}

#[test]
fn a_node_that_has_not_opted_in_gets_nothing_of_an_elastic_collection() {
    let mut cluster = elastic(1, 4);
    cluster.load(C, 1, &[]);
    cluster.join_as("old", |spec| spec.ranges = false);
    cluster.settle();
    assert!(cluster.holds_nothing("old"));
    cluster.kill("w1");
    cluster.run_until_idle();
    assert!(cluster.holds_nothing("old"));
    cluster.assert_blocked_by("have not opted in to ranges get none of it: old");
    cluster.join("old");
    cluster.settle();
    assert_eq!(cluster.held("old"), 8);
}

#[test]
fn a_reshard_halves_the_widest_and_comes_back_through_any_number_of_leaders() {
    let mut cluster = elastic(4, 4);
    for (channels, parts) in [
        (13, [[2; 3].as_slice(), &[4; 10]].concat()),
        (4, vec![1; 4]),
    ] {
        cluster.reshard(channels);
        cluster.decide();
        cluster.decide();
        cluster.assert_blocked_by(&format!("to {channels} channels"));
        for _ in 0..4 {
            cluster.new_leader();
            cluster.decide_all();
            cluster.report();
        }
        cluster.settle();
        assert_eq!(
            (cluster.parts(), cluster.collection(C).info.reshard),
            (parts, None)
        );
        assert_converged(&cluster.placement, true);
    }
}

#[test]
fn a_reshard_can_be_changed_half_way() {
    let mut cluster = elastic(3, 2);
    cluster.reshard(64);
    while cluster.collection(C).channel_count() < 8 {
        cluster.decide_all();
        cluster.report();
    }
    cluster.decide_all();
    cluster.reshard(5);
    cluster.settle();
    assert_eq!(cluster.parts(), [2, 2, 2, 4, 4]);
}

#[test]
fn a_reshard_whose_children_cannot_be_prepared_can_be_stopped() {
    let (collection, channel) = (named(C), 0);
    for stop in [
        Change::Reshard {
            collection: named(C),
            channels: 1,
        },
        Change::CancelResize {
            collection,
            channel,
        },
    ] {
        let mut cluster = elastic(2, 1);
        cluster.fail_loads(|_, load| load.channel != 0);
        cluster.reshard(4);
        cluster.run_for(SECOND);
        cluster.change(stop);
        cluster.settle();
        assert_eq!(
            (cluster.parts(), cluster.collection(C).info.reshard),
            (vec![1], None)
        );
    }
}

#[test]
fn a_merged_channel_keeps_the_pin_of_either_parent() {
    for pinned in [1, 2] {
        let mut cluster = elastic(3, 1);
        cluster.split(0);
        cluster.settle();
        let from = cluster.owner_name(pinned);
        cluster.pin(C, Selection::Owner(pinned), &from, None);
        cluster.settle();
        let node = cluster.owner_name(pinned);
        cluster.change(Change::MergeChannels {
            collection: named(C),
            first: 1,
            second: 2,
        });
        cluster.settle();
        assert_eq!(cluster.owner_name(3), node);
        assert!(cluster.slots().all(|slot| slot.pin.is_some()));
    }
}

#[test]
fn a_child_goes_back_to_the_restarting_node_that_its_parent_left() {
    let mut cluster = elastic(3, 3);
    let home = cluster.owner_name(0);
    cluster.take_down(&home);
    cluster.split(0);
    cluster.run_until_idle();
    assert!(
        cluster.collection(C).slots[&Item::Owner { channel: 3 }]
            .home
            .is_some()
    );
    cluster.join(&home);
    cluster.settle();
    assert_eq!(cluster.owner_name(3), home);
}

#[test]
fn a_dry_run_of_a_split_lists_the_parent_and_both_children() {
    let cluster = elastic(2, 2);
    let moves = cluster
        .dry_run(Change::SplitChannel {
            collection: named(C),
            channel: 1,
        })
        .moves;
    let moves = Vec::from_iter(
        moves
            .iter()
            .map(|m| (m.channel, m.from.is_some(), m.to.is_some())),
    );
    assert_eq!(
        moves,
        [(1, true, false), (2, false, true), (3, false, true)]
    );
}
