//! A reader keeps the tail of its channel: the postings that its replica's segments don't hold yet.

use std::collections::VecDeque;

use anyhow::Result;
use shardwright::worker::dispatch::{Entry, Subscription};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::logs::Posting;

/// A client's table may be a little older than the reader's checkpoint.
const CHECKPOINTS_KEPT: usize = 16;

struct Tail {
    /// The positions of the last checkpoints. It has every posting after the first.
    starts: VecDeque<u64>,
    /// Each with the position after it.
    postings: VecDeque<(u64, Posting)>,
    end: u64,
}

pub struct Reader {
    tail: watch::Sender<Tail>,
    _follower: AbortOnDropHandle<()>,
}

impl Reader {
    pub fn start(position: u64, records: Subscription) -> Self {
        let tail = watch::Sender::new(Tail {
            starts: [position].into(),
            postings: VecDeque::new(),
            end: position,
        });
        let follow = follow(records, tail.clone());
        let follower = tokio::spawn(async {
            if let Err(error) = follow.await {
                eprintln!("a reader has stopped: {error:#}");
            }
        });
        Self {
            tail,
            _follower: AbortOnDropHandle::new(follower),
        }
    }

    pub async fn reach(&self, position: u64) {
        let _ = self
            .tail
            .subscribe()
            .wait_for(|tail| tail.end >= position)
            .await;
    }

    /// Takes note that segments now cover the channel up to `position`.
    pub fn trim(&self, position: u64) {
        self.tail.send_modify(|tail| {
            tail.starts
                .push_back(position.max(tail.starts[tail.starts.len() - 1]));
            if tail.starts.len() > CHECKPOINTS_KEPT {
                tail.starts.pop_front();
                tail.postings.retain(|(end, _)| *end > tail.starts[0]);
            }
        });
    }

    /// The sum of the postings after `position`, unless some of them are no longer here.
    pub fn sum_after(&self, position: u64, account: &str) -> Option<i128> {
        let tail = self.tail.borrow();
        let postings = tail
            .postings
            .iter()
            .filter(|(end, posting)| *end > position && posting.account == account);
        (position >= tail.starts[0]).then(|| {
            postings
                .map(|(_, posting)| i128::from(posting.amount))
                .sum()
        })
    }
}

async fn follow(mut records: Subscription, tail: watch::Sender<Tail>) -> Result<()> {
    loop {
        let record = records.recv().await?;
        let posting = match &record.entry {
            Entry::Message { payload, .. } => Some((record.end, serde_json::from_slice(payload)?)),
            _ => None,
        };
        tail.send_modify(|tail| {
            tail.postings.extend(posting);
            tail.end = record.end;
        });
    }
}
