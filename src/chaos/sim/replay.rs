//! Replays a trace of requests through the workers, the leader and the planner, with no faults.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;

use super::operator::{collection, name};
use super::world::{World, ms};
use crate::model::change::Change;
use crate::model::{ClusterVersion, Error, NodeSpec, Setting};

const WINDOW: Duration = ms(10_000);
const REPORTS_PER_WINDOW: u32 = 4;
/// The first windows are left out of the figures: the averages have yet to form.
const WARM_UP_PERCENT: usize = 10;

#[derive(Debug, Serialize)]
pub(crate) struct Replay {
    pub windows: usize,
    /// How many of them, at the end, `busiest` and `moves` cover.
    pub measured_windows: usize,
    /// The busiest node's requests over the mean, in the placement as each window begins, averaged.
    pub busiest: f64,
    /// The same for the first placement, which has equal counts.
    pub busiest_unbalanced: f64,
    pub moves: usize,
    pub warm_up_moves: usize,
}

/// `requests` has a count for each window and channel. `half_life` is in windows.
pub(crate) fn replay(requests: Vec<Vec<u64>>, nodes: u32, half_life: f64) -> Result<Replay, Error> {
    let (requests, mut world) = (Rc::new(requests), World::new(0, ClusterVersion::LATEST));
    world.elect();
    world.configure(Setting::LoadHalfLifeMs(
        WINDOW.mul_f64(half_life).as_millis() as u64,
    ));
    for number in 1..=nodes {
        world.start_worker(NodeSpec::new(name(&format!("w{number}"))));
    }
    world.change(Change::CreateCollection {
        name: collection("trace"),
        channels: requests.first().map_or(0, Vec::len) as u32,
        properties: Default::default(),
    })?;
    world.run_for(WINDOW);
    let unsettled = |blockers: Vec<String>| Error::internal(blockers.join("; "));
    world.settle(WINDOW * 100).map_err(unsettled)?;

    let (start, demand) = (world.now(), requests.clone());
    world.start_traffic(WINDOW / REPORTS_PER_WINDOW, move |load, time| {
        let window = (time - start).as_millis() / WINDOW.as_millis();
        Some(demand.get(window as usize)?[load.channel as usize] as f64)
    });
    let warm_up = requests.len() * WARM_UP_PERCENT / 100;
    let (first, placed) = (world.owner_nodes(), world.traffic.acquisitions);
    let (mut busiest, mut unbalanced, mut warmed_up) = (0.0, 0.0, placed);
    for (window, counts) in requests.iter().enumerate() {
        if window == warm_up {
            warmed_up = world.traffic.acquisitions;
        }
        if window >= warm_up {
            busiest += busiest_over_mean(counts, &world.owner_nodes(), nodes);
            unbalanced += busiest_over_mean(counts, &first, nodes);
        }
        world.run_for(WINDOW);
    }
    let measured_windows = requests.len() - warm_up;
    Ok(Replay {
        windows: requests.len(),
        measured_windows,
        busiest: busiest / measured_windows as f64,
        busiest_unbalanced: unbalanced / measured_windows as f64,
        moves: world.traffic.acquisitions - warmed_up,
        warm_up_moves: warmed_up - placed,
    })
}

impl World {
    /// By channel, the node that acts for it, or else the one that is about to.
    fn owner_nodes(&self) -> Vec<Option<u32>> {
        let collections = self.placement().collections.values();
        let slots = collections.flat_map(|collection| collection.owner_slots());
        let nodes = slots.map(|(_, slot)| Some(slot.active().or(slot.incoming())?.node.0));
        nodes.collect()
    }
}

fn busiest_over_mean(counts: &[u64], owners: &[Option<u32>], nodes: u32) -> f64 {
    let mut loads = BTreeMap::<_, f64>::new();
    for (&count, node) in counts.iter().zip(owners) {
        *loads.entry(node).or_default() += count as f64;
    }
    match loads.values().sum::<f64>() {
        0.0 => 1.0,
        total => loads.into_values().fold(0.0, f64::max) * f64::from(nodes) / total,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_skewed_trace_is_evened_out_during_the_warm_up() {
        let window = Vec::from_iter((0..24).map(|channel| if channel % 4 == 0 { 30 } else { 10 }));
        let replayed = replay(vec![window; 30], 4, 0.5).unwrap();
        assert!(
            replayed.busiest_unbalanced > 1.1 && replayed.busiest <= 1.06,
            "{replayed:?}"
        );
        assert_eq!(
            (replayed.measured_windows, replayed.moves),
            (27, 0),
            "{replayed:?}"
        );
    }
}
