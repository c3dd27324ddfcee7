//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. Generous, since the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until `probe` gives an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(answer) = probe() {
            return answer;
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

/// For promises that nothing happens, such as within a lease: runs `check` over the whole period.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        check();
        sleep(Duration::from_millis(100));
    }
    check();
}
