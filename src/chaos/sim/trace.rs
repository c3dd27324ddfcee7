//! A recorded load: the requests for each key in each window of time.

use crate::model::{HashRange, KeyHistogram};

/// How many of a range's requests its histogram is made from.
const SAMPLED: u128 = 256;

pub(crate) struct Trace {
    channels: u32,
    /// Each key's hash and requests, in the order of its root and then of its hash.
    windows: Vec<Vec<(u64, u64)>>,
}

impl Trace {
    /// `windows` has each key's hash and requests. `channels` is at least 1.
    pub fn new(mut windows: Vec<Vec<(u64, u64)>>, channels: u32) -> Self {
        for keys in &mut windows {
            keys.sort_unstable_by_key(|&(hash, _)| (hash % u64::from(channels), hash));
        }
        Self { channels, windows }
    }

    pub(super) fn channels(&self) -> u32 {
        self.channels
    }

    pub(super) fn windows(&self) -> usize {
        self.windows.len()
    }

    /// `None` after the last window.
    pub(super) fn requests(&self, window: usize, range: HashRange) -> Option<u128> {
        Some(
            self.within(window, range)?
                .iter()
                .map(|&(_, count)| u128::from(count))
                .sum(),
        )
    }

    /// The histogram of evenly spaced requests. `None` if there are none.
    pub(super) fn keys(&self, window: usize, range: HashRange) -> Option<KeyHistogram> {
        let total = self.requests(window, range).filter(|&total| total > 0)?;
        let (mut sample, mut seen) = (Vec::new(), 0);
        for &(hash, count) in self.within(window, range)? {
            seen += u128::from(count);
            sample.resize((seen * SAMPLED / total) as usize, hash);
        }
        Some(KeyHistogram::of_sample(sample))
    }

    fn within(&self, window: usize, range: HashRange) -> Option<&[(u64, u64)]> {
        let (keys, root) = (self.windows.get(window)?, u64::from(range.root()));
        let place = |hash: u64| (hash % u64::from(self.channels), hash);
        let start = keys.partition_point(|&(hash, _)| place(hash) < (root, range.first()));
        let end = keys.partition_point(|&(hash, _)| place(hash) <= (root, range.last()));
        Some(&keys[start..end])
    }
}
