//! Between clients and nodes: one JSON request and one JSON answer on each TCP connection.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const TIMEOUT: Duration = Duration::from_secs(5);
const MESSAGE_BYTES: u64 = 64 << 10;

/// The answer is a sum, or null for "not here".
#[derive(Serialize, Deserialize)]
pub enum Request {
    Segment {
        id: String,
        account: String,
    },
    /// The postings after the position `after`, once the reader has come as far as `through`.
    Tail {
        channel: u32,
        after: u64,
        through: u64,
        account: String,
    },
}

/// To an owner that keeps balances. The answer is the balance after it, or null for "not mine".
#[derive(Serialize, Deserialize)]
pub struct OwnerRequest {
    pub channel: u32,
    pub account: String,
    /// An id and an amount.
    pub deposit: Option<(u64, i64)>,
}

pub async fn ask(address: &str, request: impl Serialize) -> Result<i128> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        send(&mut stream, &request).await?;
        receive::<Option<i128>>(&mut stream)
            .await?
            .context("not here")
    };
    let answer = tokio::time::timeout(TIMEOUT, exchange)
        .await
        .context("no answer")
        .flatten();
    answer.with_context(|| format!("asking {address}"))
}

pub async fn send(stream: &mut TcpStream, message: &impl Serialize) -> Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    Ok(stream.shutdown().await?)
}

pub async fn receive<T: DeserializeOwned>(stream: &mut TcpStream) -> Result<T> {
    let mut bytes = Vec::new();
    stream.take(MESSAGE_BYTES).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}
