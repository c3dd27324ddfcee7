//! How far the keys of a channel have got in a stream, in a form that lasts through splits and merges.

use std::fmt;

use crate::model::{Error, HashRange};
use crate::worker::Assignment;

/// A position in a stream for each key of a channel.
///
/// It is mostly one number. After a merge, each half goes on from where its old channel stopped, until the reader has
/// passed both. So commit this as the checkpoint, and not a record's [`end`](super::Record::end), or the next owner
/// would be given some messages twice.
///
/// As text it is the position, in decimal, followed by `,HASH:POSITION` for each hash from which another one holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Positions {
    range: HashRange,
    /// Each position holds from its hash on. The first hash is that of the range, and neighbours' positions differ.
    steps: Vec<(u64, u64)>,
}

impl Positions {
    /// One position for all keys of `range`.
    pub fn new(range: HashRange, position: u64) -> Self {
        Self {
            range,
            steps: vec![(range.first(), position)],
        }
    }

    /// Where an owner or a reader starts, if its checkpoints are positions as text. An empty one counts as 0.
    pub fn of(assignment: &Assignment) -> Result<Self, Error> {
        let parts = assignment.range.map(|_| assignment.checkpoints());
        let parts = parts.unwrap_or_default();
        Self::parse(parts.iter().map(|part| (part.range, &part.checkpoint[..])))
    }

    /// The same from text that is kept in checkpoints of another form. The ranges must be neighbours, in order, as
    /// those of [`Assignment::checkpoints`] are.
    pub fn parse<'a>(
        parts: impl IntoIterator<Item = (HashRange, &'a [u8])>,
    ) -> Result<Self, Error> {
        let (mut whole, mut steps) = (None::<HashRange>, Vec::new());
        for (range, text) in parts {
            whole = match whole {
                None => Some(range),
                // A gap that holds no hash of the root does not count.
                Some(before)
                    if before.last() < range.first()
                        && before.root() == range.root()
                        && before.up_to(range).hashes() == before.hashes() + range.hashes() =>
                {
                    Some(before.up_to(range))
                }
                Some(before) => {
                    return Err(Error::invalid(format!(
                        "the range {range} does not follow {before}"
                    )));
                }
            };
            let all = parse_steps(text).ok_or_else(|| {
                let start = String::from_utf8_lossy(&text[..text.len().min(40)]);
                Error::invalid(format!(
                    "the checkpoint {start:?} is not a position in a stream"
                ))
            })?;
            steps.push((range.first(), position_at(&all, range.first())));
            steps.extend(
                all.into_iter()
                    .filter(|&(hash, _)| range.first() < hash && hash <= range.last()),
            );
        }
        let range = whole.ok_or_else(|| Error::invalid("there is no range of keys: a segment has none, and a member of release 1 sends none"))?;
        steps.dedup_by_key(|step| step.1);
        Ok(Self { range, steps })
    }

    /// Notes that every record up to `end` has been handled.
    pub fn advance(&mut self, end: u64) {
        for (_, position) in &mut self.steps {
            *position = end.max(*position);
        }
        self.steps.dedup_by_key(|step| step.1);
    }

    /// The position that all keys have reached. The stream must be kept from here on.
    pub fn lowest(&self) -> u64 {
        self.steps.iter().map(|step| step.1).min().unwrap_or(0)
    }

    /// Whether a message for a key with this hash is the channel's, and has yet to be handled.
    pub(super) fn needs(&self, hash: u64, end: u64) -> bool {
        self.range.contains_hash(hash) && end > position_at(&self.steps, hash)
    }
}

fn position_at(steps: &[(u64, u64)], hash: u64) -> u64 {
    let after = steps.partition_point(|step| step.0 <= hash);
    steps[after.saturating_sub(1)].1
}

fn parse_steps(text: &[u8]) -> Option<Vec<(u64, u64)>> {
    let text = str::from_utf8(text).ok()?.trim();
    let mut fields = text.split(',');
    let first = if text.is_empty() {
        0
    } else {
        fields.next()?.parse().ok()?
    };
    let mut steps = vec![(0, first)];
    for field in fields.filter(|_| !text.is_empty()) {
        let (hash, position) = field.split_once(':')?;
        steps.push((u64::from_str_radix(hash, 16).ok()?, position.parse().ok()?));
    }
    steps.is_sorted_by(|a, b| a.0 < b.0).then_some(steps)
}

impl fmt::Display for Positions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.steps[0].1)?;
        self.steps[1..]
            .iter()
            .try_for_each(|(hash, position)| write!(f, ",{hash:016x}:{position}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merged_channel_keeps_both_positions_until_it_has_passed_them() {
        let (low, high) = HashRange::whole(0, 1).halve().unwrap();
        let mut merged = Positions::parse([(low, &b""[..]), (high, &b"90\n"[..])]).unwrap();
        merged.advance(40);
        let text = merged.to_string();
        assert_eq!((&*text, merged.lowest()), ("40,8000000000000000:90", 40));
        for (range, position) in [(low, 40), (high, 90)] {
            assert_eq!(
                Positions::parse([(range, text.as_bytes())]),
                Ok(Positions::new(range, position))
            );
        }
        merged.advance(90);
        assert_eq!(merged.to_string(), "90");
    }

    #[test]
    fn other_text_and_ranges_out_of_order_are_refused() {
        let (low, high) = HashRange::whole(0, 1).halve().unwrap();
        for text in ["offset 7", "-1", "1,", "1,9:2,8:3"] {
            assert!(
                Positions::parse([(low, text.as_bytes())]).is_err(),
                "{text}"
            );
        }
        let first_quarter = low.halve().unwrap().0;
        assert!(Positions::parse([(first_quarter, &b"1"[..]), (high, &b"1"[..])]).is_err());
        assert!(Positions::parse([(high, &b"1"[..]), (low, &b"1"[..])]).is_err());
    }
}
