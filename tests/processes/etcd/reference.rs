//! A real etcd of one member.

use std::time::Duration;

use shardwright::testbed::start_etcd;

use super::proto::channel;
use super::proto::pb::RangeRequest;
use super::proto::pb::kv_client::KvClient;
use crate::harness::*;

pub struct Reference {
    processes: Cluster,
    _peer_ports: Vec<Port>,
}

impl Reference {
    /// Returns once it serves.
    pub async fn start() -> Self {
        let processes = Cluster::new(1);
        let _peer_ports = start_etcd(&processes, &["--unsafe-no-fsync"]).unwrap();
        let mut kv = KvClient::new(channel(&processes.address("m1")));
        let probe = RangeRequest {
            key: "k".into(),
            ..Default::default()
        };
        let responds = async {
            while kv.range(probe.clone()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let started = tokio::time::timeout(TIMEOUT, responds).await;
        started.expect("etcd did not start");
        Self {
            processes,
            _peer_ports,
        }
    }

    pub fn address(&self) -> String {
        self.processes.address("m1")
    }
}
