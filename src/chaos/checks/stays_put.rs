//! A cluster that has settled in calm moves nothing more, however often its leader changes.

use super::{Check, Checked, routes, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "stays-put",
    needs: "change of leader after the cluster had settled",
    run: check,
};

fn check(history: &History) -> Checked {
    let entries = history.entries().iter();
    let calm = entries.skip_while(|entry| entry.event != Event::Calm);
    let mut settled = calm.skip_while(|entry| entry.event != Event::Settled);
    let Some(settled_ms) = settled.next().map(|entry| entry.at_ms) else {
        return Ok(0);
    };
    let moved = |at_ms, what| violation(at_ms, format!("{what} after the cluster had settled"));
    let mut elections = 0;
    for entry in settled.filter(|entry| entry.earliest_ms() >= settled_ms) {
        let what = match &entry.event {
            Event::Acquired { process, item, .. } => format!("{process} took up {item}"),
            Event::Released { process, item } => format!("{process} released {item}"),
            Event::Lost { process, item } => format!("{process} lost {item}"),
            Event::Down { node, .. } => format!("{node} was given up"),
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
    use super::super::story::*;
    use super::*;

    fn after_settling(event: Event) -> Checked {
        check(&story([
            routes(&["w1"]),
            Event::Calm,
            Event::Settled,
            event,
        ]))
    }

    #[test]
    fn a_move_after_settling_fails() {
        assert!(after_settling(reads("w1")).is_err());
        assert!(after_settling(routes(&["w2"])).is_err());
        let early = [Event::Settled, Event::Calm, reads("w1"), Event::Settled];
        assert!(check(&story(early)).is_ok());
    }

    #[test]
    fn only_a_change_of_leader_puts_it_to_the_test() {
        assert_eq!(after_settling(routes(&["w1"])), Ok(0));
        assert_eq!(after_settling(elected("m1", 2)), Ok(1));
    }
}
