//! Every stated limit on input. docs/limits.md lists them for users.

use super::Error;

pub(crate) const NAME_BYTES: usize = 128;
pub(crate) const ADDRESS_BYTES: usize = 512;
pub(crate) const LABELS_PER_NODE: usize = 64;
pub(crate) const LABEL_KEY_BYTES: usize = 128;
pub(crate) const LABEL_VALUE_BYTES: usize = 256;
pub(crate) const CAPACITY: usize = 1_000_000_000;
pub(crate) const NODES: usize = 16_384;
pub(crate) const GROUPS: usize = 1_024;
pub(crate) const DATABASES: usize = 4_096;
pub(crate) const COLLECTIONS: usize = 65_536;
pub(crate) const CHANNELS_PER_COLLECTION: usize = 16_384;
pub(crate) const REPLICAS_PER_COLLECTION: usize = 64;
pub(crate) const SEGMENTS_PER_COLLECTION: usize = 1_000_000;
pub(crate) const SEGMENTS_PER_CHANGE: usize = 100_000;
pub(crate) const ROWS_PER_SEGMENT: u64 = 1_000_000_000_000;
pub(crate) const CHECKPOINT_BYTES: usize = 16 * 1024;
/// Longer reasons for a failed load are cut, not refused.
pub(crate) const LOAD_ERROR_BYTES: usize = 512;

/// Refuses `count` of `what` past `limit`.
pub(crate) fn check(what: &str, count: usize, limit: usize) -> Result<(), Error> {
    if count > limit {
        return Err(Error::limit(format!(
            "too many {what}: {count}, and the limit is {limit}"
        )));
    }
    Ok(())
}
