//! A cluster that has settled in calm moves nothing more, however often its leader changes.

use super::{Violation, violation};
use crate::chaos::history::{Event, History};

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let calm = history
        .entries()
        .iter()
        .skip_while(|entry| entry.event != Event::Calm);
    for entry in calm.skip_while(|entry| entry.event != Event::Settled) {
        let what = match &entry.event {
            Event::Acquired { process, item, .. } => format!("{process} took up {item}"),
            Event::Released { process, item } => format!("{process} released {item}"),
            Event::Lost { process, item } => format!("{process} lost {item}"),
            Event::Routes { channel, .. } => format!("the routes of {channel} changed"),
            Event::Down { node } => format!("{node} was given up"),
            _ => continue,
        };
        return violation(entry.at_ms, format!("{what} after the cluster had settled"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    #[test]
    fn a_move_after_settling_fails() {
        assert!(check(&story([Event::Calm, Event::Settled, reads("w1")])).is_err());
        assert!(
            check(&story([
                Event::Settled,
                Event::Calm,
                reads("w1"),
                Event::Settled
            ]))
            .is_ok()
        );
    }
}
