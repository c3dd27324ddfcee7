//! History in revision order, as watches read it.

use super::Store;
use super::version::Stamp;
use crate::model::kv::{Event, Refusal, Revision, Watch};

/// A read stops at the first boundary between revisions after passing either of these.
const BATCH_CHANGES: usize = 4096;
const BATCH_BYTES: usize = 512 << 10;

impl Store {
    /// Whether all changes from `revision` on are still held. That outlasts their compaction a little.
    pub(crate) fn holds_changes_from(&self, revision: Revision) -> bool {
        revision > self.clock.swept.revision
    }

    /// The changes from `revision` on: each one's revision and key, and whether it is a deletion.
    pub(crate) fn changes_from(
        &self,
        revision: Revision,
    ) -> impl Iterator<Item = (Revision, &[u8], bool)> {
        let changes = self.log.range(Stamp::first_of(revision)..);
        changes.map(|(stamp, version)| (stamp.revision, &version.key[..], !version.is_live()))
    }

    /// The next events of a watch that has seen everything before `from`, in whole revisions, and
    /// the revision to go on from.
    pub(crate) fn events(
        &self,
        watch: &Watch,
        from: Revision,
    ) -> Result<(Vec<Event>, Revision), Refusal> {
        if !self.holds_changes_from(from) {
            return Err(Refusal::Compacted);
        }
        let (mut events, mut bytes) = (Vec::new(), 0);
        for (passed, (stamp, version)) in self.log.range(Stamp::first_of(from)..).enumerate() {
            if stamp.step == 0 && (passed >= BATCH_CHANGES || bytes >= BATCH_BYTES) {
                return Ok((events, stamp.revision));
            }
            if !watch.wants(&version.key, !version.is_live()) {
                continue;
            }
            let before = Stamp::first_of(stamp.revision);
            let previous = watch
                .previous
                .then(|| self.older_than(&version.key, before))
                .flatten();
            let previous = previous.filter(|old| old.is_live()).map(|old| old.entry());
            let event = Event {
                entry: version.entry(),
                previous,
            };
            bytes += event.size();
            events.push(event);
        }
        Ok((events, from.max(self.clock.revision + 1)))
    }
}
