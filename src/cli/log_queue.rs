//! Non-blocking standard error for `server` and `worker`. One thread writes it, so a full pipe or a stalled disk blocks
//! no other thread. A full queue drops its oldest lines, because the newest explain why a process exited.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, panic, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::api::monitor::process::LOG_LINES_DROPPED;

/// The target of the line that reports drops, which no filter may hide.
pub(super) const TARGET: &str = module_path!();

const QUEUE_BYTES: usize = 1 << 20;
/// How long an exit waits for the last lines.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a panic waits for its message, in case the process aborts next.
const PANIC_TIMEOUT: Duration = Duration::from_millis(100);

static STDERR: OnceLock<Arc<LogQueue>> = OnceLock::new();

/// From here on, [`stderr`] never blocks, and neither does the message of a panic.
pub(super) fn start() -> io::Result<()> {
    let report = |dropped| {
        tracing::warn!(
            dropped,
            "log lines were dropped, because standard error was blocked or failing"
        )
    };
    let queue = LogQueue::start(io::stderr(), QUEUE_BYTES, &LOG_LINES_DROPPED, report)?;
    let queue = STDERR.get_or_init(|| queue);
    panic::set_hook(Box::new(|panic| {
        let thread = thread::current();
        let mut text = format!(
            "thread '{}' {panic}\n",
            thread.name().unwrap_or("<unnamed>")
        );
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            text += &backtrace.to_string();
        }
        queue.push(text.into_bytes());
        queue.flush(PANIC_TIMEOUT);
    }));
    Ok(())
}

/// Waits briefly for the queued lines to be written. Call it before exiting.
pub(super) fn flush() {
    if let Some(queue) = STDERR.get() {
        queue.flush(EXIT_TIMEOUT);
    }
}

/// Standard error, through the queue if it has been started. Each write must be whole lines.
pub(super) fn stderr() -> impl Write {
    struct Stderr;

    impl Write for Stderr {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            match STDERR.get() {
                Some(queue) => queue.push(line.to_vec()),
                None => io::stderr().write_all(line)?,
            }
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    Stderr
}

struct LogQueue {
    state: Mutex<QueueState>,
    capacity_bytes: usize,
    dropped_total: &'static AtomicU64,
    pushed: Condvar,
    drained: Condvar,
}

#[derive(Default)]
struct QueueState {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Dropped since the last report.
    dropped: u64,
    /// True from a push until the writer has emptied the queue.
    busy: bool,
}

impl QueueState {
    fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines
            .pop_front()
            .inspect(|line| self.bytes -= line.len())
    }
}

impl LogQueue {
    /// `report` is told how many lines were dropped, once the sink has caught up.
    fn start(
        sink: impl Write + Send + 'static,
        capacity_bytes: usize,
        dropped_total: &'static AtomicU64,
        report: impl Fn(u64) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self {
            state: Mutex::default(),
            capacity_bytes,
            dropped_total,
            pushed: Condvar::new(),
            drained: Condvar::new(),
        });
        let writer = queue.clone();
        thread::Builder::new()
            .name("log-writer".into())
            .spawn(move || writer.write_to(sink, report))?;
        Ok(queue)
    }

    fn push(&self, line: Vec<u8>) {
        let mut state = self.state.lock();
        while state.bytes + line.len() > self.capacity_bytes && state.pop().is_some() {
            self.count_drop(&mut state);
        }
        state.bytes += line.len();
        state.lines.push_back(line);
        state.busy = true;
        self.pushed.notify_one();
    }

    fn flush(&self, timeout: Duration) {
        self.drained
            .wait_while_for(&mut self.state.lock(), |state| state.busy, timeout);
    }

    fn count_drop(&self, state: &mut QueueState) {
        state.dropped += 1;
        self.dropped_total.fetch_add(1, Relaxed);
    }

    fn write_to(&self, mut sink: impl Write, report: impl Fn(u64)) {
        let mut state = self.state.lock();
        // Don't report drops while the sink fails: the report would itself be dropped and reported, in a loop.
        let mut sink_works = true;
        loop {
            if let Some(line) = state.pop() {
                // One write for each line, so that a child's output cannot land inside it.
                sink_works = MutexGuard::unlocked(&mut state, || sink.write_all(&line)).is_ok();
                if !sink_works {
                    self.count_drop(&mut state);
                }
            } else if state.dropped > 0 && sink_works {
                let dropped = mem::take(&mut state.dropped);
                MutexGuard::unlocked(&mut state, || report(dropped));
            } else {
                state.busy = false;
                self.drained.notify_all();
                self.pushed.wait(&mut state);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::sync::mpsc;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn a_full_pipe_costs_only_the_oldest_lines_and_each_is_counted_and_reported() {
        static DROPPED: AtomicU64 = AtomicU64::new(0);
        // Far more than a pipe holds.
        const LINES: u64 = 5000;
        let (reader, writer) = io::pipe().unwrap();
        let (sender, reports) = mpsc::channel();
        let report = move |dropped| sender.send(dropped).unwrap();
        let queue = LogQueue::start(writer, 10_000, &DROPPED, report).unwrap();
        (1..=LINES).for_each(|n| queue.push(format!("{n:0999}\n").into_bytes()));
        assert!(queue.state.lock().bytes <= 10_000);

        let mut written = Vec::new();
        let mut lines = BufReader::new(reader).lines();
        while written.last() != Some(&LINES) {
            written.push(lines.next().unwrap().unwrap().parse().unwrap());
        }
        queue.flush(TIMEOUT);
        assert!(written.is_sorted() && written.ends_with(&Vec::from_iter(LINES - 9..=LINES)));
        let dropped = LINES - written.len() as u64;
        assert!(dropped > 0);
        assert_eq!(DROPPED.load(Relaxed), dropped);
        assert_eq!(reports.try_iter().sum::<u64>(), dropped);
    }

    #[test]
    fn a_line_that_the_sink_refuses_is_counted_and_no_report_is_tried() {
        static DROPPED: AtomicU64 = AtomicU64::new(0);
        let no_room = io::Cursor::new([0u8; 0]);
        let (sender, reports) = mpsc::channel();
        let report = move |dropped| sender.send(dropped).unwrap();
        let queue = LogQueue::start(no_room, 100, &DROPPED, report).unwrap();
        queue.push(b"lost\n".to_vec());
        queue.flush(TIMEOUT);
        assert_eq!((DROPPED.load(Relaxed), reports.try_iter().count()), (1, 0));
    }
}
