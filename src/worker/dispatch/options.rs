//! The dispatcher's options and statistics.

use std::time::Duration;

/// How a [`Dispatcher`](super::Dispatcher) trades memory and consumers against delay.
///
/// ```
/// let mut options = shardwright::worker::dispatch::DispatcherOptions::default();
/// options.queue = 64;
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DispatcherOptions {
    /// Records queued for one channel, at most. Default: 1,024.
    pub queue: usize,
    /// A channel whose queue is full, and hasn't been empty for this long, is split off. Default: 200 ms.
    pub patience: Duration,
    /// Channels that need a new consumer within this time of each other share it. Default: 20 ms.
    pub gather: Duration,
    /// Consumers open at once, at most. Further channels that are behind wait for one. Default: 8, and at least 2.
    pub max_consumers: usize,
    /// Subscriptions at once, at most. Default: 1,000,000.
    pub max_channels: usize,
}

impl Default for DispatcherOptions {
    fn default() -> Self {
        Self {
            queue: 1024,
            patience: Duration::from_millis(200),
            gather: Duration::from_millis(20),
            max_consumers: 8,
            max_channels: 1_000_000,
        }
    }
}

/// What a [`Dispatcher`](super::Dispatcher) is doing, and has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DispatcherStats {
    /// Subscriptions now.
    pub channels: usize,
    /// Those of them that are not on the consumer that is furthest ahead.
    pub behind: usize,
    /// Consumers open or opening now.
    pub consumers: usize,
    /// Consumers ever opened.
    pub seeks: u64,
    /// Times that a slow channel was split off.
    pub splits: u64,
    /// Times that two consumers met and became one.
    pub merges: u64,
}
