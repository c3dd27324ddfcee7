//! Reports of load: which count, and what they cost the rest of the core.

use super::fixture::*;
use crate::model::{Amounts, AssignmentId, limits};
use crate::state::placement::Item;

fn usage(id: AssignmentId, cpu: f64, count: usize) -> NodeMessage {
    let reports = vec![(id, Amounts::parse([("cpu", cpu)]).unwrap()); count];
    NodeMessage::Usage(Usage {
        reports,
        ..Usage::default()
    })
}

fn logged_cpu(leader: &Fixture) -> f64 {
    let books = leader.state.placement.collections.values().next().unwrap();
    let weight = &books.slots[&Item::Owner { channel: 0 }].weight;
    weight.iter().map(|(_, cpu)| Amounts::to_number(cpu)).sum()
}

#[test]
fn a_report_for_what_the_node_does_not_hold_is_refused_and_counted() {
    let mut leader = Fixture::new(1);
    let id = leader.grant().id;
    leader.join(2);
    leader.receive(1, usage(AssignmentId(9999), 5.0, 1));
    leader.receive(2, usage(id, 5.0, 1));
    leader.receive(1, usage(id, 2.0, 1));
    leader.pass(Duration::from_millis(500));
    let metrics = leader.core.metrics();
    assert_eq!(
        (
            metrics.load_reports_total,
            metrics.load_reports_refused_total
        ),
        (1, 2)
    );
    assert_eq!(logged_cpu(&leader), 2.0);
}

#[test]
fn a_flood_of_reports_is_bounded_and_delays_no_renewal() {
    let mut leader = Fixture::new(1);
    let id = leader.grant().id;
    leader.holds = |effect| matches!(effect, Effect::Plan(_));
    let message = usage(id, 1.0, limits::LOAD_REPORTS_PER_MESSAGE);
    for _ in 0..2 * limits::WAITING_LOAD_REPORTS / limits::LOAD_REPORTS_PER_MESSAGE {
        leader.receive(1, message.clone());
    }
    leader.heartbeat(1, 777);
    leader.pass(Duration::from_millis(200));
    assert_eq!(leader.renewals(1), [777]);
    let metrics = leader.core.metrics();
    assert_eq!(metrics.load_reports_total, 0);
    assert!(metrics.load_reports_dropped_total as usize > limits::WAITING_LOAD_REPORTS / 2);
}

#[test]
fn a_weight_is_logged_after_a_change_of_a_quarter_and_once_more_when_it_has_settled() {
    let mut leader = Fixture::new(1);
    let id = leader.grant().id;
    let mut weights = Vec::new();
    for (cpu, seconds) in [(100.0, 200), (120.0, 200), (150.0, 400)] {
        for _ in 0..seconds / 2 {
            leader.heartbeat(1, 1);
            leader.receive(1, usage(id, cpu, 1));
            leader.pass(Duration::from_secs(2));
            weights.push(logged_cpu(&leader).round());
        }
    }
    weights.dedup();
    assert!(
        matches!(weights[..], [100.0, 125.0..=127.0, 145.0..=150.0]),
        "{weights:?}"
    );
}
