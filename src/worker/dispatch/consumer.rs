//! The task that does one consumer's I/O, so that a slow seek or read delays nothing else.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

use super::core::{ConsumerId, Report};
use super::source::{Consumer, Source};
use crate::wire::{Backoff, LogThrottle};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(5));

pub(super) struct ConsumerTask<S> {
    pub id: ConsumerId,
    pub source: Arc<S>,
    pub position: u64,
    /// Notified once for each batch that delivery wants. One more is read ahead.
    pub wanted: Arc<Notify>,
    pub reports: mpsc::Sender<(ConsumerId, Report)>,
}

impl<S: Source> ConsumerTask<S> {
    pub async fn run(mut self) {
        let (mut pauses, warning) = (RETRIES, LogThrottle::default());
        loop {
            let from = self.position;
            let Err(error) = self.consume().await;
            if let io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData = error.kind() {
                // Whatever was read before the fault is delivered first.
                self.wanted.notified().await;
                return self.report(Report::Unreadable(error.to_string())).await;
            }
            if self.position > from {
                pauses = RETRIES;
            }
            let retry = pauses.next_pause();
            if warning.is_due() {
                tracing::warn!(position = self.position, %error, ?retry, "can't read the stream; seeking again");
            }
            tokio::time::sleep(retry).await;
        }
    }

    async fn consume(&mut self) -> io::Result<std::convert::Infallible> {
        let mut consumer = self.source.seek(self.position).await?;
        self.report(Report::Opened).await;
        loop {
            let mut records = consumer.read().await?;
            // Brokers redeliver after a reconnection, and some can only seek to the start of a batch.
            records.retain(|record| {
                let fresh = record.end > self.position;
                self.position = self.position.max(record.end);
                fresh
            });
            if records.is_empty() {
                tokio::task::yield_now().await;
                continue;
            }
            self.wanted.notified().await;
            self.report(Report::Records(records)).await;
        }
    }

    async fn report(&self, report: Report) {
        // If delivery has ended, this task is being aborted.
        let _ = self.reports.send((self.id, report)).await;
    }
}
