//! The whole dispatcher on simulated time, over a source in memory whose seeks can be made to hang or fail.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::worker::dispatch::*;

/// The record at index `n` ends at `n + 1`.
#[derive(Clone, Default)]
struct Stream {
    entries: watch::Sender<Vec<Entry>>,
    /// Each open consumer holds a clone.
    open: Arc<()>,
    seeks_hang_below: Arc<AtomicU64>,
    expired_below: Arc<AtomicU64>,
    failing_reads: Arc<AtomicUsize>,
}

struct StreamConsumer {
    entries: watch::Receiver<Vec<Entry>>,
    next: usize,
    failing_reads: Arc<AtomicUsize>,
    _open: Arc<()>,
}

impl Source for Stream {
    type Consumer = StreamConsumer;

    async fn seek(&self, position: u64) -> io::Result<StreamConsumer> {
        if position < self.seeks_hang_below.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        if position < self.expired_below.load(SeqCst) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "expired"));
        }
        // Like a broker that can only seek to the start of a batch.
        let next = position as usize / 4 * 4;
        let (failing_reads, _open) = (self.failing_reads.clone(), Arc::clone(&self.open));
        Ok(StreamConsumer {
            entries: self.entries.subscribe(),
            next,
            failing_reads,
            _open,
        })
    }
}

impl Consumer for StreamConsumer {
    async fn read(&mut self) -> io::Result<Vec<Record>> {
        let more = self.entries.wait_for(|entries| entries.len() > self.next);
        let entries = more.await.map_err(io::Error::other)?;
        if self.failing_reads.load(SeqCst) > 0 {
            self.failing_reads.fetch_sub(1, SeqCst);
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let records = entries.iter().zip(1..).skip(self.next).take(64);
        let records = Vec::from_iter(records.map(|(entry, end)| Record::new(end, entry.clone())));
        self.next += records.len();
        Ok(records)
    }
}

impl Stream {
    fn tick(&self, count: u64) {
        self.entries
            .send_modify(|entries| entries.extend((0..count).map(Entry::Tick)));
    }
}

async fn expect_ends(subscription: &mut Subscription, ends: impl IntoIterator<Item = u64>) {
    for end in ends {
        let record = timeout(Duration::from_secs(60), subscription.recv()).await;
        assert_eq!(record.expect("no record came").unwrap().end, end);
    }
}

async fn expect_on_all(subscriptions: &mut [Subscription], ends: RangeInclusive<u64>) {
    let each = subscriptions.iter_mut();
    futures::future::join_all(each.map(|one| expect_ends(one, ends.clone()))).await;
}

async fn idle() {
    sleep(Duration::from_secs(10)).await;
}

fn with_queue(stream: &Stream, queue: usize) -> Dispatcher {
    let options = DispatcherOptions {
        queue,
        ..DispatcherOptions::default()
    };
    Dispatcher::with_options(stream.clone(), options)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_channels_from_different_positions_settle_to_one_consumer() {
    let stream = Stream::default();
    stream.entries.send_modify(|entries| {
        entries.extend((0..3000).map(|n| Entry::message((n % 1000).to_string(), "")))
    });
    stream.tick(1);
    let dispatcher = with_queue(&stream, 16);
    let mut readers = Vec::new();
    for channel in 0..1000u64 {
        // Ten batches, each from further back than the last.
        let from = 2999 - channel * 3;
        let mut subscription = dispatcher.register(channel.to_string(), from).unwrap();
        let ends = [channel + 1, channel + 1001, channel + 2001, 3001, 3002]
            .into_iter()
            .filter(move |end| *end > from);
        readers.push(tokio::spawn(async move {
            expect_ends(&mut subscription, ends).await;
            subscription
        }));
        if channel % 100 == 99 {
            sleep(Duration::from_secs(1)).await;
        }
    }
    stream.tick(1);
    let subscriptions = futures::future::try_join_all(readers).await.unwrap();
    idle().await;
    let stats = dispatcher.stats();
    assert_eq!((stats.channels, stats.behind), (1000, 0));
    assert_eq!((stats.consumers, stats.seeks), (1, 10));
    // The test and the dispatcher each hold one.
    assert_eq!(Arc::strong_count(&stream.open) - 2, 1);

    drop(subscriptions);
    idle().await;
    assert_eq!(dispatcher.stats().channels, 0);
    assert_eq!(Arc::strong_count(&stream.open) - 2, 0);
}

#[tokio::test(start_paused = true)]
async fn stalled_channels_delay_the_others_only_until_they_are_split_off_and_later_merge_back() {
    let stream = Stream::default();
    let dispatcher = with_queue(&stream, 16);
    let mut others: Vec<_> = (0..1000)
        .map(|channel| dispatcher.register(channel.to_string(), 0).unwrap())
        .collect();
    let mut stalled = others.split_off(997);
    idle().await;

    let start = Instant::now();
    stream.tick(100);
    expect_on_all(&mut others, 1..=100).await;
    assert_eq!(start.elapsed(), DispatcherOptions::default().patience);
    let stats = dispatcher.stats();
    assert_eq!((stats.splits, stats.behind), (3, 3));

    let start = Instant::now();
    stream.tick(100);
    expect_on_all(&mut others, 101..=200).await;
    assert_eq!(start.elapsed(), Duration::ZERO);

    expect_on_all(&mut stalled, 1..=200).await;
    let stats = dispatcher.stats();
    assert_eq!((stats.behind, stats.consumers), (0, 1));
    assert_eq!((stats.seeks, stats.merges), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_seek_that_hangs_delays_no_other_channel() {
    let stream = Stream::default();
    stream.tick(100);
    stream.seeks_hang_below.store(10, SeqCst);
    let dispatcher = Dispatcher::new(stream.clone());
    let mut stuck = dispatcher.register("stuck", 0).unwrap();
    idle().await;

    let mut later = dispatcher.register("later", 50).unwrap();
    expect_ends(&mut later, 51..=100).await;
    assert_eq!(stuck.try_recv(), Ok(None));
    drop(stuck);
    idle().await;
    assert_eq!(dispatcher.stats().consumers, 1);
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_costs_no_gap_and_no_repeat() {
    let stream = Stream::default();
    let dispatcher = Dispatcher::new(stream.clone());
    let mut channel = dispatcher.register("a", 0).unwrap();
    stream.tick(7);
    expect_ends(&mut channel, 1..=7).await;
    stream.failing_reads.store(5, SeqCst);
    stream.tick(7);
    expect_ends(&mut channel, 8..=14).await;
    assert_eq!(stream.failing_reads.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn an_expired_position_fails_only_the_channel_that_needs_it() {
    let stream = Stream::default();
    stream.tick(30);
    stream.expired_below.store(10, SeqCst);
    let dispatcher = Dispatcher::new(stream.clone());
    let mut old = dispatcher.register("old", 3).unwrap();
    let mut recent = dispatcher.register("recent", 20).unwrap();
    let (position, cause) = (3, "expired".into());
    let unreadable = DispatchError::Unreadable { position, cause };
    assert_eq!(old.recv().await, Err(unreadable));
    expect_ends(&mut recent, 21..=30).await;
}

#[tokio::test(start_paused = true)]
async fn registration_past_the_limit_is_refused_and_a_dropped_dispatcher_ends_its_subscriptions() {
    let options = DispatcherOptions {
        max_channels: 1,
        ..DispatcherOptions::default()
    };
    let dispatcher = Dispatcher::with_options(Stream::default(), options);
    let first = dispatcher.register("a", 0).unwrap();
    let refused = dispatcher.register("b", 0).unwrap_err();
    assert_eq!(refused, DispatchError::Full(1));
    drop(first);
    idle().await;
    let mut second = dispatcher.register("b", 0).unwrap();
    drop(dispatcher);
    assert_eq!(second.recv().await, Err(DispatchError::Stopped));
}
