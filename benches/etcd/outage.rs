//! The longest pause in acknowledged writes around the end of a leader.

use std::time::{Duration, Instant};

use shardwright::testbed::Signal;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::common::etcd::kv_client::KvClient;
use crate::common::{Servers, millis, put, quantile};

const TRIALS: usize = 3;
/// A put goes out this often whether or not earlier ones were answered, so that the result measures
/// the cluster and not a client's timeout.
const EVERY: Duration = Duration::from_millis(5);
/// How long writes must flow again before the outage counts as over.
const STEADY: usize = 100;

pub async fn median_ms(servers: Servers, signal: Signal) -> f64 {
    let mut outages = Vec::new();
    for _ in 0..TRIALS {
        let leader = servers.leader().await;
        outages.push(trial(&servers, leader, signal).await);
        servers.restart(leader).await;
        sleep(Duration::from_secs(2)).await;
    }
    quantile(&mut outages, 0.5)
}

async fn trial(servers: &Servers, leader: usize, signal: Signal) -> f64 {
    let kv = KvClient::new(servers.connect((leader + 1) % 3));
    let (acknowledge, mut acknowledged) = mpsc::channel(1_024);
    let mut writer = JoinSet::new();
    writer.spawn(async move {
        let mut ticks = interval(EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (mut kv, acknowledge, sent) = (kv.clone(), acknowledge.clone(), Instant::now());
            tokio::spawn(timeout(Duration::from_secs(1), async move {
                if kv.put(put("outage".into())).await.is_ok() {
                    let _ = acknowledge.send((sent, Instant::now())).await;
                }
            }));
        }
    });

    let mut next = async || {
        let response = timeout(Duration::from_secs(30), acknowledged.recv()).await;
        response.expect("writes did not resume").unwrap()
    };
    let mut last = Instant::now();
    for _ in 0..STEADY {
        last = next().await.1;
    }
    let ended = Instant::now();
    servers.signal(leader, signal);
    let (mut longest, mut since_gap) = (Duration::ZERO, 0);
    while since_gap < STEADY || ended.elapsed() < Duration::from_secs(1) {
        let (sent, answered) = next().await;
        longest = longest.max(answered - last);
        since_gap += usize::from(sent > ended);
        last = answered;
    }
    millis(longest)
}
