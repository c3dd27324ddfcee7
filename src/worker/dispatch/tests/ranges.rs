//! Keyed messages through random splits, merges and restarts, from a file.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::model::{HashRange, Lineage, Parent};
use crate::worker::dispatch::{Dispatcher, DispatcherOptions, Entry, FileLog, Positions};

const MESSAGES: u32 = 3000;

/// A channel, as the cluster keeps it.
struct Channel {
    number: u32,
    range: HashRange,
    checkpoint: Bytes,
    lineage: Option<Lineage>,
}

impl Channel {
    fn succeeding(parents: &[Self], number: u32, range: HashRange) -> Self {
        let parents = parents.iter().map(|parent| Parent {
            channel: parent.number,
            range: parent.range,
            checkpoint: &parent.checkpoint,
            lineage: parent.lineage.as_ref(),
        });
        let lineage = Lineage::of(range, parents);
        Self {
            number,
            range,
            checkpoint: lineage.checkpoint(),
            lineage: Some(lineage),
        }
    }

    /// One owner's turn: it handles up to `count` records, and commits.
    async fn serve(
        &mut self,
        dispatcher: &Dispatcher,
        count: u32,
        handled: &mut BTreeMap<Bytes, Vec<Bytes>>,
        end: u64,
    ) {
        let positions = match &self.lineage {
            Some(lineage) => Positions::parse(
                lineage
                    .inherited
                    .iter()
                    .map(|part| (part.range, &part.checkpoint[..])),
            ),
            None => Positions::parse([(self.range, &self.checkpoint[..])]),
        };
        let mut positions = positions.unwrap();
        let mut subscription = dispatcher.register_keys("books/0", &positions).unwrap();
        for _ in 0..count {
            if positions.lowest() == end {
                break;
            }
            let record = subscription.recv().await.unwrap();
            if let Entry::Message { key, payload, .. } = record.entry {
                handled.entry(key.unwrap()).or_default().push(payload);
            }
            positions.advance(record.end);
        }
        (self.checkpoint, self.lineage) = (positions.to_string().into(), None);
    }
}

#[tokio::test]
async fn no_message_is_lost_repeated_or_reordered_for_a_key_across_splits_and_merges() {
    let dir = tempfile::tempdir().unwrap();
    let (log, mut rng) = (
        FileLog::new(dir.path().join("log")),
        SmallRng::seed_from_u64(3),
    );
    let (mut sent, mut entries) = (BTreeMap::<Bytes, Vec<Bytes>>::new(), Vec::new());
    for number in 0..MESSAGES {
        let (key, payload) = (
            Bytes::from(format!("key-{}", rng.random_range(0..60))),
            Bytes::from(number.to_string()),
        );
        sent.entry(key.clone()).or_default().push(payload.clone());
        entries.push(Entry::keyed("books/0", key, payload));
    }
    entries.push(Entry::Tick(1));
    let end = log.writer().unwrap().append(&entries).unwrap();
    let options = DispatcherOptions {
        gather: Default::default(),
        ..Default::default()
    };
    let (dispatcher, mut handled) = (Dispatcher::with_options(log, options), BTreeMap::new());

    let range = HashRange::whole(0, 1);
    let mut channels = vec![Channel {
        number: 0,
        range,
        checkpoint: Bytes::new(),
        lineage: None,
    }];
    let mut uneven_commits = 0;
    for step in 1..300 {
        let at = rng.random_range(0..channels.len());
        match rng.random_range(0..4) {
            0 if channels.len() < 6 => {
                let parent = [channels.remove(at)];
                let (low, high) = parent[0].range.halve().unwrap();
                channels.insert(at, Channel::succeeding(&parent, 2 * step, high));
                channels.insert(at, Channel::succeeding(&parent, 2 * step + 1, low));
            }
            1 if at > 0 => {
                let parents = Vec::from_iter(channels.drain(at - 1..=at));
                let range = parents[0].range.join(parents[1].range).unwrap();
                channels.insert(at - 1, Channel::succeeding(&parents, 2 * step, range));
            }
            _ => {
                channels[at]
                    .serve(&dispatcher, rng.random_range(0..20), &mut handled, end)
                    .await;
                uneven_commits += usize::from(channels[at].checkpoint.contains(&b','));
            }
        }
    }
    for channel in &mut channels {
        channel
            .serve(&dispatcher, u32::MAX, &mut handled, end)
            .await;
    }
    assert_eq!(handled, sent);
    assert!(uneven_commits > 10, "{uneven_commits}");
}
