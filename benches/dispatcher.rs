//! Times the dispatcher's registration while it is idle, while a seek is stalled and while it delivers flat out.
//!
//!     cargo bench --bench dispatcher

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use shardwright::worker::dispatch::{
    Consumer, Dispatcher, DispatcherOptions, Entry, Record, Source,
};
use tokio::task::JoinSet;

const CHANNELS: u64 = 1000;
const REGISTRATIONS: usize = 100_000;
const MESSAGES_PER_CHANNEL: u64 = 5000;
/// A seek to before this position never returns.
const STALLED_BELOW: u64 = 1000;

/// An endless stream of messages for each channel in turn.
#[derive(Clone)]
struct Endless {
    channels: Vec<Bytes>,
    position: u64,
}

impl Source for Endless {
    type Consumer = Self;

    async fn seek(&self, position: u64) -> io::Result<Self> {
        if position < STALLED_BELOW {
            std::future::pending::<()>().await;
        }
        Ok(Self {
            position,
            ..self.clone()
        })
    }
}

impl Consumer for Endless {
    async fn read(&mut self) -> io::Result<Vec<Record>> {
        let record = |end: u64| {
            Record::new(
                end,
                Entry::message(
                    self.channels[(end % CHANNELS) as usize].clone(),
                    Bytes::from_static(&[0; 256]),
                ),
            )
        };
        let records = (1..=16_384).map(|n| record(self.position + n)).collect();
        self.position += 16_384;
        Ok(records)
    }
}

fn dispatcher() -> Dispatcher {
    Dispatcher::new(Endless {
        channels: (0..CHANNELS)
            .map(|channel| channel.to_string().into())
            .collect(),
        position: 0,
    })
}

fn read_every_channel(dispatcher: &Dispatcher, messages: u64) -> JoinSet<()> {
    let read = |channel: u64| {
        let mut subscription = dispatcher
            .register(channel.to_string(), STALLED_BELOW)
            .unwrap();
        async move {
            for _ in 0..messages {
                subscription.recv().await.unwrap();
            }
        }
    };
    (0..CHANNELS).map(read).collect()
}

/// Registers and drops a channel at a time, from a thread outside the runtime.
fn time_registration(case: &str, dispatcher: &Dispatcher) {
    let once = |_| {
        let start = Instant::now();
        drop(dispatcher.register("probe", 0).unwrap());
        start.elapsed()
    };
    let mut times: Vec<_> = (0..REGISTRATIONS).map(once).collect();
    times.sort();
    let at = |per_mille: usize| times[times.len() * per_mille / 1000];
    println!(
        "{case:<44} median {:>7.1?}   p99 {:>7.1?}   p99.9 {:>7.1?}",
        at(500),
        at(990),
        at(999)
    );
}

fn main() -> io::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let _inside = runtime.enter();

    println!("register and deregister, {REGISTRATIONS} times:");
    time_registration("idle", &dispatcher());

    let stalled = dispatcher();
    let _stuck = stalled.register("stuck", 0);
    while stalled.stats().consumers == 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
    time_registration("a seek is stalled", &stalled);
    // Until its patience has passed, the dispatcher would put new channels on the stalled consumer.
    std::thread::sleep(DispatcherOptions::default().patience);
    let mut readers = read_every_channel(&stalled, u64::MAX);
    while stalled.stats().consumers < 2 {
        std::thread::sleep(Duration::from_millis(1));
    }
    time_registration("a seek is stalled, and 1,000 channels read", &stalled);
    runtime.block_on(readers.shutdown());

    let (busy, start) = (dispatcher(), Instant::now());
    runtime.block_on(read_every_channel(&busy, MESSAGES_PER_CHANNEL).join_all());
    let rate = (CHANNELS * MESSAGES_PER_CHANNEL) as f64 / start.elapsed().as_secs_f64();
    println!(
        "delivery to {CHANNELS} channels: {:.1} million messages a second, {} seeks",
        rate / 1e6,
        busy.stats().seeks
    );
    Ok(())
}
