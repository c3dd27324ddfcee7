//! The stream of what a node acquires and releases.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant, SystemTime};

use futures::{Stream, StreamExt};
use tokio::sync::{mpsc, watch};

use super::assignment::Assignment;
use super::core::EventKind;

/// Past this many unread events, new loads wait. Each held assignment can add one more, which bounds the queue
/// without losing an event or delaying a heartbeat or a release.
const BACKLOG: usize = 4096;

/// Something that the node acquired, released or lost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// When. For [`EventKind::Lost`] that is when ownership ended, however much later the process noticed.
    pub at: SystemTime,
    /// What it happened to.
    pub assignment: Assignment,
}

/// A worker's events, in order and with none left out. It ends when the worker has.
///
/// Read it or drop it: while thousands of events are unread, the worker starts no new load.
#[derive(Debug)]
pub struct Events {
    queue: mpsc::UnboundedReceiver<Event>,
    unread: watch::Sender<Option<usize>>,
}

impl Events {
    /// The next event. Cancelling the call loses nothing.
    pub async fn recv(&mut self) -> Option<Event> {
        self.next().await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let event = ready!(self.queue.poll_recv(cx));
        if event.is_some() {
            self.unread.send_if_modified(|unread| {
                *unread = unread.map(|count| count - 1);
                *unread == Some(BACKLOG - 1)
            });
        }
        Poll::Ready(event)
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.unread.send_replace(None);
    }
}

pub(super) struct EventSink {
    queue: mpsc::UnboundedSender<Event>,
    /// `None` once nobody reads.
    unread: watch::Sender<Option<usize>>,
}

impl EventSink {
    pub fn new() -> (Self, Events) {
        let (sender, queue) = mpsc::unbounded_channel();
        let unread = watch::Sender::new(Some(0));
        let sink = Self {
            queue: sender,
            unread: unread.clone(),
        };
        (sink, Events { queue, unread })
    }

    pub fn send(&self, kind: EventKind, at: Instant, assignment: impl FnOnce() -> Assignment) {
        if self.queue.is_closed() {
            return;
        }
        self.unread.send_if_modified(|unread| {
            *unread = unread.map(|count| count + 1);
            false
        });
        let _ = self.queue.send(Event {
            kind,
            at: wall_time(at),
            assignment: assignment(),
        });
    }

    /// If the reader is too far behind, what to wait for before a load.
    pub fn backlog(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        let mut unread =
            (*self.unread.borrow() >= Some(BACKLOG)).then(|| self.unread.subscribe())?;
        Some(async move { _ = unread.wait_for(|unread| *unread < Some(BACKLOG)).await })
    }
}

fn wall_time(at: Instant) -> SystemTime {
    let mut tries = 0;
    loop {
        let (before, wall) = (Instant::now(), SystemTime::now());
        tries += 1;
        // A pause between reading the two clocks would move the event by its whole length.
        if before.elapsed() < Duration::from_micros(200) || tries == 5 {
            return wall - before.saturating_duration_since(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::worker::core::tests::fixture::owner;

    #[test]
    fn a_reader_that_is_far_behind_delays_loads_until_it_reads_or_leaves() {
        let (sink, mut events) = EventSink::new();
        let assignment = || Assignment::new(&owner(1, 1));
        let send = || sink.send(EventKind::Acquired, Instant::now(), assignment);
        (1..BACKLOG).for_each(|_| send());
        assert!(sink.backlog().is_none());

        send();
        let mut gate = sink.backlog().unwrap().boxed();
        assert!((&mut gate).now_or_never().is_none());
        assert!(events.recv().now_or_never().flatten().is_some());
        assert!(gate.now_or_never().is_some());

        send();
        let gate = sink.backlog().unwrap();
        drop(events);
        assert!(gate.now_or_never().is_some() && sink.backlog().is_none());
    }
}
