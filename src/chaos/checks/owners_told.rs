//! Workers told of owning every channel, with tokens, so that one owner and rising tokens mean
//! something. A user's own worker may leave either out.

use std::collections::BTreeSet;

use super::{Check, Checked, violation};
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
    match channels.difference(&owned).next() {
        Some(channel) => violation(
            history.end_ms(),
            format!(
                "no worker printed that it owns {channel}; make yours print events as `worker --json` does"
            ),
        ),
        None => Ok(channels.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    #[test]
    fn an_owner_that_is_not_printed_or_has_no_token_fails() {
        let told = |event| check(&story([routes(&["w1"]), event]));
        assert_eq!(told(owns("w1", 1)), Ok(1));
        assert!(told(reads("w1")).is_err());
        let mut tokenless = owns("w1", 1);
        if let Event::Acquired { token, .. } = &mut tokenless {
            *token = None;
        }
        assert!(told(tokenless).is_err());
    }
}
