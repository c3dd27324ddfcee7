//! Measures running members from outside.

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::common::etcd::kv_client::KvClient;
use crate::common::{Servers, put};

pub const TIMEOUT: Duration = Duration::from_secs(300);
/// The unit of the CPU times under `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The share of a core that the leader uses, and the entries that it adds to the log.
pub async fn idle(servers: &Servers, duration: Duration) -> (f64, u64) {
    let leader = servers.leader().await;
    let sample = async || {
        let stat = servers.proc_file(leader, "stat");
        let user_and_system = stat.split_whitespace().skip(13).take(2);
        let ticks: f64 = user_and_system
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum();
        (
            ticks / TICKS_PER_SECOND,
            servers.status(leader).await.unwrap().raft_index,
        )
    };
    let before = sample().await;
    sleep(duration).await;
    let after = sample().await;
    (
        (after.0 - before.0) / duration.as_secs_f64(),
        after.1 - before.1,
    )
}

/// Fills the log with large values until every member has written a snapshot.
pub async fn force_snapshots(servers: &Servers) {
    let taken = async |member| {
        let metrics = get(servers, member, "/metrics").await.unwrap();
        let mut lines = metrics.lines();
        let line = lines.find(|line| line.starts_with("shardwright_snapshots_total"));
        line.unwrap().to_owned()
    };
    let before = [taken(0).await, taken(1).await, taken(2).await];
    let mut kv = KvClient::new(servers.connect(servers.leader().await));
    let mut filler = put("filler".into());
    filler.value = vec![b'v'; 64 << 10].into();
    let started = Instant::now();
    for (member, before) in before.into_iter().enumerate() {
        while taken(member).await == before {
            assert!(started.elapsed() < TIMEOUT, "no snapshot was taken");
            for _ in 0..16 {
                kv.put(filler.clone()).await.unwrap();
                sleep(Duration::from_millis(10)).await;
            }
        }
    }
    // The log is purged after the snapshot.
    sleep(Duration::from_secs(2)).await;
}

/// Starts a killed member again, and returns how long `/readyz` then takes to pass.
pub async fn restart(servers: &Servers, member: usize) -> Duration {
    servers.restart(member).await;
    let started = Instant::now();
    while !get(servers, member, "/readyz")
        .await
        .is_ok_and(|response| response.split(' ').nth(1) == Some("200"))
    {
        assert!(started.elapsed() < TIMEOUT, "the member never became ready");
        sleep(Duration::from_millis(20)).await;
    }
    started.elapsed()
}

/// The whole HTTP response, head included.
async fn get(servers: &Servers, member: usize, path: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(servers.address(member)).await?;
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await.map(|_| response)
}
