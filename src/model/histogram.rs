//! How a channel's recent requests are spread over the hashes of their keys.

use bytes::Bytes;

use super::{Error, HashRange, hash_of, limits};

/// A few hashes, each with how many requests it stands for. Only the ratios of the counts matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyHistogram {
    /// In order of hash, with no hash twice and no count of 0.
    pub points: Vec<(u64, u32)>,
    /// The key of the point with the highest count, if it is known.
    pub hot_key: Option<Bytes>,
}

impl KeyHistogram {
    /// Checks a histogram from outside.
    pub fn parse(hashes: &[u64], counts: &[u32], hot_key: &[u8]) -> Result<Self, Error> {
        limits::check(
            "points in a histogram of keys",
            hashes.len(),
            limits::HISTOGRAM_POINTS,
        )?;
        limits::check("bytes in the hot key", hot_key.len(), limits::HOT_KEY_BYTES)?;
        let rising = hashes.is_sorted_by(|a, b| a < b);
        if hashes.is_empty() || hashes.len() != counts.len() || !rising || counts.contains(&0) {
            return Err(Error::invalid(
                "bad histogram of keys: give hashes in rising order, and a count above 0 for each",
            ));
        }
        let points = hashes.iter().copied().zip(counts.iter().copied()).collect();
        Ok(Self {
            points,
            hot_key: None,
        }
        .naming(hot_key))
    }

    /// Summarizes the hashes of sampled requests by their quantiles. A frequent key is several of those.
    pub fn of_sample(mut hashes: Vec<u64>) -> Self {
        hashes.sort_unstable();
        let count = hashes.len().min(limits::HISTOGRAM_POINTS);
        let quantile = |nth: usize| hashes[(2 * nth + 1) * hashes.len() / (2 * count)];
        let quantiles: Vec<u64> = (0..count).map(quantile).collect();
        let runs = quantiles.chunk_by(|a, b| a == b);
        Self {
            points: runs.map(|run| (run[0], run.len() as u32)).collect(),
            hot_key: None,
        }
    }

    /// Takes `key` as the hot key, if it is that and is short enough.
    pub fn naming(mut self, key: &[u8]) -> Self {
        if key.len() <= limits::HOT_KEY_BYTES
            && self.hottest().is_some_and(|(hash, _)| hash == hash_of(key))
        {
            self.hot_key = Some(Bytes::copy_from_slice(key));
        }
        self
    }

    /// The most frequent hash, and its share of the requests.
    pub fn hottest(&self) -> Option<(u64, f64)> {
        let &(hash, count) = self.points.iter().max_by_key(|(_, count)| count)?;
        Some((hash, f64::from(count) / total(&self.points) as f64))
    }

    /// The share of the requests that fall in `range`.
    pub fn share_in(&self, range: HashRange) -> f64 {
        total(&self.points_in(range)) as f64 / total(&self.points).max(1) as f64
    }

    /// Where to cut `range` so that its requests divide most evenly. `None` if they are all for one hash.
    pub fn median_cut(&self, range: HashRange) -> Option<u64> {
        let points = self.points_in(range);
        let (all, mut below) = (total(&points), 0);
        let cuts = points.windows(2).map(|pair| {
            below += u64::from(pair[0].1);
            (
                below.abs_diff(all - below),
                pair[0].0.midpoint(pair[1].0) + 1,
            )
        });
        cuts.min().map(|(_, at)| at)
    }

    fn points_in(&self, range: HashRange) -> Vec<(u64, u32)> {
        let points = self.points.iter().copied();
        points
            .filter(|&(hash, _)| range.contains_hash(hash))
            .collect()
    }
}

fn total(points: &[(u64, u32)]) -> u64 {
    points.iter().map(|&(_, count)| u64::from(count)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cut_divides_the_requests_and_not_the_hashes() {
        let whole = HashRange::whole(0, 1);
        let histogram = KeyHistogram::of_sample((0..1000).collect());
        let (low, _) = whole.cut(histogram.median_cut(whole).unwrap()).unwrap();
        assert!((490..510).contains(&low.last()), "{low}");
        assert_eq!(histogram.share_in(low), 0.5);
    }

    #[test]
    fn a_single_hot_key_is_named_and_gives_no_cut() {
        let hot = hash_of(b"ATL");
        let histogram = KeyHistogram::of_sample(vec![hot; 200])
            .naming(b"ATL")
            .naming(b"ORD");
        assert_eq!(histogram.hottest(), Some((hot, 1.0)));
        assert_eq!(histogram.hot_key, Some("ATL".into()));
        assert_eq!(histogram.median_cut(HashRange::whole(0, 1)), None);
    }

    #[test]
    fn a_malformed_histogram_is_refused() {
        assert!(KeyHistogram::parse(&[1, 2], &[1, 1], b"").is_ok());
        for (hashes, counts) in [
            (&[2, 1][..], &[1, 1][..]),
            (&[1], &[0]),
            (&[1], &[]),
            (&[], &[]),
        ] {
            assert!(KeyHistogram::parse(hashes, counts, b"").is_err());
        }
    }
}
