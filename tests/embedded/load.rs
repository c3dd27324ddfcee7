//! Declaring resources and reporting their use through the library.

use std::sync::Arc;

use parking_lot::Mutex;
use shardwright::client::{CollectionProperties, LoadOptions, NewSegment};
use shardwright::member::TestCluster;
use shardwright::worker::{Assignment, Handler, LoadError, Worker};
use shardwright::{ErrorKind, Kind};

use crate::support::{load, settle, until};

#[derive(Clone, Default)]
struct Segments(Arc<Mutex<Vec<Assignment>>>);

impl Handler for Segments {
    async fn load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        if assignment.kind == Kind::Segment {
            assignment.report(&[("memory", 3e12)])?;
            self.0.lock().push(assignment.clone());
        }
        Ok(())
    }

    async fn release(&self, _: &Assignment) {}
}

#[tokio::test]
async fn a_segments_report_replaces_its_expected_use_and_is_refused_once_it_is_released() {
    let cluster = TestCluster::start(1).await.unwrap();
    let (client, segments) = (cluster.client(), Segments::default());
    client.set_config(&[("join-window", "0s")]).await.unwrap();
    let node = Worker::builder("w1")
        .resource("cpu", 2.5)
        .resource("memory", 8e12);
    let _worker = node.start(&client, segments.clone()).unwrap();
    let properties = CollectionProperties::new().uses("cpu", 0.25);
    client
        .create_collection_with("books", 1, properties)
        .await
        .unwrap();
    let segment = NewSegment::new("s", 0, 10)
        .uses("memory", 1e9)
        .uses("cpu", 1.0);
    client
        .edit_segments("books", vec![segment], Vec::new())
        .await
        .unwrap();
    load(&client, "books", LoadOptions::new()).await;

    let used = async || {
        let node = client.nodes().await.unwrap().remove(0);
        ["cpu", "memory"].map(|name| node.resources[name].used.get())
    };
    until("the report", async || used().await == [1.5, 3e12]).await;
    let segment = segments.0.lock().remove(0);
    let refusal = |amount| segment.report(&[("memory", amount)]).unwrap_err().kind();
    assert_eq!(refusal(f64::NAN), ErrorKind::Invalid);

    client.release_collection("books").await.unwrap();
    settle(&client).await;
    assert_eq!(used().await, [0.25, 0.0]);
    assert_eq!(refusal(1.0), ErrorKind::NotFound);
    cluster.shutdown().await;
}
