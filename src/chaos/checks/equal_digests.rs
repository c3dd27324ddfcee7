//! Members have the same state at the same log index.

use std::collections::BTreeMap;

use super::{Violation, violation};
use crate::chaos::history::{Event, History};

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let mut first = BTreeMap::new();
    for entry in history.entries() {
        if let Event::Digest {
            member,
            index,
            digest,
        } = &entry.event
        {
            let (other, expected) = *first.entry(index).or_insert((member, digest));
            if digest != expected {
                let message = format!("{member} and {other} differ at log index {index}");
                return violation(entry.at_ms, message);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    #[test]
    fn a_difference_at_one_index_fails() {
        let digest = |member: &str, index, digest| Event::Digest {
            member: member.into(),
            index,
            digest,
        };
        assert!(check(&story([digest("m1", 5, 1), digest("m2", 5, 2)])).is_err());
        assert!(
            check(&story([
                digest("m1", 5, 1),
                digest("m2", 6, 2),
                digest("m3", 5, 1)
            ]))
            .is_ok()
        );
    }
}
