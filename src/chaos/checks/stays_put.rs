//! A cluster that has settled after the faults moves nothing more, however often its leader
//! changes.

use super::routes;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "stays-put",
    needs: "change of leader after the cluster had settled",
    run: check,
};

fn check(history: &History) -> Checked {
    let entries = history.entries().iter();
    let faults_ended = entries.skip_while(|entry| entry.event != Event::FaultsEnded);
    let mut settled = faults_ended.skip_while(|entry| entry.event != Event::Settled);
    let Some(settled_ms) = settled.next().map(|entry| entry.at_ms) else {
        return Ok(0);
    };
    let moved = |at_ms, what| violation(at_ms, format!("{what} after the cluster had settled"));
    let mut elections = 0;
    for entry in settled.filter(|entry| entry.earliest_ms() >= settled_ms) {
        let what = match &entry.event {
            Event::Acquired { process, item, .. } => format!("{process} acquired {item}"),
            Event::Preparing { process, channel } => format!("{process} prepared {channel}"),
            Event::Released { process, item } => format!("{process} released {item}"),
            Event::Lost { process, item } => format!("{process} lost {item}"),
            Event::Down { node, .. } => format!("{node} was declared dead"),
            other => {
                elections += usize::from(matches!(other, Event::Elected { .. }));
                continue;
            }
        };
        return moved(entry.at_ms, what);
    }
    for (channel, versions) in routes::by_channel(history) {
        let mut changes = routes::changes(&versions);
        if let Some((_, new)) = changes.find(|(_, new)| new.began.from_ms > settled_ms) {
            return moved(new.began.to_ms, format!("the routes of {channel} changed"));
        }
    }
    Ok(elections)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    fn after_settling(event: Event) -> Checked {
        let settled = [routes(&["w1"]), Event::FaultsEnded, Event::Settled];
        check(&history_of(settled.into_iter().chain([event])))
    }

    #[test]
    fn a_move_after_settling_fails() {
        assert!(after_settling(reads("w1")).is_err());
        assert!(after_settling(routes(&["w2"])).is_err());
        let early = [
            Event::Settled,
            Event::FaultsEnded,
            reads("w1"),
            Event::Settled,
        ];
        assert!(check(&history_of(early)).is_ok());
    }

    #[test]
    fn only_a_change_of_leader_counts_as_a_checked_case() {
        assert_eq!(after_settling(routes(&["w1"])), Ok(0));
        assert_eq!(after_settling(elected("m1", 2)), Ok(1));
    }
}
