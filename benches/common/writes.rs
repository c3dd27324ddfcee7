//! One client's small puts, which show how long other work holds up writes.

use std::fmt;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::etcd::kv_client::KvClient;
use super::etcd::put;
use super::servers::Servers;
use super::stats::{millis, quantile};

pub struct Writes {
    pub slowest_ms: f64,
    pub p99_ms: f64,
    pub failed: usize,
    pub elections: u64,
    pub over: Duration,
}

/// Measures the puts while `work` runs. They have a thread of their own, so `work` delays them only in the members.
pub async fn writes_during(servers: &Servers, work: impl Future<Output = ()>) -> Writes {
    let leader = format!("http://{}", servers.address(servers.leader().await));
    let (before, started) = (servers.term().await, Instant::now());
    let stop = CancellationToken::new();
    let stopped = stop.clone();
    let writer = tokio::task::spawn_blocking(move || write_until(leader, &stopped));
    work.await;
    stop.cancel();
    let (mut latencies, failed) = writer.await.unwrap();
    Writes {
        slowest_ms: quantile(&mut latencies, 1.0),
        p99_ms: quantile(&mut latencies, 0.99),
        failed,
        over: started.elapsed(),
        elections: servers.term().await - before,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn write_until(leader: String, stop: &CancellationToken) -> (Vec<f64>, usize) {
    let mut kv = KvClient::connect(leader).await.unwrap();
    let (mut latencies, mut failed) = (Vec::new(), 0);
    loop {
        let sent = Instant::now();
        failed += usize::from(kv.put(put("probe".into())).await.is_err());
        latencies.push(millis(sent.elapsed()));
        if stop.is_cancelled() {
            return (latencies, failed);
        }
        sleep(Duration::from_millis(2)).await;
    }
}

impl fmt::Display for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.0} ms (p99 {:.0} ms) over {:.1?}; {} failed, {} elections",
            self.slowest_ms, self.p99_ms, self.over, self.failed, self.elections
        )
    }
}
