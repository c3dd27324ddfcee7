//! The stream's timing: when to open one, when to send a heartbeat, and when to give it up.

use std::time::Duration;

const HEARTBEATS_PER_LEASE: u32 = 5;
/// After the first unanswered heartbeat, this leaves time to try two more members within the lease.
const PATIENCES_PER_LEASE: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(10);
/// After this many hellos in a row without an answer, the leader counts as slow rather than gone.
const UNANSWERED_UNTIL_SLOW: u32 = 16;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Down {
        retry_at: Duration,
    },
    /// `Hello` is out.
    Greeting {
        give_up_at: Duration,
    },
    Up {
        heartbeat_at: Duration,
        give_up_at: Option<Duration>,
    },
    /// The stream is kept only for a `Goodbye`, and none follows it.
    Parting,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    Connect,
    Heartbeat,
    GiveUp,
}

#[derive(Clone, Debug)]
pub(super) struct Link {
    state: State,
    /// The length of the last renewal; before the first, the cluster's default.
    pub lease: Duration,
    /// Streams lost since the last renewal that a heartbeat earned.
    failures: u32,
    /// Hellos in a row that were given up without an answer.
    unanswered: u32,
    /// Keeps nodes that lost their streams together from retrying together.
    jitter: u32,
}

impl Link {
    pub fn new(now: Duration, seed: u64) -> Self {
        Self {
            state: State::Down { retry_at: now },
            lease: 5 * SECOND,
            failures: 0,
            unanswered: 0,
            jitter: (seed % 64) as u32,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Down { .. } | State::Ended)
    }

    pub fn is_greeting(&self) -> bool {
        matches!(self.state, State::Greeting { .. })
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. })
    }

    pub fn is_parting(&self) -> bool {
        self.state == State::Parting
    }

    pub fn is_ended(&self) -> bool {
        self.state == State::Ended
    }

    pub fn patience(&self) -> Duration {
        self.lease / PATIENCES_PER_LEASE
    }

    pub fn next(&self) -> Option<(Duration, Due)> {
        match self.state {
            State::Down { retry_at } => Some((retry_at, Due::Connect)),
            State::Greeting { give_up_at } => Some((give_up_at, Due::GiveUp)),
            State::Up {
                heartbeat_at,
                give_up_at: Some(at),
            } if at <= heartbeat_at => Some((at, Due::GiveUp)),
            State::Up { heartbeat_at, .. } => Some((heartbeat_at, Due::Heartbeat)),
            State::Parting | State::Ended => None,
        }
    }

    pub fn greeted(&mut self, now: Duration, leased: bool) {
        // With no lease to save, haste only adds to the load of a leader that is slow to answer.
        let unhurried = SECOND * (1 + self.failures.min(4));
        let wait = if leased {
            self.patience()
        } else if self.unanswered < UNANSWERED_UNTIL_SLOW {
            // If the member has died, the next leader waits only one lease before it declares us dead.
            unhurried.min(self.lease - self.patience())
        } else {
            unhurried
        };
        self.state = State::Greeting {
            give_up_at: now + wait,
        };
    }

    pub fn welcomed(&mut self, greeted_at: Duration) {
        self.state = State::Up {
            heartbeat_at: greeted_at + self.lease / HEARTBEATS_PER_LEASE,
            give_up_at: None,
        };
    }

    pub fn sent_heartbeat(&mut self, now: Duration) {
        if let State::Up { give_up_at, .. } = self.state {
            let give_up_at = give_up_at.or(Some(now + self.patience()));
            self.state = State::Up {
                heartbeat_at: now + self.lease / HEARTBEATS_PER_LEASE,
                give_up_at,
            };
        }
    }

    pub fn renewed(&mut self, asked_at: Duration) {
        if let State::Up { heartbeat_at, .. } = self.state {
            // The lease may just have been shortened.
            let heartbeat_at = heartbeat_at.min(asked_at + self.lease / HEARTBEATS_PER_LEASE);
            self.state = State::Up {
                heartbeat_at,
                give_up_at: None,
            };
            self.failures = 0;
        }
    }

    /// Commands are arriving, so the renewal is queued behind them, and another stream would be no quicker.
    pub fn heard(&mut self, now: Duration) {
        let patience = self.patience();
        if let State::Up {
            give_up_at: Some(at),
            ..
        } = &mut self.state
        {
            *at = now + patience;
        }
    }

    pub fn lost(&mut self, now: Duration, leased: bool) {
        if matches!(self.state, State::Parting | State::Ended) {
            self.state = State::Ended;
            return;
        }
        self.unanswered = match self.state {
            State::Greeting { give_up_at } if give_up_at <= now => {
                self.unanswered.saturating_add(1)
            }
            _ => 0,
        };
        let longest = if leased {
            SECOND.min(self.lease / 20)
        } else {
            (SECOND / 2).min(self.lease / 10)
        };
        let backoff = longest.min(FIRST_RETRY * ((1 << self.failures.min(8)) - 1));
        self.state = State::Down {
            retry_at: now + backoff * (64 + self.jitter) / 128,
        };
        self.failures = self.failures.saturating_add(1);
    }

    pub fn part(&mut self) {
        self.state = if self.is_open() {
            State::Parting
        } else {
            State::Ended
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time from each hello to the next, when none is answered.
    fn pauses(link: &mut Link) -> impl Iterator<Item = Duration> {
        std::iter::repeat_with(|| {
            let (hello_at, _) = link.next().unwrap();
            link.greeted(hello_at, false);
            link.lost(link.next().unwrap().0, false);
            link.next().unwrap().0 - hello_at
        })
    }

    #[test]
    fn a_node_without_a_lease_leaves_a_silent_member_within_a_lease_until_the_leader_seems_slow() {
        let mut link = Link::new(Duration::ZERO, 63);
        link.lease = SECOND;
        let pauses = Vec::from_iter(pauses(&mut link).take(20));
        assert!(
            pauses[..16].iter().all(|&pause| pause < SECOND),
            "{pauses:?}"
        );
        assert!(
            pauses[16..].iter().all(|&pause| pause > 5 * SECOND),
            "{pauses:?}"
        );
    }
}
