//! Key ranges.

use std::ops::Bound;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use crate::model::cbor;

/// As a range's start, the lowest possible key. As its end, unbounded.
const ZERO: Bytes = Bytes::from_static(&[0]);

/// One key, or all keys between two bounds in byte order.
///
/// Strings and byte strings convert to the range of that one key.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct KeyRange {
    #[cbor(n(0), with = "cbor::bytes")]
    pub(crate) start: Bytes,
    /// As in etcd's API: empty for `start` alone, and one zero byte for no end.
    #[cbor(n(1), with = "cbor::bytes")]
    pub(crate) end: Bytes,
}

impl KeyRange {
    /// One key.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self {
            start: Bytes::copy_from_slice(key.as_ref()),
            end: Bytes::new(),
        }
    }

    /// Every key.
    pub fn all() -> Self {
        Self {
            start: ZERO,
            end: ZERO,
        }
    }

    /// The keys that begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let prefix = prefix.as_ref();
        let Some(last) = prefix.iter().rposition(|&byte| byte < u8::MAX) else {
            return Self::starting_at(prefix);
        };
        let mut end = prefix[..=last].to_vec();
        end[last] += 1;
        Self {
            start: Bytes::copy_from_slice(prefix),
            end: end.into(),
        }
    }

    /// `start` and every key after it.
    pub fn starting_at(start: impl AsRef<[u8]>) -> Self {
        match start.as_ref() {
            [] => Self::all(),
            start => Self {
                start: Bytes::copy_from_slice(start),
                end: ZERO,
            },
        }
    }

    /// The keys from `start` up to, but not including, `end`.
    pub fn between(start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Self {
        match end.as_ref() {
            // No key lies below these two, whose encodings would mean something else.
            [] | [0] => Self::between([1], [1]),
            end => Self {
                end: Bytes::copy_from_slice(end),
                ..Self::starting_at(start)
            },
        }
    }

    /// Whether `key` is in the range.
    pub fn contains(&self, key: &[u8]) -> bool {
        use std::ops::RangeBounds;
        RangeBounds::<[u8]>::contains(&self.bounds(), key)
    }

    /// Whether some key is in both ranges.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let start = (&self.start).max(&other.start);
        self.contains(start) && other.contains(start)
    }

    /// Whether its start and every key that it can hold begin with `prefix`.
    pub(crate) fn is_within(&self, prefix: &[u8]) -> bool {
        let all = Self::prefix(prefix);
        let ends_inside = all.is_open() || !self.is_open() && self.end <= all.end;
        self.start.starts_with(prefix) && (self.is_single() || ends_inside)
    }

    pub(crate) fn is_single(&self) -> bool {
        self.end.is_empty()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.end == ZERO
    }

    /// Whether no key can be in the range.
    pub(crate) fn is_empty_range(&self) -> bool {
        !self.is_single() && !self.is_open() && self.end <= self.start
    }

    /// Bounds for an ordered map. The end is never below the start.
    pub(crate) fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        let start = &self.start[..];
        let end = if self.is_single() {
            Bound::Included(start)
        } else if self.is_open() {
            Bound::Unbounded
        } else {
            Bound::Excluded(start.max(&self.end))
        };
        (Bound::Included(start), end)
    }

    /// Bytes that every key in the range begins with.
    pub(crate) fn common_prefix(&self) -> &[u8] {
        if self.is_single() {
            return &self.start;
        }
        let end: &[u8] = if self.is_open() { &[] } else { &self.end };
        let shared = self
            .start
            .iter()
            .zip(end)
            .take_while(|(a, b)| a == b)
            .count();
        &self.start[..shared]
    }

    pub(crate) fn size(&self) -> usize {
        self.start.len() + self.end.len()
    }
}

macro_rules! single_key_from {
    ($($key:ty),*) => {$(
        impl From<$key> for KeyRange {
            fn from(key: $key) -> Self {
                Self::key(key)
            }
        }
    )*};
}
single_key_from!(&str, String, &String, &[u8], Vec<u8>, Bytes, &Bytes);

#[cfg(test)]
mod tests {
    use super::*;

    /// Every key of up to three bytes from the boundary values 0, 1, 254 and 255.
    fn keys() -> Vec<Vec<u8>> {
        let mut keys = vec![vec![]];
        for at in 0..1 + 4 + 16 {
            let prefix = keys[at].clone();
            keys.extend([0, 1, 254, 255].map(|byte| [&prefix[..], &[byte]].concat()));
        }
        keys
    }

    #[test]
    fn a_range_is_within_a_prefix_exactly_if_it_can_hold_no_other_key() {
        let keys = keys();
        let short = &keys[..21];
        for (start, end) in short[1..]
            .iter()
            .flat_map(|a| short.iter().map(move |b| (a, b)))
        {
            let (start, end) = (start.clone().into(), end.clone().into());
            let range = KeyRange { start, end };
            for prefix in short[1..]
                .iter()
                .filter(|prefix| range.start.starts_with(prefix))
            {
                let next = KeyRange::prefix(prefix).end.to_vec();
                let mut held = keys.iter().chain([&next]).filter(|key| range.contains(key));
                let inside = held.all(|key| key.starts_with(prefix));
                assert_eq!(range.is_within(prefix), inside, "{range:?} {prefix:?}");
            }
        }
        assert!(!KeyRange::between("a", "b/").is_within(b"b"));
    }

    #[test]
    fn ranges_hold_exactly_the_keys_that_their_names_say() {
        let keys = keys();
        for a in &keys {
            for key in &keys[1..] {
                assert_eq!(KeyRange::key(a).contains(key), key == a);
                assert_eq!(KeyRange::prefix(a).contains(key), key.starts_with(a));
                assert_eq!(KeyRange::starting_at(a).contains(key), key >= a);
                for b in &keys[..21] {
                    let range = KeyRange::between(a, b);
                    assert_eq!(
                        range.contains(key),
                        a <= key && key < b,
                        "{range:?} {key:?}"
                    );
                    assert!(!range.contains(key) || key.starts_with(range.common_prefix()));
                }
            }
        }
    }
}
