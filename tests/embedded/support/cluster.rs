//! Test-only conveniences for `TestCluster` and its clients.

use shardwright::Client;
use shardwright::client::{ClientOptions, LoadOptions, NewSegment, Store};
use shardwright::member::TestCluster;

use super::wait::TIMEOUT;

/// Every client that these methods return has a timeout of [`TIMEOUT`].
pub trait ClusterExt: Sized {
    /// A cluster with these settings, and a client of it.
    async fn configured(members: usize, settings: &[(&str, &str)]) -> (Self, Client);

    /// A cluster that places and releases almost at once, and a client of it.
    async fn quick(members: usize) -> (Self, Client) {
        let settings = [("join-window", "100ms"), ("release-delay", "100ms")];
        Self::configured(members, &settings).await
    }

    /// A gRPC client of all members.
    fn remote(&self) -> Client;
    /// A gRPC client that starts at one member, and discovers the others.
    fn remote_via(&self, index: usize) -> Client;
    /// A gRPC client that uses one member and no other.
    fn remote_only(&self, index: usize) -> Client;
    /// A member's in-process client.
    fn local(&self, index: usize) -> Client;
    fn local_store(&self, index: usize) -> Store;
    async fn follower(&self) -> usize;
    /// Kills the leader, and starts it again.
    async fn replace_leader(&mut self);
}

impl ClusterExt for TestCluster {
    async fn configured(members: usize, settings: &[(&str, &str)]) -> (Self, Client) {
        let cluster = Self::start(members).await.unwrap();
        let client = cluster.remote();
        client.set_config(settings).await.unwrap();
        (cluster, client)
    }

    fn remote(&self) -> Client {
        self.client().with_timeout(TIMEOUT)
    }

    fn remote_via(&self, index: usize) -> Client {
        let client = Client::new([&self.endpoints()[index]]).unwrap();
        client.with_timeout(TIMEOUT)
    }

    fn remote_only(&self, index: usize) -> Client {
        let options = ClientOptions::new([&self.endpoints()[index]]).discover(false);
        Client::with_options(options.timeout(TIMEOUT)).unwrap()
    }

    fn local(&self, index: usize) -> Client {
        self.member(index).client().with_timeout(TIMEOUT)
    }

    fn local_store(&self, index: usize) -> Store {
        self.member(index).store().with_timeout(TIMEOUT)
    }

    async fn follower(&self) -> usize {
        (self.leader().await + 1) % self.endpoints().len()
    }

    async fn replace_leader(&mut self) {
        let leader = self.leader().await;
        self.kill(leader).await;
        self.restart(leader).await.unwrap();
    }
}

/// Creates a collection with two segments in each channel.
pub async fn create(client: &Client, name: &str, channels: u32) {
    client.create_collection(name, channels).await.unwrap();
    let segments = (0..2 * channels).map(|n| NewSegment::new(format!("s{n}"), n % channels, 100));
    client
        .edit_segments(name, segments.collect(), vec![])
        .await
        .unwrap();
}

/// Loads a collection, and waits until the cluster has settled.
pub async fn load(client: &Client, name: &str, options: LoadOptions) {
    client.load_collection(name, options).await.unwrap();
    settle(client).await;
}

pub async fn settle(client: &Client) {
    client.wait(None, TIMEOUT).await.unwrap();
}
