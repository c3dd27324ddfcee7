//! Closed-loop load: each client sends its next call when the last is answered.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::common::etcd::RangeRequest;
use crate::common::etcd::kv_client::KvClient;
use crate::common::{Servers, millis, put, quantile};

const KEYS: u64 = 100_000;
const CONNECTIONS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Put,
    /// Linearizable, of one key.
    Get,
}

pub struct Run {
    pub rate: f64,
    pub p99_ms: f64,
}

/// Sends every call to `member`. Any error ends the benchmark.
pub async fn over_grpc(
    servers: &Servers,
    member: usize,
    call: Call,
    clients: usize,
    duration: Duration,
) -> Run {
    let connections: Vec<_> = (0..CONNECTIONS).map(|_| servers.connect(member)).collect();
    drive(clients, duration, move |client, key| {
        let mut kv = KvClient::new(connections[client % CONNECTIONS].clone());
        async move {
            match call {
                Call::Put => drop(kv.put(put(key)).await.unwrap()),
                Call::Get => {
                    drop(
                        kv.range(RangeRequest {
                            key: key.into(),
                            ..Default::default()
                        })
                        .await
                        .unwrap(),
                    );
                }
            }
        }
    })
    .await
}

/// Runs `call(client, key)` from `clients` tasks, on keys drawn at random.
pub async fn drive<F: Future<Output = ()> + Send>(
    clients: usize,
    duration: Duration,
    call: impl Fn(usize, String) -> F + Clone + Send + 'static,
) -> Run {
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for client in 0..clients {
        let call = call.clone();
        tasks.spawn(async move {
            let mut latencies = Vec::new();
            while start.elapsed() < duration {
                let (key, sent) = (rand::random_range(0..KEYS), Instant::now());
                call(client, format!("key/{key:08}")).await;
                latencies.push(millis(sent.elapsed()));
            }
            latencies
        });
    }
    let mut latencies = tasks.join_all().await.concat();
    let rate = latencies.len() as f64 / start.elapsed().as_secs_f64();
    Run {
        rate,
        p99_ms: quantile(&mut latencies, 0.99),
    }
}
