//! Two producers, and a client that checks every sum against what they have appended.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardwright::Client;
use shardwright::client::channel_of;

use super::example::logs::{Logs, Posting};
use super::example::{self, COLLECTION};
use crate::harness::*;

const ACCOUNTS_PER_CHANNEL: u32 = 3;

/// An account's sum, counted just before and just after each append. Amounts are positive.
#[derive(Default)]
struct Account {
    begun: AtomicI64,
    appended: AtomicI64,
}

/// What became of the queries.
#[derive(Default)]
pub struct Tally {
    pub exact: usize,
    pub failed: Vec<String>,
    pub slowest: Duration,
}

#[derive(Default)]
struct Shared {
    accounts: Vec<Account>,
    tally: Mutex<Tally>,
    wrong: Mutex<Vec<String>>,
    stop_producing: AtomicBool,
    stop_querying: AtomicBool,
}

pub struct Workload {
    shared: Arc<Shared>,
    producers: Vec<JoinHandle<()>>,
    client: Option<JoinHandle<()>>,
}

impl Workload {
    pub fn start(cluster: &Cluster, channels: u32) -> Self {
        let accounts = (0..channels * ACCOUNTS_PER_CHANNEL).map(|_| Account::default());
        let shared = Arc::new(Shared {
            accounts: accounts.collect(),
            ..Shared::default()
        });
        let logs = || Logs::open(&cluster.path("data")).unwrap();
        let producers = [(); 2].map(|()| {
            let (logs, shared) = (logs(), shared.clone());
            thread::spawn(move || produce(&logs, channels, &shared))
        });
        let (endpoints, logs, theirs) = (cluster.endpoints(), logs(), shared.clone());
        let client = thread::spawn(move || block_on(query(endpoints, &logs, &theirs)));
        Self {
            shared,
            producers: producers.into(),
            client: Some(client),
        }
    }

    /// From here on, only one answer is right for each account.
    pub fn stop_producing(&mut self) {
        self.shared.stop_producing.store(true, SeqCst);
        for producer in self.producers.drain(..) {
            producer.join().unwrap();
        }
    }

    /// Returns the tally, and starts another.
    pub fn take_tally(&self) -> Tally {
        std::mem::take(&mut *self.shared.tally.lock())
    }

    /// Waits until every account has been queried again, and checks the sums.
    #[track_caller]
    pub fn expect_exact_answers(&self, after: &str) {
        let shared = &self.shared;
        let wanted = shared.tally.lock().exact + shared.accounts.len();
        until("more answers", || {
            shared.tally.lock().exact > wanted || !shared.wrong.lock().is_empty()
        });
        assert_eq!(*shared.wrong.lock(), [""; 0], "after {after}");
    }

    #[track_caller]
    pub fn expect_no_failure(&self, after: &str) {
        self.expect_exact_answers(after);
        assert_eq!(self.shared.tally.lock().failed, [""; 0], "after {after}");
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.shared.stop_producing.store(true, SeqCst);
        self.shared.stop_querying.store(true, SeqCst);
        for thread in self.producers.drain(..).chain(self.client.take()) {
            assert!(thread.join().is_ok() || thread::panicking());
        }
    }
}

fn produce(logs: &Logs, channels: u32, shared: &Shared) {
    let mut producer = logs.producer().unwrap();
    for ((number, sums), amount) in shared.accounts.iter().enumerate().cycle().zip(1..) {
        if shared.stop_producing.load(SeqCst) {
            return;
        }
        let account = number.to_string();
        let channel = channel_of(account.as_bytes(), channels);
        sums.begun.fetch_add(amount, SeqCst);
        producer
            .append(channel, &Posting { account, amount })
            .unwrap();
        sums.appended.fetch_add(amount, SeqCst);
        thread::sleep(Duration::from_millis(15));
    }
}

async fn query(endpoints: Vec<String>, logs: &Logs, shared: &Shared) {
    let client = Client::new(endpoints).unwrap();
    let router = client.router(COLLECTION).await.unwrap();
    for (account, sums) in shared.accounts.iter().enumerate().cycle() {
        if shared.stop_querying.load(SeqCst) {
            return;
        }
        let (least, start) = (i128::from(sums.appended.load(SeqCst)), Instant::now());
        let answer = example::query::sum(&router, logs, &account.to_string()).await;
        let bounds = least..=i128::from(sums.begun.load(SeqCst));
        {
            let mut tally = shared.tally.lock();
            tally.slowest = tally.slowest.max(start.elapsed());
            match answer {
                Ok(sum) if bounds.contains(&sum) => tally.exact += 1,
                Ok(sum) => {
                    let message = format!("account {account}: {sum} is not in {bounds:?}");
                    shared.wrong.lock().push(message);
                }
                Err(error) => tally.failed.push(format!("at {}: {error:#}", now_ms())),
            }
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
