//! What the members' zones mean for the quorum.

use std::collections::BTreeMap;

/// A warning for each zone whose loss would leave no majority, given each voter's zone.
pub(in crate::api) fn quorum_warnings<'a>(
    voters: impl IntoIterator<Item = Option<&'a str>>,
) -> Vec<String> {
    let mut zones = BTreeMap::<_, usize>::new();
    for zone in voters {
        *zones.entry(zone).or_default() += 1;
    }
    let all: usize = zones.values().sum();
    let warning = |(zone, count): (Option<&str>, usize)| {
        let share = if 2 * count > all {
            "a majority"
        } else {
            "half"
        };
        Some(format!(
            "zone {} holds {share} of the voting members ({count} of {all}), so losing it would cost the \
             quorum: spread the members over three zones",
            zone?
        ))
    };
    let needed = zones.into_iter().filter(|&(_, count)| 2 * count >= all);
    needed.filter_map(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_named_when_the_other_voters_are_no_majority() {
        // A letter is a voter's zone, and a dash a voter with none.
        for (voters, named) in [
            ("abc", ""),
            ("aab", "a"),
            ("aa-", "a"),
            ("a--", ""),
            ("---", ""),
            ("aabb", "ab"),
            ("aabbc", ""),
        ] {
            let zones = (0..voters.len()).map(|at| Some(&voters[at..=at]).filter(|z| *z != "-"));
            let warnings = quorum_warnings(zones);
            let zones = String::from_iter(warnings.iter().map(|text| &text[5..6]));
            assert_eq!(zones, named, "{voters}");
        }
    }
}
