//! A follower's connection to the leader for forwarded calls. Raft has a connection of its own.

use parking_lot::Mutex;

use crate::model::Error;
use crate::wire::dial::Channel;

/// The channel, with the term and the address that it was opened for.
#[derive(Default)]
pub(super) struct LeaderConnection(Mutex<Option<(u64, String, Channel)>>);

impl LeaderConnection {
    /// Reuses the channel until the term or the leader's address changes.
    pub(super) fn get_or_connect(
        &self,
        term: u64,
        address: &str,
        connect: impl FnOnce() -> Result<Channel, Error>,
    ) -> Result<Channel, Error> {
        let mut cached = self.0.lock();
        match &*cached {
            Some((t, a, channel)) if *t == term && a == address => Ok(channel.clone()),
            _ => Ok(cached.insert((term, address.into(), connect()?)).2.clone()),
        }
    }
}
