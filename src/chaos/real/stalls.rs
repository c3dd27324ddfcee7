//! Measures stalls of the host itself. The checks treat them as faults that nobody asked for.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::record::{Recorder, Resource, Stall};

const PROBE_EVERY: Duration = Duration::from_millis(100);
/// Longer than an election timeout, so shorter delays disturb no member or worker.
const SHORTEST_STALL_MS: u64 = 500;

/// Probes until the recorder is dropped. `file` is on the members' disk.
pub(super) fn measure(recorder: &Arc<Recorder>, file: File) -> io::Result<()> {
    probe(recorder, Resource::Processor, || {})?;
    probe(recorder, Resource::Disk, move || {
        // A disk that fails shows in the members.
        let _ = file.write_all_at(b"x", 0).and_then(|()| file.sync_data());
    })
}

fn probe(
    recorder: &Arc<Recorder>,
    resource: Resource,
    work: impl Fn() + Send + 'static,
) -> io::Result<()> {
    let recorder = Arc::downgrade(recorder);
    let probing = move || {
        while let Some(recorder) = Weak::upgrade(&recorder) {
            let from_ms = recorder.now_ms() + PROBE_EVERY.as_millis() as u64;
            thread::sleep(PROBE_EVERY);
            work();
            let to_ms = recorder.now_ms();
            if to_ms >= from_ms + SHORTEST_STALL_MS {
                let stall = Stall {
                    resource,
                    from_ms,
                    to_ms,
                };
                recorder.with(|record| record.stalls.push(stall));
            }
        }
    };
    thread::Builder::new().spawn(probing).map(drop)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_slow_probe_is_recorded_with_its_span() {
        let recorder = Arc::new(Recorder::new());
        let slow = || thread::sleep(Duration::from_millis(SHORTEST_STALL_MS + 10));
        probe(&recorder, Resource::Disk, slow).unwrap();
        let start = Instant::now();
        let stall = loop {
            if let Some(stall) = recorder.with(|record| record.stalls.pop()) {
                break stall;
            }
            assert!(start.elapsed() < Duration::from_secs(60));
            thread::sleep(PROBE_EVERY);
        };
        assert!(stall.to_ms - stall.from_ms >= SHORTEST_STALL_MS);
    }
}
