//! What each worker holds at a point in a history, by its own account.

use std::collections::BTreeMap;

use crate::chaos::history::{Event, Item, Process, Text};

#[derive(Default)]
pub(super) struct Held {
    /// A node can hold two copies of one item, as when it passes from one replica to another.
    copies: BTreeMap<Process, BTreeMap<Item, u32>>,
}

impl Held {
    pub fn follow(&mut self, event: &Event) {
        match event {
            Event::Acquired { process, item, .. } => {
                let items = self.copies.entry(process.clone()).or_default();
                *items.entry(item.clone()).or_default() += 1;
            }
            Event::Released { process, item } | Event::Lost { process, item } => {
                let items = self.copies.entry(process.clone()).or_default();
                match items.get_mut(item) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => _ = items.remove(item),
                }
            }
            Event::Ended { process } => _ = self.copies.remove(process),
            _ => {}
        }
    }

    /// What the live processes of `node` hold.
    pub fn on(&self, node: &Text) -> impl Iterator<Item = (&Process, &BTreeMap<Item, u32>)> {
        let run = |run| Process {
            node: node.clone(),
            run,
        };
        self.copies.range(run(0)..=run(u64::MAX))
    }
}
