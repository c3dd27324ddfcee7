//! When an owner with a warm standby dies, the first standby takes over, and prepares nothing to do so.

use std::collections::BTreeMap;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "warm-failover",
    needs: "failover to a standby",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut awaited, mut cases) = (BTreeMap::new(), 0);
    for entry in history.entries() {
        match &entry.event {
            Event::OwnerKilled { channel, standby } => _ = awaited.insert(channel, standby),
            Event::Preparing { process, channel }
                if awaited.get(channel) == Some(&&process.node) =>
            {
                return violation(
                    entry.at_ms,
                    format!("{process} prepared {channel} again, though it was its standby"),
                );
            }
            Event::Acquired {
                process,
                item,
                token: Some(_),
                ..
            } => match awaited.remove(&item.channel) {
                Some(standby) if *standby != process.node => {
                    return violation(
                        entry.at_ms,
                        format!("{process} became {item}, and not the standby on {standby}"),
                    );
                }
                standby => cases += usize::from(standby.is_some()),
            },
            _ => {}
        }
    }
    match awaited.first_key_value() {
        Some((channel, standby)) => violation(
            history.end_ms(),
            format!("the standby on {standby} never took over {channel}"),
        ),
        None => Ok(cases),
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn only_the_standby_may_take_over_and_only_as_it_is() {
        let after_kill = |events: Vec<Event>| {
            let killed = Event::OwnerKilled {
                channel: channel(),
                standby: "w2".into(),
            };
            check(&history_of([killed].into_iter().chain(events)))
        };
        let prepares = || Event::Preparing {
            process: process("w2"),
            channel: channel(),
        };
        assert_eq!(after_kill(vec![owns("w2", 2), prepares()]), Ok(1));
        assert!(after_kill(vec![prepares(), owns("w2", 2)]).is_err());
        assert!(after_kill(vec![owns("w3", 2)]).is_err());
        assert!(after_kill(Vec::new()).is_err());
    }
}
