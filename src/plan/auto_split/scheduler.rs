//! Decides when the collections with `--auto-split` are checked, and remembers how long neighbours have been cold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{cold, hot};
use crate::model::Kind;
use crate::plan::balancer::BalanceScheduler;
use crate::plan::decision::DecisionBuilder;
use crate::plan::rules;
use crate::plan::view::{ClusterView, Pool};
use crate::state::Placement;
use crate::state::placement::{CollectionId, Reason, Step};
use crate::state::record::differences;

/// How long two neighbours must stay cold.
const COLD_HALF_LIVES: u32 = 10;
/// A check looks at every channel of these collections, so it runs at most this often.
const CHECKS_PER_HALF_LIFE: u32 = 8;

type Pair = (CollectionId, [u32; 2]);

#[derive(Debug, Default)]
pub(crate) struct AutoSplit {
    collections: BTreeSet<CollectionId>,
    /// A new leader starts these waits again.
    cold_since: BTreeMap<Pair, Duration>,
    not_before: Duration,
    next_run: Option<Duration>,
}

impl AutoSplit {
    pub(crate) fn update(&mut self, old: &Placement, new: &Placement) {
        for (&id, _, collection) in differences(&old.collections, &new.collections) {
            match collection.is_some_and(|c| c.info.properties.auto_split() && !c.info.dropped) {
                true => self.collections.insert(id),
                false => self.collections.remove(&id),
            };
        }
    }

    pub(crate) fn next_run(&self) -> Option<Duration> {
        self.next_run
    }

    /// Call after the balancer has had its turn.
    pub(crate) fn run(
        &mut self,
        view: &ClusterView,
        balancer: &BalanceScheduler,
        decision: &mut DecisionBuilder,
    ) {
        let (now, half_life) = (view.now(), view.load_half_life());
        let has_reports = !view.usage().measurements().averages.is_empty();
        if self.collections.is_empty() || !has_reports || !view.may_balance(&Pool::Owners) {
            self.cold_since.clear();
            self.next_run = None;
            return;
        }
        if now < self.not_before {
            self.next_run = Some(self.not_before);
            return;
        }
        self.not_before = now + half_life / CHECKS_PER_HALF_LIFE;
        let (before, mut times) = (std::mem::take(&mut self.cold_since), Vec::new());
        let balancer_is_done = !balancer.has_work(view, &Pool::Owners);
        for &id in &self.collections {
            let collection = view.placement().collection(id);
            let Some(collection) = collection.filter(|c| c.info.reshard.is_none()) else {
                continue;
            };
            let shares =
                view.shares(&rules::candidates(view, collection, Kind::Owner, None).preferred);
            let splits = hot::splits(view, collection, &shares, balancer_is_done);
            let mut taken = BTreeSet::from_iter(splits.iter().map(|&(channel, _)| channel));
            let reason = Reason::HotChannel;
            let mut steps = Vec::from_iter(splits.into_iter().map(|(channel, cut)| Step::Split {
                channel,
                cut,
                reason,
            }));
            for channels in cold::pairs(view, collection, &shares) {
                let since = before.get(&(id, channels)).copied().unwrap_or(now);
                self.cold_since.insert((id, channels), since);
                let due = since + half_life * COLD_HALF_LIVES;
                if now < due {
                    times.push(due);
                } else if !channels.iter().any(|channel| taken.contains(channel)) {
                    taken.extend(channels);
                    let reason = Reason::ColdChannels;
                    steps.push(Step::Merge { channels, reason });
                }
            }
            // The decision may be full, or be refused.
            times.extend((!steps.is_empty()).then_some(self.not_before));
            decision.add(id, steps);
        }
        self.next_run = times.into_iter().min();
    }
}
