//! Chooses the epoch of a restored cluster, and how far its tokens, revisions, terms and indexes jump.
//!
//! A backup has no record of what happened after it, including other restores of it. So the epoch is the cluster's age
//! in seconds, and the jump follows from that. A clock that is behind the data would give every restore the same ones.

use std::time::Duration;

use super::error::StorageError;
use super::identity::ClusterId;

/// No cluster issues tokens, revisions or log entries this fast.
const JUMP_PER_SECOND: u64 = 1_000_000;

/// If the clock is behind the data by at most this much, the restore waits for it.
const CLOCK_SKEW_S: u64 = 5;

/// What a restore starts from. Times are Unix times.
#[derive(Clone, Copy)]
pub(super) struct RestoreSource {
    pub cluster: ClusterId,
    /// When the data was written to its file, in seconds.
    pub taken_s: u64,
    /// The value of `--jump`.
    pub jump: Option<u64>,
}

impl RestoreSource {
    /// The latest time that the data proves to have passed.
    fn latest_s(self) -> u64 {
        let ClusterId {
            founded_s, epoch, ..
        } = self.cluster;
        founded_s.saturating_add(epoch).max(self.taken_s)
    }

    fn clock_is_behind(self, now_s: u64) -> bool {
        self.latest_s().saturating_sub(now_s) > CLOCK_SKEW_S
    }

    /// How long to wait before [`Self::next`], so that it runs in a second that no earlier restore has used.
    pub fn wait(self, now: Duration) -> Result<Duration, StorageError> {
        let now_s = now.as_secs();
        match (self.clock_is_behind(now_s), self.jump) {
            (false, _) => Ok(Duration::from_secs(self.latest_s().max(now_s + 1)) - now),
            (true, Some(_)) => Ok(Duration::ZERO),
            (true, None) => Err(StorageError::ClockBehind {
                seconds: self.latest_s() - now_s,
            }),
        }
    }

    /// The cluster in its next epoch, and the jump.
    pub fn next(self, now_s: u64) -> (ClusterId, u64) {
        let before = self.cluster;
        let age = now_s.saturating_sub(before.founded_s);
        let mut rise = age.saturating_sub(before.epoch) + 1;
        if let Some(jump) = self.jump.filter(|_| self.clock_is_behind(now_s)) {
            rise = rise.max(jump.div_ceil(JUMP_PER_SECOND));
        }
        let epoch = before.epoch.saturating_add(rise);
        let jump = self.jump.unwrap_or(rise.saturating_mul(JUMP_PER_SECOND));
        (ClusterId { epoch, ..before }, jump)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(founded_s: u64, epoch: u64, taken_s: u64) -> RestoreSource {
        RestoreSource {
            cluster: ClusterId {
                id: 1,
                epoch,
                founded_s,
            },
            taken_s,
            jump: None,
        }
    }

    /// Returns the time at which it is done, the epoch and the jump.
    fn restore(origin: RestoreSource, now: Duration) -> Result<(Duration, u64, u64), StorageError> {
        let now = now + origin.wait(now)?;
        let (cluster, jump) = origin.next(now.as_secs());
        Ok((now, cluster.epoch, jump))
    }

    #[test]
    fn a_second_restore_goes_past_the_first_unless_that_was_refused() {
        let (mut refused, mut done) = (0, 0);
        for origin in [
            origin(1000, 1, 1000),
            origin(1000, 9, 990),
            origin(1000, 1, 1012),
        ] {
            for now in (985_000..1_020_000).step_by(250).map(Duration::from_millis) {
                let Ok((now, epoch, jump)) = restore(origin, now) else {
                    refused += 1;
                    continue;
                };
                let (_, next_epoch, next_jump) = restore(origin, now).unwrap();
                assert!(
                    origin.cluster.epoch < epoch && epoch < next_epoch,
                    "{now:?}"
                );
                assert!(next_jump >= jump + JUMP_PER_SECOND, "{now:?}");
                done += 1;
            }
        }
        assert!(refused > 0 && done > 0);
    }

    #[test]
    fn with_a_clock_that_is_behind_the_given_jump_sets_the_epoch() {
        let given = |jump| {
            let origin = RestoreSource {
                jump: Some(jump),
                ..origin(5000, 1, 5000)
            };
            let (_, epoch, jump) = restore(origin, Duration::from_secs(1000)).unwrap();
            (epoch, jump)
        };
        assert_eq!(given(1), (2, 1));
        assert_eq!(given(7_000_000), (8, 7_000_000));
    }
}
