//! Workers told of owning every channel, with tokens, so that one owner and rising tokens mean something.

use std::collections::BTreeSet;

use super::{Record, Violation, unknown};
use crate::chaos::history::Event;
use crate::chaos::real::workload::operator::CHANNELS;
use crate::model::Kind;

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    let mut untold = BTreeSet::from_iter(0..CHANNELS);
    for entry in record.events.entries() {
        if let Event::Acquired {
            process,
            item,
            token,
            ..
        } = &entry.event
            && item.kind == Kind::Owner
        {
            if token.is_none() {
                let why = format!("{process} printed no token as it took {}", item.channel);
                return unknown(record, &why);
            }
            untold.remove(&item.channel.number);
        }
    }
    match untold.first() {
        Some(channel) => unknown(
            record,
            &format!("no worker printed that it owns channel {channel}"),
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::model::Token;

    #[test]
    fn owners_that_are_not_printed_or_have_no_token_give_no_verdict() {
        let told = |kind, channels, token| {
            let mut record = Record::default();
            for channel in 0..channels {
                record.events.record(0, acquired(1, kind, channel, token));
            }
            check(&record)
        };
        assert!(told(Kind::Owner, CHANNELS, Some(Token(1))).is_ok());
        assert!(told(Kind::Owner, CHANNELS, None).is_err());
        assert!(told(Kind::Owner, CHANNELS - 1, Some(Token(1))).is_err());
        assert!(told(Kind::Reader, CHANNELS, None).is_err());
    }
}
