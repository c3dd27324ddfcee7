//! What a worker prints with `--json`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Event {
    pub at_ms: u64,
    pub node: String,
    pub event: String,
    pub kind: String,
    pub collection: String,
    pub channel: Option<u32>,
    pub segment: Option<String>,
    pub replica: Option<u32>,
    pub token: Option<u64>,
}

/// The clock of [`Event::at_ms`].
pub fn now_ms() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_millis() as u64
}
