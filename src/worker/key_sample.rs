//! A sample of the keys that an owner has seen of late.

use std::time::{Duration, Instant};

use crate::model::{KeyHistogram, limits};

const SAMPLED: usize = 256;
/// A histogram is made at most this often, and each time the keys before it count half as much.
const INTERVAL: Duration = Duration::from_millis(500);

/// A reservoir sample that favours recent keys.
#[derive(Debug)]
pub(super) struct KeySample {
    hashes: Vec<u64>,
    /// How many keys the sample stands for.
    seen: u64,
    /// The most frequent key that has been sampled, and its hash.
    hottest: (u64, Vec<u8>),
    last_made: Instant,
}

impl KeySample {
    pub fn new(now: Instant) -> Self {
        Self {
            hashes: Vec::new(),
            seen: 0,
            hottest: Default::default(),
            last_made: now,
        }
    }

    /// Counts a key, and returns a histogram if one is due.
    pub fn add(
        &mut self,
        key: &[u8],
        hash: u64,
        now: Instant,
        rng: &mut impl rand::Rng,
    ) -> Option<KeyHistogram> {
        self.seen += 1;
        if self.hashes.len() < SAMPLED {
            self.hashes.push(hash);
            self.consider(key, hash);
        } else if let Some(replaced) = self.hashes.get_mut(rng.random_range(0..self.seen) as usize)
        {
            *replaced = hash;
            self.consider(key, hash);
        }
        let intervals =
            now.saturating_duration_since(self.last_made).as_millis() / INTERVAL.as_millis();
        (intervals > 0).then(|| {
            self.seen = (self.seen >> intervals.min(63)).max(self.hashes.len() as u64);
            self.last_made = now;
            KeyHistogram::of_sample(self.hashes.clone()).naming(&self.hottest.1)
        })
    }

    fn consider(&mut self, key: &[u8], hash: u64) {
        let count = |hash| self.hashes.iter().filter(|&&other| other == hash).count();
        if key.len() <= limits::HOT_KEY_BYTES
            && hash != self.hottest.0
            && count(hash) > count(self.hottest.0)
        {
            self.hottest = (hash, key.to_vec());
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;
    use crate::model::{HashRange, hash_of};

    #[test]
    fn the_histogram_follows_the_traffic_and_names_a_hot_key() {
        let (mut now, mut rng) = (Instant::now(), SmallRng::seed_from_u64(1));
        let mut sample = KeySample::new(now);
        // Four seconds of traffic, of which this many requests in ten are for `hot`.
        let mut after = |hot: &str, tenths: u32| {
            let histograms = (0..4000).filter_map(|n| {
                now += Duration::from_millis(1);
                let key = if n % 10 < tenths {
                    hot.to_owned()
                } else {
                    format!("key-{n}")
                };
                sample.add(key.as_bytes(), hash_of(key.as_bytes()), now, &mut rng)
            });
            let mut histograms = Vec::from_iter(histograms);
            assert_eq!(histograms.len(), 8);
            histograms.remove(7)
        };
        let cut = after("", 0).median_cut(HashRange::whole(0, 1)).unwrap();
        assert!(
            (0.4..0.6).contains(&(cut as f64 / u64::MAX as f64)),
            "{cut:x}"
        );
        for hot in ["ATL", "ORD"] {
            let histogram = after(hot, 6);
            assert_eq!(histogram.hot_key.as_deref(), Some(hot.as_bytes()));
            assert!(
                (0.5..0.7).contains(&histogram.hottest().unwrap().1),
                "{histogram:?}"
            );
        }
    }
}
