//! Every stated limit on input. docs/limits.md lists them for users.

use super::Error;

pub(crate) const NAME_BYTES: usize = 128;
pub(crate) const ADDRESS_BYTES: usize = 512;
pub(crate) const LABELS_PER_NODE: usize = 64;
pub(crate) const LABEL_KEY_BYTES: usize = 128;
pub(crate) const LABEL_VALUE_BYTES: usize = 256;
pub(crate) const CAPACITY: usize = 1_000_000_000;
/// The resources that one node may declare and report, or one item use.
pub(crate) const RESOURCES: usize = 16;
/// The largest amount of a resource.
pub(crate) const AMOUNT: u64 = 1_000_000_000_000_000_000;
pub(crate) const LOAD_REPORTS_PER_MESSAGE: usize = 4_096;
/// Reports that the leader has yet to average. Further ones are dropped.
pub(crate) const WAITING_LOAD_REPORTS: usize = 262_144;
pub(crate) const NODES: usize = 16_384;
pub(crate) const HOLDINGS_PER_NODE: usize = 4_000_000;
pub(crate) const SERVICES: usize = 256;
pub(crate) const PREDECESSORS: usize = 8;
pub(crate) const GROUPS: usize = 1_024;
pub(crate) const DATABASES: usize = 4_096;
pub(crate) const COLLECTIONS: usize = 65_536;
pub(crate) const CHANNELS_PER_COLLECTION: usize = 16_384;
pub(crate) const REPLICAS_PER_COLLECTION: usize = 64;
pub(crate) const STANDBYS_PER_CHANNEL: usize = 8;
pub(crate) const SEGMENTS_PER_COLLECTION: usize = 1_000_000;
pub(crate) const SEGMENTS_PER_CHANGE: usize = 100_000;
pub(crate) const ROWS_PER_SEGMENT: u64 = 1_000_000_000_000;
pub(crate) const CHECKPOINT_BYTES: usize = 16 * 1024;
/// The checkpoints that a merged channel may hold until its first commit.
pub(crate) const INHERITED_CHECKPOINTS: usize = 64;
/// Their total size, which in hexadecimal must fit in a child's environment.
pub(crate) const INHERITED_BYTES: usize = 256 * 1024;
/// The retired channels that a grant names, besides those whose checkpoints it inherits.
pub(crate) const SUCCEEDED_CHANNELS: usize = 64;
pub(crate) const HISTOGRAM_POINTS: usize = 64;
pub(crate) const HISTOGRAMS_PER_MESSAGE: usize = 64;
pub(crate) const HOT_KEY_BYTES: usize = 128;
pub(crate) const PERMIT_TTL_SECONDS: u64 = 604_800;
/// A longer error from a failed load is truncated, not refused.
pub(crate) const LOAD_ERROR_BYTES: usize = 512;

/// The total size of a request's headers.
pub(crate) const HEADER_BYTES: usize = 16 * 1024;
pub(crate) const CLIENT_CONNECTIONS: usize = 10_000;
pub(crate) const REQUESTS_IN_FLIGHT: usize = 8_192;
pub(crate) const CLIENT_STREAMS: usize = 32_768;
/// The default and the minimum for the memory that a member may use in addition to its data.
pub(crate) const MEMORY_BUDGET_BYTES: usize = 480 << 20;
pub(crate) const MIN_MEMORY_BUDGET_BYTES: usize = 128 << 20;
/// The part of that budget which is not available to clients' calls.
pub(crate) const RESERVED_MEMORY_BYTES: usize = 96 << 20;
/// A request or a response up to this size never waits for a larger one.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 32 << 10;
/// The longest that a call waits for memory.
pub(crate) const MEMORY_WAIT_SECONDS: u64 = 30;
/// A call ends when its caller has sent nothing of a large request, or read nothing of a response, for this long.
pub(crate) const STALL_SECONDS: u64 = 10;
/// The same for a response, while memory is short.
pub(crate) const STALL_SECONDS_IN_OVERLOAD: u64 = 2;
/// The same for a backup, whether or not memory is short.
pub(crate) const BACKUP_STALL_SECONDS: u64 = 3_600;
/// Health checks, scrapes and etcd logins.
pub(crate) const PROBES_IN_FLIGHT: usize = 4_096;
/// The size of a message that needs no credential.
pub(crate) const OPEN_MESSAGE_BYTES: usize = 4 * 1024;
/// Connections that have yet to make an accepted call, and how long each may take to make one.
pub(crate) const PENDING_CONNECTIONS: usize = 2_048;
pub(crate) const PENDING_CONNECTION_SECONDS: u64 = 10;
pub(crate) const MIN_ACCESS_TOKEN_BYTES: usize = 16;
pub(crate) const ACCESS_TOKEN_BYTES: usize = 512;
pub(crate) const CREDENTIAL_FILE_BYTES: usize = 1024 * 1024;

/// A member records this many refused attempts at once, and then one in each interval.
pub(crate) const REFUSALS_AT_ONCE: u32 = 30;
pub(crate) const REFUSAL_INTERVAL_SECONDS: u64 = 10;
/// How many of the history's newest events can be asked for by their count.
pub(crate) const LAST_EVENTS: usize = 100_000;

/// Fails if `count` exceeds `limit`. `what` names the things counted.
pub(crate) fn check(what: &str, count: usize, limit: usize) -> Result<(), Error> {
    if count > limit {
        return Err(Error::limit(format!(
            "too many {what}: {count}, and the limit is {limit}"
        )));
    }
    Ok(())
}
