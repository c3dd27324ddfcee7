//! No process exits or panics by itself, and members recover from what is done to them.

use super::{Record, Violation, violation};

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    match record.mishaps.first() {
        Some((at_ms, mishap)) => violation(*at_ms, mishap.clone()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mishap_fails() {
        let mishaps = vec![(5, "w1 ended by itself".into())];
        assert!(
            check(&Record {
                mishaps,
                ..Record::default()
            })
            .is_err()
        );
        assert!(check(&Record::default()).is_ok());
    }
}
