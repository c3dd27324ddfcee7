//! A client of the JSON gateway, over HTTP/1.1.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyDataStream, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::TIMEOUT;

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

#[derive(Clone)]
pub struct Gateway {
    address: String,
    headers: Vec<(&'static str, String)>,
}

/// A response that is being read. Dropping it closes its connection.
pub struct JsonResponse {
    pub status: u16,
    body: BodyDataStream<Incoming>,
    unread: Vec<u8>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Gateway {
    pub fn at(address: String) -> Self {
        let headers = vec![("host", address.clone())];
        Self { address, headers }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub async fn send(&self, method: &str, path: &str, body: String) -> JsonResponse {
        let tcp = TokioIo::new(TcpStream::connect(&self.address).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(tcp).await.unwrap();
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let mut request = http::Request::builder().method(method).uri(path);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let request = request.body(Full::new(Bytes::from(body))).unwrap();
        let response = timeout(TIMEOUT, sender.send_request(request)).await;
        let response = response.expect(path).expect(path);
        JsonResponse {
            status: response.status().as_u16(),
            body: BodyDataStream::new(response.into_body()),
            unread: Vec::new(),
            _connection,
        }
    }

    pub async fn open(&self, path: &str, body: impl ToString) -> JsonResponse {
        let (path, body) = (format!("/v3/{path}"), body.to_string());
        self.send("POST", &path, body).await
    }

    /// The status, and the first document.
    pub async fn post(&self, path: &str, body: impl ToString) -> (u16, Value) {
        let mut response = self.open(path, body).await;
        (response.status, response.next().await.expect(path))
    }

    pub async fn get(&self, path: &str) -> (u16, Value) {
        let mut response = self.send("GET", path, String::new()).await;
        (response.status, response.next().await.expect(path))
    }

    /// The response to a call that must succeed.
    pub async fn call(&self, path: &str, body: Value) -> Value {
        let (status, response) = self.post(path, body).await;
        assert_eq!(status, 200, "{path}: {response}");
        response
    }
}

impl JsonResponse {
    /// The next line, or the rest of the body.
    pub async fn next(&mut self) -> Option<Value> {
        let mut has_line = self.unread.contains(&b'\n');
        while !has_line && let Some(data) = timeout(TIMEOUT, self.body.next()).await.unwrap() {
            let data = data.unwrap();
            has_line = data.contains(&b'\n');
            self.unread.extend_from_slice(&data);
        }
        let newline = self.unread.iter().position(|&byte| byte == b'\n');
        let rest = self
            .unread
            .split_off(newline.map_or(self.unread.len(), |at| at + 1));
        let line = std::mem::replace(&mut self.unread, rest);
        (!line.is_empty()).then(|| serde_json::from_slice(&line).unwrap())
    }
}

/// Waits until the prefix `name/` has `count` keys.
pub async fn wait_for_contenders(gateway: &Gateway, name: &str, count: usize) {
    let (key, end) = (base64(format!("{name}/")), base64(format!("{name}0")));
    let range = serde_json::json!({"key": key, "range_end": end});
    let listed = |found: Value| found["kvs"].as_array().map_or(0, Vec::len);
    let reached = async {
        while listed(gateway.call("kv/range", range.clone()).await) != count {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    timeout(TIMEOUT, reached).await.expect("the contenders");
}
