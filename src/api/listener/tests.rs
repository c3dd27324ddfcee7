//! Tests of the listener's limits and shutdown, with stub services.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::{Code, Status};
use tower::{Service, ServiceExt};

use super::services::{Request, Response};
use super::{Listener, Services};
use crate::api::security::{CredentialStore, Security};
use crate::model::limits;
use crate::wire::dial::{Channel, Credentials, Dialer, never_sent};

const TIMEOUT: Duration = Duration::from_secs(60);
const CALL: &str = "/etcdserverpb.KV/Range";
const STREAM: &str = "/etcdserverpb.Watch/Watch";
const RAFT: &str = "/shardwright.peer.v1.Peer/Append";
const HEARTBEAT: &str = "/shardwright.v1.Workers/Attach";
const NAMES: [&str; 4] = [
    "etcdserverpb.KV",
    "etcdserverpb.Watch",
    "shardwright.peer.v1.Peer",
    "shardwright.v1.Workers",
];

#[derive(Default)]
struct StubState {
    arrived: AtomicUsize,
    respond: CancellationToken,
}

/// Blocks a [`CALL`] until `respond` is cancelled, gives a [`STREAM`] an endless body, and responds to the rest at
/// once.
#[derive(Clone)]
struct Stub<const NAME: usize>(Arc<StubState>);

impl<const NAME: usize> NamedService for Stub<NAME> {
    const NAME: &'static str = NAMES[NAME];
}

impl<const NAME: usize> Service<Request> for Stub<NAME> {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let stub = self.0.clone();
        Box::pin(async move {
            stub.arrived.fetch_add(1, Ordering::SeqCst);
            match request.uri().path() {
                CALL => stub.respond.cancelled().await,
                STREAM => {
                    let silence = futures::stream::pending::<Result<Vec<u8>, Infallible>>();
                    let body = axum::body::Body::from_stream(silence);
                    return Ok(Response::new(Body::new(body)));
                }
                _ => {}
            }
            Ok(Response::default())
        })
    }
}

struct TestServer {
    listener: Listener,
    address: SocketAddr,
    stub: Arc<StubState>,
}

impl TestServer {
    async fn open(security: Security) -> Self {
        let stub = Arc::new(StubState::default());
        let services = Services::default()
            .add_service(Stub::<0>(stub.clone()))
            .add_service(Stub::<1>(stub.clone()))
            .add_service(Stub::<2>(stub.clone()))
            .add_service(Stub::<3>(stub.clone()))
            .add_http(axum::Router::new().fallback(async || "ok"));
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let listener = Listener::start(socket, services, CredentialStore::new(&security).unwrap());
        Self {
            listener,
            address,
            stub,
        }
    }

    fn dial(&self) -> Channel {
        self.dial_as(Credentials::default())
    }

    fn dial_as(&self, credentials: Credentials) -> Channel {
        Dialer::new(&credentials)
            .unwrap()
            .dial(&self.address.to_string())
            .unwrap()
    }

    /// Starts a call, and returns once the service holds it.
    async fn hold(&self, channel: &Channel) -> JoinHandle<Result<Response, Status>> {
        let before = self.stub.arrived.load(Ordering::SeqCst);
        let held = tokio::spawn(call(channel, CALL));
        until(async || self.stub.arrived.load(Ordering::SeqCst) > before).await;
        held
    }

    /// The status code of the response to an HTTP/1.1 request.
    async fn http(&self, request: &str, headers: &str) -> u16 {
        let mut tcp = TcpStream::connect(self.address).await.unwrap();
        let head = format!("{request} HTTP/1.1\r\nhost: x\r\n{headers}\r\n");
        tcp.write_all(head.as_bytes()).await.unwrap();
        let mut line = [0; 12];
        tcp.read_exact(&mut line).await.unwrap();
        let code = line.strip_prefix(b"HTTP/1.1 ").unwrap();
        String::from_utf8_lossy(code).parse().unwrap()
    }
}

fn call(channel: &Channel, path: &str) -> impl Future<Output = Result<Response, Status>> + use<> {
    let request = http::Request::post(path).header("content-type", "application/grpc");
    let response = channel
        .clone()
        .oneshot(request.body(Body::empty()).unwrap());
    async {
        let response = response
            .await
            .map_err(|error| Status::from_error(error.into()))?;
        Status::from_header_map(response.headers()).map_or(Ok(response), Err)
    }
}

async fn until(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, wait).await.unwrap();
}

async fn assert_shed(channel: &Channel, path: &str) {
    let status = call(channel, path).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(never_sent(&status));
}

async fn assert_critical_calls_pass(server: &TestServer) {
    call(&server.dial(), RAFT).await.unwrap();
    call(&server.dial(), HEARTBEAT).await.unwrap();
    assert_eq!(server.http("GET /readyz", "").await, 200);
    assert_eq!(server.http("GET /metrics", "").await, 200);
}

#[tokio::test]
async fn too_many_requests_shed_clients_and_never_raft_or_heartbeats() {
    let server = TestServer::open(Security::default().max_requests(2)).await;
    let channel = server.dial();
    let (first, second) = (server.hold(&channel).await, server.hold(&channel).await);
    assert_shed(&channel, CALL).await;
    assert_eq!(server.http("GET /", "").await, 503);
    assert_critical_calls_pass(&server).await;

    // A caller that gives up frees its place.
    first.abort();
    until(async || server.http("GET /", "").await == 200).await;
    server.stub.respond.cancel();
    second.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_stream_counts_until_it_ends_and_takes_no_room_from_requests() {
    let server = TestServer::open(Security::default().max_streams(1).max_requests(1)).await;
    server.stub.respond.cancel();
    let channel = server.dial();
    let stream = call(&channel, STREAM).await.unwrap();
    assert_shed(&channel, STREAM).await;
    call(&channel, CALL).await.unwrap();
    assert_critical_calls_pass(&server).await;
    drop(stream);
    until(async || call(&channel, STREAM).await.is_ok()).await;
}

#[tokio::test]
async fn too_many_connections_shed_clients_and_never_members_or_nodes() {
    let server = TestServer::open(Security::default().max_connections(1)).await;
    server.stub.respond.cancel();
    let (first, second) = (server.dial(), server.dial());
    call(&first, CALL).await.unwrap();
    assert_shed(&second, CALL).await;
    assert_critical_calls_pass(&server).await;
    drop(first);
    until(async || call(&second, CALL).await.is_ok()).await;
}

#[tokio::test]
async fn a_connection_that_makes_no_accepted_call_is_closed_and_others_stay() {
    let server = TestServer::open(Security::default()).await;
    let held = server.hold(&server.dial()).await;
    let mut idle = TcpStream::connect(server.address).await.unwrap();
    // Connections are accepted in order, so after this request the idle connection's timer has started.
    server.http("GET /healthz", "").await;
    for _ in 0..limits::PENDING_CONNECTION_SECONDS + 3 {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(1)).await;
        tokio::time::resume();
        // Lets pings be answered between the jumps of the clock.
        server.http("GET /healthz", "").await;
    }
    let read = tokio::time::timeout(Duration::from_secs(5), idle.read_u8()).await;
    assert_eq!(
        read.unwrap().unwrap_err().kind(),
        std::io::ErrorKind::UnexpectedEof
    );
    server.stub.respond.cancel();
    held.await.unwrap().unwrap();
}

#[tokio::test]
async fn headers_past_the_limit_are_refused() {
    let server = TestServer::open(Security::default()).await;
    for (bytes, status) in [(limits::HEADER_BYTES / 2, 200), (limits::HEADER_BYTES, 431)] {
        let header = format!("x: {}\r\n", "y".repeat(bytes));
        assert_eq!(server.http("GET /", &header).await, status);
    }
}

#[tokio::test]
async fn a_web_page_cannot_post_to_a_grpc_path() {
    let server = TestServer::open(Security::default()).await;
    let form = http::Request::post(RAFT).header("content-type", "text/plain");
    let response = server
        .dial()
        .oneshot(form.body(Body::empty()).unwrap())
        .await;
    assert_eq!(response.unwrap().status(), 415);
    let grpc = "content-type: application/grpc\r\n";
    assert_eq!(server.http(&format!("POST {RAFT}"), grpc).await, 415);
    assert_eq!(server.stub.arrived.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_path_without_a_rule_is_refused_even_for_an_admin() {
    let token = "aaaaaaaaaaaaaaaa";
    let server = TestServer::open(Security::default().tokens(format!("admin {token}"))).await;
    let admin = server.dial_as(Credentials::default().token(token));
    for (path, code) in [
        ("/etcdserverpb.KV/Newer", Code::Unimplemented),
        ("/etcdserverpb.KV/", Code::Unimplemented),
        (RAFT, Code::PermissionDenied),
        ("/etcdserverpb.KV/Range/", Code::Unimplemented),
        ("/healthz/../etcdserverpb.KV/Put", Code::Unimplemented),
        ("/etcdserverpb.Other/Range", Code::Unimplemented),
    ] {
        assert_eq!(call(&admin, path).await.unwrap_err().code(), code, "{path}");
    }
    let bearer = format!("authorization: Bearer {token}\r\n");
    assert_eq!(server.http("GET /unlisted", &bearer).await, 404);
    assert_eq!(server.http("GET /unlisted", "").await, 401);
    assert_eq!(server.stub.arrived.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_client_reloads_its_token_file() {
    let server = TestServer::open(Security::default().tokens("worker wwwwwwwwwwwwwwww")).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "an-earlier-token\n").unwrap();
    let channel = server.dial_as(Credentials::default().token_file(file.path()));
    let refused = call(&channel, HEARTBEAT).await.unwrap_err();
    assert_eq!(refused.code(), Code::Unauthenticated);
    std::fs::write(&file, "\u{feff}wwwwwwwwwwwwwwww\r\n").unwrap();
    until(async || call(&channel, HEARTBEAT).await.is_ok()).await;
}

#[tokio::test]
async fn shutdown_lets_calls_in_flight_finish() {
    let server = TestServer::open(Security::default()).await;
    let held = server.hold(&server.dial()).await;
    tokio::join!(server.listener.shutdown(TIMEOUT), async {
        until(async || TcpStream::connect(server.address).await.is_err()).await;
        server.stub.respond.cancel();
    });
    held.await.unwrap().unwrap();
}

#[tokio::test]
async fn shutdown_aborts_calls_after_the_grace_period_and_drops_every_service() {
    let server = TestServer::open(Security::default()).await;
    let channel = server.dial();
    let _idle = TcpStream::connect(server.address).await.unwrap();
    let _stream = call(&channel, STREAM).await.unwrap();
    let held = server.hold(&channel).await;
    server.listener.shutdown(Duration::ZERO).await;
    assert_eq!(Arc::strong_count(&server.stub), 1);
    assert!(!never_sent(&held.await.unwrap().unwrap_err()));
    assert!(never_sent(&call(&server.dial(), CALL).await.unwrap_err()));
}
