//! `move` and `unpin`. A move only records a pin; the planner carries it out.

use crate::model::change::Selection;
use crate::model::{CollectionName, Error, Kind, Name};
use crate::state::placement::{Collection, Item, Node, Pin, Placement};

impl Placement {
    pub(super) fn pin(
        &mut self,
        name: &CollectionName,
        what: &Selection,
        from: &Name,
        to: Option<&Name>,
    ) -> Result<(), Error> {
        let collection = self.collection_named(name)?;
        if matches!(what, Selection::Owner(_)) && !collection.info.has_owners() {
            return Err(Error::conflict(format!(
                "collection {name} was created without owners: move a reader or a segment"
            )));
        }
        let from = self.node_named(from)?;
        let to = to.map(|to| self.node_named(to)).transpose()?;
        let items = self.select(collection, what, from)?;
        let mut arriving_rows = 0u64;
        for &item in &items {
            match to {
                Some(to) => self.check_target(collection, item, from, to)?,
                None => self.check_any_target(collection, item, from)?,
            }
            let rows = collection.segment(item).map_or(0, |segment| segment.rows);
            arriving_rows = arriving_rows.saturating_add(rows);
        }
        if let Some((to, max)) = to.and_then(|to| Some((to, to.spec.max_rows?)))
            && arriving_rows > max.saturating_sub(self.totals(to.id).rows)
        {
            return Err(Error::conflict(format!(
                "{arriving_rows} more rows would take node {} past its max-rows of {max}",
                to.name()
            )));
        }

        let id = collection.id();
        let pin = to.map_or(Pin::AwayFrom(from.id), |to| Pin::To(to.id));
        self.bump_collection(id);
        for item in items {
            self.edit_slot(id, item, |slot| slot.pin = Some(pin));
        }
        Ok(())
    }

    pub(super) fn unpin(&mut self, name: &CollectionName) -> Result<(), Error> {
        let id = self.collection_named(name)?.id();
        self.bump_collection(id);
        self.edit_slots(
            id,
            |_, slot| slot.pin.is_some() || slot.home.is_some_and(|home| home.pinned),
            |slot| {
                slot.pin = None;
                slot.home.iter_mut().for_each(|home| home.pinned = false);
            },
        );
        Ok(())
    }

    /// The items on `from` that match `what`. Fails if there are none.
    fn select(
        &self,
        collection: &Collection,
        what: &Selection,
        from: &Node,
    ) -> Result<Vec<Item>, Error> {
        let mut named = None;
        match what {
            Selection::Owner(channel) | Selection::Reader(channel) => {
                collection.check_channel(*channel)?
            }
            Selection::Segment(name) => named = Some(collection.segment_named(name)?.1),
            Selection::All => {}
        }
        let selected = |item: &Item| match (what, *item) {
            (Selection::All, _) => true,
            (Selection::Owner(wanted), Item::Owner { channel })
            | (Selection::Reader(wanted), Item::Reader { channel, .. }) => *wanted == channel,
            (Selection::Segment(_), Item::Segment { segment, .. }) => named == Some(segment),
            _ => false,
        };
        let items: Vec<_> = self
            .held_by(from.id)
            .filter(|(_, held)| held.collection == collection.id() && !held.phase.is_leaving())
            .filter(|(_, held)| !held.phase.is_standby())
            .map(|(_, held)| held.item)
            .filter(selected)
            .collect();
        if items.is_empty() {
            return Err(Error::not_found(format!(
                "node {} holds no such part of {}: `assignments --node {0}` shows what it has",
                from.name(),
                collection.name()
            )));
        }
        Ok(items)
    }

    fn check_target(
        &self,
        collection: &Collection,
        item: Item,
        from: &Node,
        to: &Node,
    ) -> Result<(), Error> {
        let (theirs, ours) = (to.service(), collection.info.service());
        let other_service;
        let problem = if to.id == from.id {
            "it is there already"
        } else if theirs != ours {
            other_service = format!("that node runs the service {theirs}, not {ours}");
            &other_service
        } else if !collection.suits_code_of(to) {
            "that node has not opted in to ranges"
        } else if !to.takes_work() {
            "that node is down, draining or cordoned"
        } else if self.may_hold(collection, item, to) {
            return Ok(());
        } else if item.kind() == Kind::Owner {
            "that node lacks the role data"
        } else {
            "that node is not among the replica's rw nodes, which `replica list` shows"
        };
        let thing = collection.describe(item);
        Err(Error::conflict(format!(
            "{thing} can't move to {}: {problem}",
            to.name()
        )))
    }

    fn check_any_target(
        &self,
        collection: &Collection,
        item: Item,
        from: &Node,
    ) -> Result<(), Error> {
        let mut others = self.nodes.values().filter(|to| to.id != from.id);
        if others.any(|to| self.may_hold(collection, item, to)) {
            return Ok(());
        }
        let thing = collection.describe(item);
        Err(Error::conflict(format!(
            "{thing} can't move: no other node may take it"
        )))
    }
}
