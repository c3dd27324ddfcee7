//! Bare gRPC and HTTP calls to a member, with none of our own client's code.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use prost::Message;
use prost_types::{FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto};
use tokio::runtime::Runtime;
use tonic::body::Body;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tower::ServiceExt;

use super::cluster::Cluster;
use super::wait::{TIMEOUT, until};

pub struct RawClient {
    channel: Channel,
    headers: Vec<(&'static str, String)>,
    timeout: Duration,
    runtime: Runtime,
}

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Cluster {
    /// A client of one member, without TLS.
    pub fn http(&self, member: &str) -> RawClient {
        RawClient::new(Endpoint::from_shared(format!("http://{}", self.address(member))).unwrap())
    }

    /// A client that trusts the file `ca`, and presents `NAME.pem` if `identity` gives a name.
    pub fn https(&self, member: &str, ca: &str, identity: Option<&str>) -> RawClient {
        let read = |name: &str| fs::read(self.path(name)).unwrap();
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)));
        if let Some(name) = identity {
            let (cert, key) = (read(&format!("{name}.pem")), read(&format!("{name}.key")));
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address(member)));
        RawClient::new(endpoint.unwrap().tls_config(tls).unwrap())
    }

    /// Whether the member's `/readyz` returns 200.
    pub fn is_ready(&self, member: &str) -> bool {
        let response = self.http(member).get("/readyz");
        response.is_some_and(|response| response.status == 200)
    }

    #[track_caller]
    pub fn wait_until_ready(&self, member: &str) {
        until(&format!("{member} to be ready"), || self.is_ready(member));
    }
}

impl RawClient {
    fn new(endpoint: Endpoint) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let channel = runtime.block_on(async { endpoint.connect_lazy() });
        Self {
            channel,
            headers: Vec::new(),
            timeout: TIMEOUT,
            runtime,
        }
    }

    pub fn header(mut self, name: &'static str, value: String) -> Self {
        self.headers.push((name, value));
        self
    }

    /// How long to wait for a response before giving up.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// `None` if no response came, as when TLS fails.
    pub fn get(&self, path: &str) -> Option<Response> {
        self.send(http::Request::get(path), Vec::new(), usize::MAX)
    }

    /// The body of a page that must be there.
    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let response = self.get(path).expect(path);
        assert_eq!(response.status, 200, "{path}: {}", response.text());
        response.text()
    }

    /// The samples of `/metrics` by name and labels, without the prefix.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let sample = |line: &str| {
            let (name, value) = line.strip_prefix("shardwright_")?.rsplit_once(' ')?;
            Some((name.into(), value.parse().unwrap()))
        };
        self.page("/metrics").lines().filter_map(sample).collect()
    }

    /// Makes a gRPC call with no message, which does nothing, and reads only the response's headers.
    pub fn call_empty(&self, path: &str) -> Option<Response> {
        self.send(grpc(path), Vec::new(), 0)
    }

    /// Makes a gRPC call with one encoded message, and reads its response to the end.
    pub fn call(&self, path: &str, message: &[u8]) -> Option<Response> {
        self.send(grpc(path), framed(message.len(), message), usize::MAX)
    }

    /// The same for a stream that need not end, of which it reads the first frame.
    pub fn open(&self, path: &str, message: &[u8]) -> Option<Response> {
        self.send(grpc(path), framed(message.len(), message), 1)
    }

    /// Makes a gRPC call that announces a message of `length` bytes, and sends none of them.
    pub fn announce(&self, path: &str, length: usize) -> Option<Response> {
        self.send(grpc(path), framed(length, &[]), usize::MAX)
    }

    fn send(
        &self,
        mut head: http::request::Builder,
        body: Vec<u8>,
        mut frames: usize,
    ) -> Option<Response> {
        for (name, value) in &self.headers {
            head = head.header(*name, value);
        }
        let request = head.body(Body::new(axum::body::Body::from(Bytes::from(body))));
        let exchange = async {
            let response = self.channel.clone().oneshot(request.unwrap()).await.ok()?;
            let (head, mut body) = response.into_parts();
            let mut response = Response {
                status: head.status,
                headers: head.headers,
                body: Vec::new(),
            };
            let mut body = std::pin::Pin::new(&mut body);
            while frames > 0
                && let Some(Ok(frame)) =
                    std::future::poll_fn(|cx| hyper::body::Body::poll_frame(body.as_mut(), cx))
                        .await
            {
                frames -= 1;
                match frame.into_data() {
                    Ok(data) => response.body.extend(data),
                    Err(frame) => response.headers.extend(frame.into_trailers().ok()?),
                }
            }
            Some(response)
        };
        let limited = async { tokio::time::timeout(self.timeout, exchange).await };
        self.runtime.block_on(limited).ok()?
    }
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// `Ok` also for a stream that is still open.
    pub fn code(&self) -> Code {
        Status::from_header_map(&self.headers).map_or(Code::Ok, |status| status.code())
    }
}

fn grpc(path: &str) -> http::request::Builder {
    http::Request::post(path).header("content-type", "application/grpc")
}

fn framed(length: usize, message: &[u8]) -> Vec<u8> {
    let length = u32::try_from(length).unwrap().to_be_bytes();
    [&[0][..], &length, message].concat()
}

/// Every file that describes something a member serves.
pub fn descriptors() -> Vec<FileDescriptorProto> {
    let ours: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    let sets = [
        ours,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    FileDescriptorSet::decode(&*sets.concat()).unwrap().file
}

/// Every RPC, by its path.
pub fn rpcs() -> BTreeMap<String, MethodDescriptorProto> {
    let mut rpcs = BTreeMap::new();
    for file in descriptors() {
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                rpcs.insert(path, method.clone());
            }
        }
    }
    rpcs
}
