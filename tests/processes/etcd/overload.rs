//! Large requests and responses on members with the smallest memory budget, of which clients get 32 MiB.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;

use super::proto::pb::kv_client::KvClient;
use super::proto::pb::*;
use super::streams::{WatchStream, every_key};
use crate::harness::*;

const MIB: usize = 1 << 20;

/// A client of one member, on one connection.
struct Client {
    channel: Channel,
    monitor: RawClient,
    runtime: Runtime,
}

fn start(members: usize) -> Cluster {
    Cluster::start_with(members, "--memory-budget 128MiB")
}

fn put(key: impl Into<Bytes>, value: &Bytes) -> PutRequest {
    PutRequest {
        key: key.into(),
        value: value.clone(),
        ..Default::default()
    }
}

fn large_values() -> RangeRequest {
    RangeRequest {
        key: "large/".into(),
        range_end: "large0".into(),
        ..Default::default()
    }
}

fn prefix(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes()].concat()
}

impl Client {
    fn new(cluster: &Cluster, member: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{}", cluster.address(member)));
        let endpoint = endpoint.unwrap().initial_stream_window_size(64 << 10);
        let channel = runtime.block_on(endpoint.connect()).unwrap();
        Self {
            channel,
            monitor: cluster.http(member),
            runtime,
        }
    }

    fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let limited = async { tokio::time::timeout(TIMEOUT, work).await };
        self.runtime.block_on(limited).unwrap()
    }

    fn metric(&self, series: &str) -> usize {
        self.monitor.metrics()[series] as usize
    }

    fn used(&self, pool: &str) -> usize {
        self.metric(&format!("client_memory_bytes{{pool=\"{pool}\"}}"))
    }

    fn fill(&self, megabytes: usize) {
        let value = Bytes::from(vec![7; MIB]);
        for n in 0..megabytes {
            self.run(self.kv().put(put(format!("large/{n}"), &value)))
                .unwrap();
        }
    }

    #[track_caller]
    fn wait_for_empty_pools(&self, pools: &[&str]) {
        until("all memory to be freed", || {
            pools.iter().all(|pool| self.used(pool) == 0)
        });
    }

    fn assert_small_calls_pass(&self) {
        self.run(self.kv().put(put("small", &"v".into()))).unwrap();
        let get = RangeRequest {
            key: "small".into(),
            ..Default::default()
        };
        assert_eq!(self.run(self.kv().range(get)).unwrap().get_ref().count, 1);
    }

    /// Makes a call, and returns its response with the body unread.
    fn send(
        &self,
        path: &str,
        body: axum::body::Body,
    ) -> impl Future<Output = http::Response<Body>> + use<> {
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let request = request.body(Body::new(body)).unwrap();
        self.channel.clone().oneshot(request).map(Result::unwrap)
    }

    fn leave_unread(&self, path: &str, message: impl Message) -> Body {
        let request = [prefix(message.encoded_len()), message.encode_to_vec()].concat();
        self.run(self.send(path, request.into())).into_body()
    }

    /// Reads the rest of a response, and says whether it is complete.
    fn is_whole(&self, body: Body) -> bool {
        let rest = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX);
        self.run(rest).is_ok()
    }
}

#[test]
fn large_puts_through_a_follower_wait_their_turn_and_each_is_applied_once() {
    let cluster = Cluster::start_with(3, "--memory-budget 128MiB --election-timeout 2s");
    let client = Client::new(&cluster, &cluster.followers()[0]);
    let value = Bytes::from(vec![7; MIB / 4]);
    let puts = (0..64).map(|n| {
        let (mut kv, put) = (client.kv(), put(format!("large/{n}"), &value));
        client.runtime.spawn(async move { kv.put(put).await })
    });
    let puts: Vec<_> = puts.collect();
    until("the puts", || {
        assert!(client.used("requests") <= 6 * MIB);
        puts.iter().all(|put| put.is_finished())
    });
    for put in client.run(join_all(puts)) {
        put.unwrap().unwrap();
    }

    // The leader builds this large response, and the follower relays all of it.
    let RangeRequest { key, range_end, .. } = large_values();
    let delete = DeleteRangeRequest {
        key,
        range_end,
        prev_kv: true,
    };
    let deleted = client
        .run(client.kv().delete_range(delete))
        .unwrap()
        .into_inner();
    assert_eq!(deleted.prev_kvs.len(), 64);
    assert!(
        deleted
            .prev_kvs
            .iter()
            .all(|kv| kv.version == 1 && kv.value == value)
    );
    client.wait_for_empty_pools(&["requests", "queued", "large_answers"]);
}

#[test]
fn the_library_sends_a_refused_put_again_until_it_is_applied_once() {
    let cluster = start(1);
    let client = Client::new(&cluster, &cluster.leader());
    // One upload that stalls takes the whole pool, so the puts behind it overflow the queue.
    let stalled = stream::iter([Ok::<_, Status>(prefix(3 * MIB / 2))]).chain(stream::pending());
    let stalled = client.send(
        "/etcdserverpb.KV/Put",
        axum::body::Body::from_stream(stalled),
    );
    let stalled = client.runtime.spawn(stalled);
    until("the upload to be charged", || {
        client.used("requests") == 6 * MIB
    });
    let store = cluster.client().store();
    let puts = (0..120).map(|n| {
        let store = store.clone();
        client
            .runtime
            .spawn(async move { store.put(format!("large/{n}"), vec![7; 40 << 10]).await })
    });
    let puts: Vec<_> = puts.collect();
    until("a refusal", || {
        client.metric("requests_refused_total{reason=\"overloaded\"}") > 0
    });
    stalled.abort();
    for put in client.run(join_all(puts)) {
        put.unwrap().unwrap();
    }
    let stored = client
        .run(client.kv().range(large_values()))
        .unwrap()
        .into_inner()
        .kvs;
    assert_eq!(
        stored.iter().map(|kv| kv.version).collect::<Vec<_>>(),
        [1; 120]
    );
}

#[test]
fn large_requests_past_the_queue_are_refused_unread_and_small_ones_pass_them() {
    let cluster = start(1);
    let client = Client::new(&cluster, &cluster.leader());
    // Each announces a megabyte, and sends as much of it as its window allows.
    let upload = |_| {
        let begun = Bytes::from([prefix(MIB), vec![0; 100 << 10]].concat());
        let body = stream::iter([Ok::<_, Status>(begun)]).chain(stream::pending());
        let response = client.send("/etcdserverpb.KV/Put", axum::body::Body::from_stream(body));
        client.runtime.spawn(response)
    };
    let mut uploads: FuturesUnordered<_> = (0..120).map(upload).collect();
    let refused = client.run(uploads.next()).unwrap().unwrap();
    let refused = Status::from_header_map(refused.headers()).unwrap();
    assert_eq!(refused.code(), Code::ResourceExhausted);
    assert_eq!(refused.message(), "etcdserver: too many requests");
    assert!(client.metric("requests_refused_total{reason=\"overloaded\"}") > 0);

    client.assert_small_calls_pass();
    assert!(client.metric("client_memory_waiting{pool=\"requests\"}") > 90);
    assert!(client.used("requests") <= 4 * MIB);
    assert!(client.used("queued") <= 8 * MIB);
    until("the upload that stalled to be ended", || {
        client.metric("requests_stalled_total") > 0
    });
    uploads.iter().for_each(|upload| upload.abort());
    client.wait_for_empty_pools(&["requests", "queued"]);
}

#[test]
fn a_response_is_charged_until_it_is_read_and_a_stalled_reader_is_evicted() {
    let cluster = start(1);
    let client = Client::new(&cluster, &cluster.leader());
    client.fill(8);
    let unread = client.leave_unread("/etcdserverpb.KV/Range", large_values());
    assert_eq!(client.used("large_answers") / MIB, 8);
    client.assert_small_calls_pass();

    // Only one of them fits.
    let second = client.run(client.kv().range(large_values())).unwrap();
    assert_eq!(second.get_ref().kvs.len(), 8);
    assert_eq!(client.metric("requests_stalled_total"), 1);
    assert!(!client.is_whole(unread));
    client.wait_for_empty_pools(&["large_answers"]);
}

#[test]
fn a_response_that_can_never_fit_is_refused_before_its_write_is_applied() {
    let cluster = start(1);
    let client = Client::new(&cluster, &cluster.leader());
    client.fill(8);
    let op = |request| RequestOp {
        request: Some(request),
    };
    let mut success = vec![op(request_op::Request::RequestRange(large_values())); 4];
    success.push(op(request_op::Request::RequestPut(put(
        "large/more",
        &"v".into(),
    ))));
    let txn = TxnRequest {
        success,
        ..Default::default()
    };
    let refused = client.run(client.kv().txn(txn)).unwrap_err();
    assert!(refused.message().contains("--memory-budget"), "{refused}");
    let count = RangeRequest {
        count_only: true,
        ..large_values()
    };
    let response = client.run(client.kv().range(count)).unwrap();
    assert_eq!(response.get_ref().count, 8);
}

#[test]
fn a_listing_whose_reader_has_stalled_is_ended_and_never_looks_whole() {
    let cluster = start(1);
    cluster.run("collection create books --channels 1");
    let line = |n| format!("{{\"id\": \"{n:0120}\", \"channel\": 0, \"rows\": 1}}\n");
    cluster.write("segments.jsonl", String::from_iter((0..5000).map(line)));
    cluster.run("segment add books --file segments.jsonl");
    let client = Client::new(&cluster, &cluster.leader());
    // A string is encoded as a message's first field.
    let unread = client.leave_unread("/shardwright.v1.Placement/ListSegments", "books".to_owned());
    until("the listing to be charged", || client.used("listings") > 0);
    until("the listing to be ended", || {
        std::thread::sleep(Duration::from_millis(200));
        client.metric("clients_open{kind=\"streams\"}") == 0
    });
    assert!(!client.is_whole(unread));
    client.wait_for_empty_pools(&["listings", "answers"]);
    assert_eq!(rows(&cluster.json("segment list books")).len(), 5000);
}

#[test]
fn watchers_get_a_large_value_in_turn_and_then_hold_no_copy_of_it() {
    let cluster = start(1);
    let client = Client::new(&cluster, &cluster.leader());
    let open = |_| WatchStream::open(client.channel.clone(), every_key());
    let watchers = client.run(join_all((0..16).map(open)));
    let receive = |mut watcher: WatchStream| {
        client
            .runtime
            .spawn(async move { (watcher.next().await.unwrap(), watcher) })
    };
    let receiving: Vec<_> = watchers.into_iter().map(receive).collect();
    client.fill(1);
    until("the watchers", || {
        assert!(client.used("answers") <= 4 * MIB);
        receiving.iter().all(|watcher| watcher.is_finished())
    });
    let received = client.run(join_all(receiving));
    for (response, _open) in received.iter().map(|task| task.as_ref().unwrap()) {
        assert_eq!(response.events[0].kv.as_ref().unwrap().value.len(), MIB);
    }
    client.wait_for_empty_pools(&["answers"]);
}

#[test]
fn watchers_of_a_large_deletion_read_it_in_turn_and_each_gets_all_of_it() {
    let cluster = start(1);
    let client = Client::new(&cluster, &cluster.leader());
    for batch in 0..40 {
        let op = |n| RequestOp {
            request: Some(request_op::Request::RequestPut(put(
                format!("large/{batch}/{n}"),
                &"v".into(),
            ))),
        };
        let txn = TxnRequest {
            success: (0..125).map(op).collect(),
            ..Default::default()
        };
        client.run(client.kv().txn(txn)).unwrap();
    }
    let open = |n: usize| {
        let watch = WatchCreateRequest {
            fragment: n.is_multiple_of(2),
            ..every_key()
        };
        WatchStream::open(client.channel.clone(), watch)
    };
    let watchers = client.run(join_all((0..12).map(open)));
    let receive = |mut watcher: WatchStream| {
        client.runtime.spawn(async move {
            let mut keys = Vec::new();
            while keys.len() < 5000 {
                let events = watcher.next().await.unwrap().events;
                keys.extend(events.into_iter().map(|event| event.kv.unwrap().key));
            }
            (keys, watcher)
        })
    };
    let receiving: Vec<_> = watchers.into_iter().map(receive).collect();
    let RangeRequest { key, range_end, .. } = large_values();
    let delete = DeleteRangeRequest {
        key,
        range_end,
        prev_kv: false,
    };
    client.run(client.kv().delete_range(delete)).unwrap();
    until("the watchers", || {
        assert!(client.used("watches") <= 4 * MIB);
        receiving.iter().all(|watcher| watcher.is_finished())
    });
    let received = client.run(join_all(receiving));
    for (keys, _open) in received.iter().map(|task| task.as_ref().unwrap()) {
        assert!(keys.len() == 5000 && keys.is_sorted_by(|a, b| a < b));
    }
    client.wait_for_empty_pools(&["watches"]);
}
