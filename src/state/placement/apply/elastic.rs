//! Makes a collection elastic, and begins or calls off its splits and merges. `resize` carries them out.

use crate::model::{
    Amount, Amounts, ClusterVersion, CollectionName, Error, HashRange, Properties, limits,
};
use crate::state::placement::{
    Collection, CollectionId, Cut, Item, Placement, RangedChannel, Reshard, Resize, Stage,
};

/// A restore skips this many channel numbers, since the log that was lost may have used some.
const SKIPPED_AT_RESTORE: u32 = 100_000;

impl Placement {
    /// Gives the collection ranges or takes them away, as its new properties ask. Call it before they are stored.
    pub(super) fn set_elastic(&mut self, id: CollectionId, new: &Properties) -> Result<(), Error> {
        let Some(collection) = self.collection(id) else {
            return Ok(());
        };
        new.check_elastic(collection.info.channels)?;
        match (collection.is_elastic(), new.is_elastic()) {
            (false, true) => self.check_may_become_elastic(collection)?,
            (true, false) => collection.check_may_become_fixed()?,
            _ => return Ok(()),
        }
        if let Some(collection) = self.collection_mut(id) {
            let roots = collection.info.channels;
            let root = |root| RangedChannel {
                range: HashRange::whole(root, roots),
                stage: Stage::Current,
                weight_at_split: Amounts::NONE,
                weight_at_merge: Amounts::NONE,
                merged: false,
            };
            let channels = (0..roots).filter(|_| new.is_elastic());
            collection.ranges = channels.map(|channel| (channel, root(channel))).collect();
        }
        Ok(())
    }

    fn check_may_become_elastic(&self, collection: &Collection) -> Result<(), Error> {
        let (name, service) = (collection.name(), collection.info.service());
        if !collection.segments.is_empty() {
            return Err(Error::conflict(format!(
                "collection {name} has segments, so it can't be elastic: a segment would hold the keys of both \
                 halves of a split. Drop them, and wait until they are released"
            )));
        }
        let mut nodes = self.nodes.values().filter(|node| node.service() == service);
        match nodes.find(|node| node.is_up() && !node.spec.ranges) {
            Some(node) => Err(Error::conflict(format!(
                "collection {name} can't be elastic, because worker {} of its service {service} has not opted in \
                 to ranges: restart every such worker with code that handles them (`worker --ranges`)",
                node.name()
            ))),
            None => Ok(()),
        }
    }

    /// The collection, if users may split and merge its channels now.
    fn resizable(&self, name: &CollectionName) -> Result<&Collection, Error> {
        let collection = self.elastic_named(name)?;
        match collection.info.reshard {
            Some(Reshard { to, .. }) => Err(Error::conflict(format!(
                "collection {name} is being resharded, to a count of {to}: `wait {name}` waits for that, and \
                 `collection reshard` changes it"
            ))),
            None => Ok(collection),
        }
    }

    fn elastic_named(&self, name: &CollectionName) -> Result<&Collection, Error> {
        let collection = self.collection_named(name)?;
        if !collection.is_elastic() {
            return Err(Error::conflict(format!(
                "collection {name} is not elastic, so its channels are fixed: use `collection alter {name} --elastic`"
            )));
        }
        Ok(collection)
    }

    pub(super) fn split_channel(
        &mut self,
        name: &CollectionName,
        channel: u32,
    ) -> Result<(), Error> {
        let id = self.resizable(name)?.id();
        self.bump_collection(id);
        self.begin_split(id, channel, None)
    }

    pub(super) fn merge_channels(
        &mut self,
        name: &CollectionName,
        channels: [u32; 2],
    ) -> Result<(), Error> {
        let id = self.resizable(name)?.id();
        self.bump_collection(id);
        self.begin_merge(id, channels)
    }

    /// Without a `cut`, it halves the range. On an error nothing has changed.
    pub(super) fn begin_split(
        &mut self,
        id: CollectionId,
        channel: u32,
        cut: Option<Cut>,
    ) -> Result<(), Error> {
        let (collection, range) = self.current_channel(id, channel)?;
        let halves = cut.map_or_else(|| range.halve(), |cut| range.cut(cut.at));
        let (low, high) = halves.ok_or_else(|| {
            Error::conflict(format!(
                "channel {channel} of {} can't be cut: its range {range} is too narrow",
                collection.name()
            ))
        })?;
        let count = collection.planned_channels().count() + 1;
        limits::check("channels", count, limits::CHANNELS_PER_COLLECTION)?;
        let percent = cut.map_or(50, |cut| cut.percent_below.min(100));
        let weight_at_split = collection.weight(Item::Owner { channel });
        let children = [(low, percent), (high, 100 - percent)];
        self.begin_resize(id, vec![channel], &children, weight_at_split)
    }

    /// On an error nothing has changed.
    pub(super) fn begin_merge(
        &mut self,
        id: CollectionId,
        [first, second]: [u32; 2],
    ) -> Result<(), Error> {
        let (collection, a) = self.current_channel(id, first)?;
        let (_, b) = self.current_channel(id, second)?;
        let Some(range) = a.join(b) else {
            return Err(collection.not_neighbours(first, second));
        };
        let parents = if a < b {
            [first, second]
        } else {
            [second, first]
        };
        collection.check_inherited(parents, range)?;
        let mut weight_at_split = Amounts::NONE;
        for record in parents
            .iter()
            .filter_map(|parent| collection.ranges.get(parent))
        {
            weight_at_split.add(&record.weight_at_split);
        }
        self.begin_resize(id, parents.into(), &[(range, 100)], weight_at_split)
    }

    fn current_channel(
        &self,
        id: CollectionId,
        channel: u32,
    ) -> Result<(&Collection, HashRange), Error> {
        let missing = || Error::not_found(format!("no elastic channel {channel}"));
        let collection = self.collection(id).ok_or_else(missing)?;
        collection.check_current(channel)?;
        Ok((
            collection,
            collection.range_of(channel).ok_or_else(missing)?,
        ))
    }

    /// Each child has a range, and the percentage of its parents' load that it is expected to have.
    fn begin_resize(
        &mut self,
        id: CollectionId,
        parents: Vec<u32>,
        children: &[(HashRange, u8)],
        weight_at_split: Amounts,
    ) -> Result<(), Error> {
        let Some(collection) = self.collection_mut(id) else {
            return Ok(());
        };
        let first = collection.next_channel();
        let end = first.checked_add(children.len() as u32).ok_or_else(|| {
            Error::limit(format!(
                "collection {} has used all channel numbers",
                collection.name()
            ))
        })?;
        collection.info.next_channel = Some(end);
        let resize = Resize {
            parents,
            children: (first..end).collect(),
        };
        collection.set_stages(&resize.parents, Stage::Outgoing(resize.clone()));
        let mut weight_at_merge = Amounts::NONE;
        if let [low, high] = resize.parents[..] {
            weight_at_merge = collection.weight(Item::Owner { channel: low });
            weight_at_merge.add(&collection.weight(Item::Owner { channel: high }));
        }
        let mut weights = Vec::new();
        for (channel, &(range, percent)) in (first..end).zip(children) {
            let record = RangedChannel {
                range,
                stage: Stage::Incoming(resize.clone()),
                weight_at_split: bounded(&weight_at_split, 100),
                weight_at_merge: bounded(&weight_at_merge, 100),
                merged: resize.parents.len() > 1,
            };
            collection.ranges.insert(channel, record);
            for item in collection.items_of(channel) {
                let mut total = Amounts::NONE;
                for &parent in &resize.parents {
                    total.add(&collection.weight(item.in_channel(parent)));
                }
                weights.push((item, bounded(&total, percent)));
            }
        }
        collection.update_children(&resize);
        self.note_resize(id, &resize);
        for (item, weight) in weights {
            self.edit_slot(id, item, |slot| slot.weight = weight);
        }
        Ok(())
    }

    pub(super) fn cancel_resize(
        &mut self,
        name: &CollectionName,
        channel: u32,
    ) -> Result<(), Error> {
        let collection = self.elastic_named(name)?;
        collection.check_channel(channel)?;
        let Some(resize) = collection.stage(channel).resize().cloned() else {
            return Err(Error::conflict(format!(
                "channel {channel} of {name} is neither splitting nor merging"
            )));
        };
        if collection.is_revoked(&resize) {
            return Err(Error::conflict(format!(
                "it is too late to cancel: {}, and the hand-over has begun",
                resize.describe()
            )));
        }
        let id = collection.id();
        // A reshard would begin the same split or merge again.
        if let Some(collection) = self.bump_collection(id) {
            collection.info.reshard = None;
        }
        self.end_resize(id, &resize.children, &resize.parents);
        Ok(())
    }

    /// Records the intent, and calls off what would go past it. The planner then splits or merges.
    pub(super) fn reshard(&mut self, name: &CollectionName, to: u32) -> Result<(), Error> {
        let collection = self.elastic_named(name)?;
        let (id, roots) = (collection.id(), collection.info.channels);
        if to < roots {
            return Err(Error::invalid(format!(
                "collection {name} was created with {roots} channels, and can't have fewer: use {roots} or more"
            )));
        }
        limits::check("channels", to as usize, limits::CHANNELS_PER_COLLECTION)?;
        let from = collection.channel_count() as u32;
        let is_same = collection
            .info
            .reshard
            .is_some_and(|reshard| reshard.to == to);
        if is_same {
            return Ok(());
        }
        let unwanted = collection.resizes_past(to as usize);
        if let Some(collection) = self.bump_collection(id) {
            collection.info.reshard = Some(Reshard { from, to });
            collection.end_reshard_if_reached();
        }
        for resize in unwanted {
            self.end_resize(id, &resize.children, &resize.parents);
        }
        Ok(())
    }

    pub(super) fn skip_channel_numbers(&mut self, id: CollectionId) {
        // One that is not elastic may have become so after the backup.
        if self.version() >= ClusterVersion::V2
            && let Some(collection) = self.collection_mut(id)
        {
            let next = collection.next_channel().saturating_add(SKIPPED_AT_RESTORE);
            collection.info.next_channel = Some(next);
        }
    }
}

impl Collection {
    fn weight(&self, item: Item) -> Amounts {
        self.slots
            .get(&item)
            .map(|slot| slot.weight.clone())
            .unwrap_or_default()
    }

    /// The splits or merges to call off so that no more or fewer than `wanted` channels result, the newest first.
    fn resizes_past(&self, wanted: usize) -> Vec<Resize> {
        let planned = self.planned_channels().count();
        let goes_past = |resize: &&Resize| {
            (resize.parents.len() == 1) == (planned > wanted) && !self.is_revoked(resize)
        };
        let resizes = Vec::from_iter(self.resizes().filter(goes_past));
        resizes
            .into_iter()
            .rev()
            .take(planned.abs_diff(wanted))
            .cloned()
            .collect()
    }

    fn check_may_become_fixed(&self) -> Result<(), Error> {
        let is_root = |(&channel, record): (&u32, &RangedChannel)| {
            channel < self.info.channels && record.stage == Stage::Current
        };
        if self.info.reshard.is_none() && self.ranges.iter().all(is_root) {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "collection {} has channels that were split or merged, so it must stay elastic: a manifest needs \
             `elastic = true` for it",
            self.name()
        )))
    }

    fn not_neighbours(&self, first: u32, second: u32) -> Error {
        let pairs = self.neighbours().into_iter().map(|(pair, _)| pair);
        let others = pairs.filter(|pair| pair.contains(&first)).flatten();
        let others = Vec::from_iter(
            others
                .filter(|&other| other != first)
                .map(|other| other.to_string()),
        );
        let advice = match others.is_empty() {
            true => format!("only what was split can merge, and channel {first} has no neighbour"),
            false => format!("channel {first} can merge with {}", others.join(" or ")),
        };
        Error::conflict(format!(
            "channels {first} and {second} of {} are not neighbours: {advice}",
            self.name()
        ))
    }
}

/// `percent` of each amount, within the limits on what one item may use.
fn bounded(amounts: &Amounts, percent: u8) -> Amounts {
    let most = Amounts::from_number(limits::AMOUNT as f64).unwrap_or(0);
    let parts = amounts.iter().take(limits::RESOURCES);
    let parts =
        parts.map(|(name, amount)| (name.clone(), amount.min(most) * Amount::from(percent) / 100));
    parts.collect()
}
