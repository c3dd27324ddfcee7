//! Members have the same state at the same log index, whichever versions they support.

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History, Text};

pub(crate) const CHECK: Check = Check {
    name: "equal-digests",
    needs: "index at which two members reported their digests, one of each version if the run had two",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut reported = BTreeMap::<u64, Vec<(&Text, &u32, &u64)>>::new();
    let mut versions = BTreeSet::new();
    for entry in history.entries() {
        if let Event::Digest {
            member,
            supports,
            index,
            digest,
        } = &entry.event
        {
            let others = reported.entry(*index).or_default();
            if let Some((other, ..)) = others.iter().find(|&&(.., theirs)| theirs != digest) {
                let message = format!("{member} and {other} differ at log index {index}");
                return violation(entry.at_ms, message);
            }
            others.push((member, supports, digest));
            versions.insert(supports);
        }
    }
    let compared = reported.values().filter(|reported| {
        let (first, first_version, _) = reported[0];
        reported
            .iter()
            .any(|&(member, version, _)| match versions.len() {
                1 => member != first,
                _ => version != first_version,
            })
    });
    Ok(compared.count())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    /// Each is a member, the version that it supports, an index and a digest.
    fn reported(digests: &[(&str, u32, u64, u64)]) -> Checked {
        let event = |&(member, supports, index, digest): &(&str, _, _, _)| Event::Digest {
            member: member.into(),
            supports,
            index,
            digest,
        };
        check(&history_of(digests.iter().map(event)))
    }

    #[test]
    fn a_difference_at_one_index_fails_also_between_versions() {
        assert!(reported(&[("m1", 2, 5, 1), ("m2", 2, 5, 2)]).is_err());
        assert!(reported(&[("m1", 1, 5, 1), ("m2", 2, 5, 2)]).is_err());
        let agreed = [("m1", 2, 5, 1), ("m2", 2, 6, 2), ("m3", 2, 5, 1)];
        assert_eq!(reported(&agreed), Ok(1));
    }

    #[test]
    fn a_run_of_two_versions_needs_a_comparison_between_them() {
        assert_eq!(reported(&[("m1", 2, 5, 1), ("m1", 2, 5, 1)]), Ok(0));
        let with_older_at =
            |index| reported(&[("m1", 2, 5, 1), ("m2", 2, 5, 1), ("m3", 1, index, 1)]);
        assert_eq!(with_older_at(4), Ok(0));
        assert_eq!(with_older_at(5), Ok(1));
    }
}
