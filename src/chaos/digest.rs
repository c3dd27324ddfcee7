//! The digest of a state, for runs that can see inside their members.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::cbor;
use crate::state::State;

/// Also covers the index of each node's assignments, which a restart builds differently from
/// `apply`.
pub(crate) fn digest(state: &State) -> u64 {
    let mut digest = 0;
    state.changes_since(&State::default(), &mut |change| {
        digest = xxh3_64_with_seed(
            &change.new.unwrap_or_default(),
            digest ^ xxh3_64(&change.key),
        );
    });
    for (node, holdings) in &state.placement.holdings {
        digest = xxh3_64_with_seed(format!("{node:?} {:?}", holdings.totals).as_bytes(), digest);
        for (id, held) in &holdings.held {
            digest = xxh3_64_with_seed(
                &cbor::encode(&(id, held.item, held.phase, held.version)),
                digest,
            );
        }
    }
    digest
}
