//! Waiting, always with a deadline.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use shardwright::{Error, ErrorKind};
use tokio::time::{sleep, timeout};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

pub async fn within<T>(future: impl Future<Output = T>) -> T {
    timeout(TIMEOUT, future).await.expect("timed out")
}

/// Awaits a call that must fail with this kind of error, and returns the error.
pub async fn assert_fails(
    call: impl Future<Output = Result<impl Debug, Error>>,
    kind: ErrorKind,
) -> Error {
    let error = call.await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}
