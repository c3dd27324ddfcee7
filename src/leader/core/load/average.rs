//! The moving average of one item's use of one resource.

use std::time::Duration;

/// After this many half-lives with one value, the average takes that value exactly.
const EXACT_HALF_LIVES: u32 = 10;

/// An exponential average of the median of the last three reports.
#[derive(Clone, Debug)]
pub(super) struct Average {
    /// The newest last.
    recent: [f64; 3],
    /// Counts up to 3.
    reports: u8,
    value: f64,
    at: Duration,
    /// How much the last median counted in `value`.
    last_weight: f64,
    median_since: Duration,
}

impl Average {
    /// `logged` is the weight that an earlier leader logged. It stands in for the missing reports.
    pub fn new(first: f64, logged: Option<f64>, now: Duration) -> Self {
        let earlier = logged.unwrap_or(first);
        Self {
            recent: [earlier, earlier, first],
            reports: 1,
            value: earlier,
            at: now,
            last_weight: 1.0,
            median_since: now,
        }
    }

    pub fn value(&self) -> f64 {
        self.value
    }

    /// With fewer than three reports, an outlier can't be told from the others.
    pub fn is_provisional(&self) -> bool {
        self.reports < 3
    }

    pub fn add(&mut self, report: f64, now: Duration, half_life: Duration) {
        let before = self.median();
        self.recent = [self.recent[1], self.recent[2], report];
        let median = self.median();
        if median != before {
            self.median_since = now;
        }
        if self.is_provisional() || now >= self.median_since + half_life * EXACT_HALF_LIVES {
            (self.value, self.last_weight) = (median, 1.0);
        } else if now > self.at {
            self.last_weight = 1.0 - (-(now - self.at).div_duration_f64(half_life)).exp2();
            self.value += (median - self.value) * self.last_weight;
        } else {
            // Of the reports that arrive together, only the last median counts.
            self.value += (median - before) * self.last_weight;
        }
        (self.reports, self.at) = (3.min(self.reports + 1), now);
    }

    fn median(&self) -> f64 {
        let [a, b, c] = self.recent;
        c.clamp(a.min(b), a.max(b))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_LIFE: Duration = Duration::from_secs(4);

    /// The average after each of `reports`, which come a second apart.
    fn averages(logged: Option<f64>, reports: &[f64]) -> Vec<f64> {
        let mut average = Average::new(reports[0], logged, Duration::ZERO);
        let mut values = vec![average.value()];
        for (second, &report) in (1..).zip(&reports[1..]) {
            average.add(report, Duration::from_secs(second), HALF_LIFE);
            values.push(average.value());
        }
        values
    }

    #[test]
    fn an_average_starts_at_its_first_report_and_halves_a_difference_in_a_half_life() {
        let values = averages(None, &[[8.0; 3].as_slice(), &[16.0; 45]].concat());
        assert_eq!(values[..4], [8.0; 4]);
        assert!((values[7] - 12.0).abs() < 1e-9, "{values:?}");
        assert_eq!(values[47], 16.0);
    }

    #[test]
    fn one_wild_report_leaves_no_trace_wherever_it_comes() {
        for wild in 0..5 {
            let mut reports = [5.0; 6];
            reports[wild] = 1e12;
            let values = averages(None, &reports);
            assert_eq!(values[2..], [5.0; 4], "{wild}");
            assert_eq!(averages(Some(5.0), &reports), [5.0; 6], "{wild}");
        }
    }

    #[test]
    fn of_reports_that_arrive_together_the_last_three_decide() {
        let mut average = Average::new(2.0, None, Duration::ZERO);
        for (report, now) in [(2.0, 0), (2.0, 0), (6.0, 4), (6.0, 4), (6.0, 4)] {
            average.add(report, Duration::from_secs(now), HALF_LIFE);
        }
        assert_eq!(average.value(), 4.0);
    }
}
