//! When each worker held each reader and segment, and for how long after that a route is excused
//! for naming it.

use std::collections::{BTreeMap, BTreeSet};

use super::excuses::Excuses;
use super::span::Span;
use crate::chaos::history::{Channel, Event, History, Item, Process, Server};
use crate::model::Kind;

/// One copy on one worker, from its load to its end.
pub(super) struct Holding<'a> {
    pub process: &'a Process,
    pub held: Span,
    pub excuse: Option<Excuse>,
}

/// The copy went with its worker, which the cluster learns only later.
#[derive(Clone, Copy)]
pub(super) struct Excuse {
    /// What the worker did.
    pub fault: &'static str,
    /// Until the cluster gave the worker up, or should have.
    pub span: Span,
}

impl Holding<'_> {
    /// While a route may name it.
    pub fn routable(&self) -> Span {
        let end = self.excuse.map_or(self.held, |excuse| excuse.span);
        Span::new(self.held.from_ms, end.to_ms)
    }
}

/// Each list is in order of the loads.
pub(super) type Holdings<'a> = BTreeMap<&'a Channel, BTreeMap<Server, Vec<Holding<'a>>>>;

pub(super) fn of(history: &History) -> Holdings<'_> {
    let (excuses, given_up) = (Excuses::of(history), given_up_for_good(history));
    let mut ended = Vec::new();
    let mut open = BTreeMap::<&Process, BTreeMap<&Item, Vec<u64>>>::new();
    let (mut leaving, mut relievable) = (BTreeSet::new(), BTreeSet::new());
    for entry in history.entries() {
        let excuse = |process: &Process, fault| {
            let due_ms = excuses.given_up_by(&process.node, entry.at_ms);
            let to_ms = given_up.get(process).map_or(due_ms, |&at| due_ms.min(at));
            let span = Span::new(entry.at_ms, to_ms);
            (to_ms >= entry.at_ms).then_some(Excuse { fault, span })
        };
        match &entry.event {
            Event::Leaving { process } => _ = leaving.insert(process),
            Event::Relievable { process, channel } => _ = relievable.insert((process, channel)),
            Event::Acquired { process, item, .. } if item.kind != Kind::Owner => {
                let items = open.entry(process).or_default();
                items.entry(item).or_default().push(entry.at_ms);
            }
            Event::Released { process, item } | Event::Lost { process, item } => {
                let loads = open.get_mut(process).and_then(|items| items.get_mut(item));
                if let Some(from_ms) = loads.and_then(Vec::pop) {
                    let forced = leaving.contains(process)
                        && !relievable.contains(&(process, &item.channel));
                    let excuse = forced.then(|| excuse(process, "left")).flatten();
                    ended.push((process, item, Span::new(from_ms, entry.at_ms), excuse));
                }
            }
            Event::Ended { process } => {
                let excuse = excuse(process, "ended");
                for (item, loads) in open.remove(process).unwrap_or_default() {
                    let spans = loads.into_iter().map(|from| Span::new(from, entry.at_ms));
                    ended.extend(spans.map(|held| (process, item, held, excuse)));
                }
            }
            _ => {}
        }
    }
    for (process, items) in open {
        for (item, loads) in items {
            let spans = loads.into_iter().map(|from| Span::new(from, u64::MAX));
            ended.extend(spans.map(|held| (process, item, held, None)));
        }
    }
    ended.sort_by_key(|&(_, _, held, _)| held);
    let mut holdings = Holdings::new();
    for (process, item, held, excuse) in ended {
        let server = Server {
            node: process.node.clone(),
            segment: item.segment.clone(),
        };
        let servers = holdings.entry(&item.channel).or_default();
        servers.entry(server).or_default().push(Holding {
            process,
            held,
            excuse,
        });
    }
    holdings
}

/// When each run was given up, of those that never registered again.
fn given_up_for_good(history: &History) -> BTreeMap<Process, u64> {
    let mut given_up = BTreeMap::new();
    for entry in history.entries() {
        match &entry.event {
            Event::Up { node, run } => _ = given_up.remove(&Process::new(node, *run)),
            Event::Down { node, run, .. } => {
                given_up.insert(Process::new(node, *run), entry.at_ms);
            }
            _ => {}
        }
    }
    given_up
}
