//! Workers reported an owner for every channel, with its token. Without that, `one-owner` and
//! `rising-tokens` would prove nothing, and a user's own worker may omit either.

use std::collections::BTreeSet;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};
use crate::model::Kind;

pub(crate) const CHECK: Check = Check {
    name: "owners-told",
    needs: "channel",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut channels, mut owned) = (BTreeSet::new(), BTreeSet::new());
    for entry in history.entries() {
        match &entry.event {
            Event::Routes { channel, .. } => _ = channels.insert(channel),
            Event::Acquired {
                process,
                item,
                token,
                ..
            } if item.kind == Kind::Owner => {
                let channel = &item.channel;
                if token.is_none() {
                    let message = format!("{process} printed no token as it took {channel}");
                    return violation(entry.at_ms, message);
                }
                owned.insert(channel);
            }
            _ => {}
        }
    }
    if let Some(channel) = channels.difference(&owned).next() {
        let hint = "make yours print events as `worker --json` does";
        let message = format!("no worker printed that it owns {channel}; {hint}");
        return violation(history.end_ms(), message);
    }
    Ok(channels.len())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn an_owner_that_is_not_printed_or_has_no_token_fails() {
        let reported = |event| check(&history_of([routes(&["w1"]), event]));
        assert_eq!(reported(owns("w1", 1)), Ok(1));
        assert!(reported(reads("w1")).is_err());
        assert!(reported(acquired("w1", Kind::Owner, None, None)).is_err());
    }
}
