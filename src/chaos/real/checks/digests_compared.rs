//! All members told their digest at one last index, so that equal digests mean something.

use super::{Record, Violation, unknown};

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    if !record.digests_compared {
        return unknown(record, "the members never all came to one log index");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_that_were_never_compared_fail() {
        assert!(check(&Record::default()).is_err());
        assert!(
            check(&Record {
                digests_compared: true,
                ..Record::default()
            })
            .is_ok()
        );
    }
}
