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

use crate::harness::{Cluster, PATIENCE};

pub struct Caller {
    channel: Channel,
    headers: Vec<(&'static str, String)>,
    patience: Duration,
    runtime: Runtime,
}

#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Caller {
    pub fn plain(cluster: &Cluster, member: &str) -> Self {
        Self::new(Endpoint::from_shared(format!("http://{}", cluster.address(member))).unwrap())
    }

    /// Trusts the file `ca`, and shows `NAME.pem` if `identity` gives a name.
    pub fn tls(cluster: &Cluster, member: &str, ca: &str, identity: Option<&str>) -> Self {
        let read = |name: &str| fs::read(cluster.path(name)).unwrap();
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)));
        if let Some(name) = identity {
            let (cert, key) = (read(&format!("{name}.pem")), read(&format!("{name}.key")));
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", cluster.address(member)));
        Self::new(endpoint.unwrap().tls_config(tls).unwrap())
    }

    fn new(endpoint: Endpoint) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let channel = runtime.block_on(async { endpoint.connect_lazy() });
        Self {
            channel,
            headers: Vec::new(),
            patience: PATIENCE,
            runtime,
        }
    }

    pub fn header(mut self, name: &'static str, value: String) -> Self {
        self.headers.push((name, value));
        self
    }

    /// How long to wait for an answer before giving up.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// `None` if no answer came, as when TLS fails.
    pub fn get(&self, path: &str) -> Option<Answer> {
        self.send(http::Request::get(path), Vec::new(), usize::MAX)
    }

    /// The body of a page that must be there.
    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let answer = self.get(path).expect(path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        answer.text()
    }

    /// Makes a gRPC call with no message, which does nothing, and reads only the answer's head.
    pub fn knock(&self, path: &str) -> Option<Answer> {
        self.send(grpc(path), Vec::new(), 0)
    }

    /// Makes a gRPC call with one encoded message, and reads its answer to the end.
    pub fn call(&self, path: &str, message: &[u8]) -> Option<Answer> {
        self.send(grpc(path), framed(message.len(), message), usize::MAX)
    }

    /// The same for a stream that need not end, of which it reads the first piece.
    pub fn open(&self, path: &str, message: &[u8]) -> Option<Answer> {
        self.send(grpc(path), framed(message.len(), message), 1)
    }

    /// Makes a gRPC call that announces a message of `length` bytes, and sends none of them.
    pub fn announce(&self, path: &str, length: usize) -> Option<Answer> {
        self.send(grpc(path), framed(length, &[]), usize::MAX)
    }

    fn send(
        &self,
        mut head: http::request::Builder,
        body: Vec<u8>,
        mut frames: usize,
    ) -> Option<Answer> {
        for (name, value) in &self.headers {
            head = head.header(*name, value);
        }
        let request = head.body(Body::new(axum::body::Body::from(Bytes::from(body))));
        let exchange = async {
            let response = self.channel.clone().oneshot(request.unwrap()).await.ok()?;
            let (head, mut body) = response.into_parts();
            let mut answer = Answer {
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
                    Ok(data) => answer.body.extend(data),
                    Err(frame) => answer.headers.extend(frame.into_trailers().ok()?),
                }
            }
            Some(answer)
        };
        let limited = async { tokio::time::timeout(self.patience, exchange).await };
        self.runtime.block_on(limited).ok()?
    }
}

impl Answer {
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
    [
        &[0][..],
        &u32::try_from(length).unwrap().to_be_bytes(),
        message,
    ]
    .concat()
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
