//! Digests of the state: wrapping sums of a hash of each record, so that they can be updated incrementally.

use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::state::{self, RecordChange};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(super) struct Digest {
    /// The digest of all records. It shows whether a stored copy is complete.
    #[n(0)]
    pub all: u64,
    /// The digest of the records that must be equal on every member.
    #[n(1)]
    pub compared: u64,
}

impl Digest {
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        self.shift(key, hash(key, value));
    }

    pub fn follow(&mut self, change: &RecordChange) {
        let of =
            |value: &Option<Vec<u8>>| value.as_ref().map_or(0, |value| hash(&change.key, value));
        self.shift(&change.key, of(&change.new).wrapping_sub(of(&change.old)));
    }

    fn shift(&mut self, key: &[u8], by: u64) {
        self.all = self.all.wrapping_add(by);
        if state::is_compared(key) {
            self.compared = self.compared.wrapping_add(by);
        }
    }
}

fn hash(key: &[u8], value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(key))
}
