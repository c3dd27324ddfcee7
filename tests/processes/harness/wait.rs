//! Waiting for a condition, or for a future.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. Generous, since the machine may be busy.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls `probe` until it returns a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Runs `check` repeatedly for the whole period, to show that something does not happen.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        check();
        sleep(Duration::from_millis(100));
    }
    check();
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(future)
}
