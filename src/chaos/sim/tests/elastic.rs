//! Splits and merges: what they cost, and faults at each of their steps.

use std::time::Duration;

use crate::chaos::checks;
use crate::chaos::history::Event;
use crate::chaos::sim::elastic::ELASTIC;
use crate::chaos::sim::operator::{collection, load_edit, name};
use crate::chaos::sim::world::{World, ms};
use crate::model::change::{Change, Selection};
use crate::model::{ClusterVersion, Kind, Properties};
use crate::state::placement::{Collection, Item, Stage};

impl World {
    fn serve_elastic(&mut self, standbys: u32) {
        self.elastic.is_on = true;
        ["w1", "w2", "w3", "w4"]
            .into_iter()
            .for_each(|node| self.start(node));
        let properties = Properties {
            elastic: Some(true),
            standbys: Some(standbys),
            ..Properties::default()
        };
        let name = collection(ELASTIC);
        self.change(Change::CreateCollection {
            name,
            channels: 1,
            properties,
        })
        .unwrap();
        self.settled();
    }

    fn accounts(&self) -> &Collection {
        self.placement()
            .collection_named(&collection(ELASTIC))
            .unwrap()
    }

    /// Splits the one channel, or merges the two.
    fn split_or_merge(&mut self) {
        let collection = collection(ELASTIC);
        let channels = Vec::from_iter(self.accounts().routed_channels());
        let change = match channels[..] {
            [first, second] => Change::MergeChannels {
                collection,
                first,
                second,
            },
            _ => Change::SplitChannel {
                collection,
                channel: channels[0],
            },
        };
        self.change(change).unwrap();
    }

    /// The node that owns a channel, or is about to.
    fn node_of_channel(&self, channel: u32) -> String {
        let slot = self.accounts().slots.get(&Item::Owner { channel }).unwrap();
        let node = slot.active().or(slot.incoming()).unwrap().node;
        self.placement().node(node).unwrap().name().to_string()
    }

    /// For each owner that has started since `moment`, the milliseconds since the first one let go.
    fn gaps(&self, moment: Duration) -> Vec<u64> {
        let (mut released_ms, mut gaps) = (None, Vec::new());
        for entry in self.since(moment) {
            match &entry.event {
                Event::Released { item, .. } if item.kind == Kind::Owner => {
                    released_ms = released_ms.or(Some(entry.at_ms))
                }
                Event::TookKeys { .. } => gaps.push(entry.at_ms - released_ms.unwrap()),
                _ => {}
            }
        }
        gaps
    }
}

#[test]
fn a_split_leaves_its_keys_without_an_owner_for_no_longer_than_a_planned_move() {
    let mut world = World::new(1, ClusterVersion::LATEST);
    world.elect();
    world.workers.load_ms = 2000..3000;
    world.serve_elastic(0);
    let [mut moves, mut splits, mut merges] = [(); 3].map(|()| Vec::new());
    for _ in 0..40 {
        let channel = world.accounts().routed_channels().next().unwrap();
        let start = world.mark();
        let from = name(&world.node_of_channel(channel));
        let what = Selection::Owner(channel);
        world
            .change(Change::Move {
                collection: collection(ELASTIC),
                what,
                from,
                to: None,
            })
            .unwrap();
        world.settled();
        moves.extend(world.gaps(start));
        for (gaps, owners) in [(&mut splits, 2), (&mut merges, 1)] {
            let start = world.mark();
            world.split_or_merge();
            world.settled();
            gaps.extend(&world.gaps(start)[..owners]);
        }
    }
    let [moves, splits, merges] = [moves, splits, merges].map(|mut gaps: Vec<u64>| {
        gaps.sort_unstable();
        (gaps[gaps.len() / 2], gaps[gaps.len() - 1])
    });
    println!("median and longest gap in ms: move {moves:?}, split {splits:?}, merge {merges:?}");
    // The history counts in whole milliseconds.
    assert!(splits.0 <= moves.0 + 1, "{splits:?} against {moves:?}");
    // No gap includes the time that an owner takes to prepare.
    assert!(splits.1.max(merges.1) < 500, "{splits:?}, {merges:?}");
}

#[test]
fn a_split_and_a_merge_end_with_every_checkpoint_whoever_is_killed_at_any_step() {
    let steps: [fn(&Stage) -> bool; 3] = [
        |stage| matches!(stage, Stage::Outgoing(_)),
        |stage| matches!(stage, Stage::Revoked(_) | Stage::Retired),
        |stage| *stage == Stage::Retired,
    ];
    World::scenario(|world| {
        world.serve_elastic(1);
        world
            .change(Change::LoadCollection {
                name: collection(ELASTIC),
                edit: load_edit(1),
            })
            .unwrap();
        for reached in steps {
            // Each victim is struck in a split, and then in a merge.
            for victim in ["parent", "parent", "child", "child", "leader", "leader"] {
                world.settled();
                let before = world.accounts().channel_count();
                let grant = world.workers.grants()[0].clone();
                world.commit_under(&grant);
                world.split_or_merge();
                let resize = world.accounts().resizes().next().unwrap().clone();
                let (parent, child) = (resize.parents[0], *resize.children.last().unwrap());
                let parents_node = world.node_of_channel(parent);
                let is_placed = |world: &World| {
                    let slot = world.accounts().slots.get(&Item::Owner { channel: child });
                    slot.is_some_and(|slot| slot.active().or(slot.incoming()).is_some())
                };
                assert!(world.run_until(ms(60_000), |world| is_placed(world)
                    && reached(world.accounts().stage(parent))));
                let node = match victim {
                    "parent" => Some(parents_node),
                    "child" => Some(world.node_of_channel(child)),
                    _ => None,
                };
                match node {
                    Some(node) => {
                        world.kill(&node);
                        world.run_for(ms(7000));
                        world.start(&node);
                    }
                    None => world.kill_leader(false),
                }
                world.settled();
                assert_eq!(world.accounts().channel_count(), 3 - before);
                assert_eq!(
                    world.commit_under(&grant),
                    None,
                    "a retired channel took a commit"
                );
            }
        }
        checks::assert_passes(&world.history, checks::KEYS);
    });
}
