//! How a member reaches the others.

use crate::model::Error;
use crate::wire::dial::{Channel, Dialer};

/// The one place where calls between members get their connection and their credentials.
pub(crate) trait Transport: Send + Sync + 'static {
    /// A new connection to the member `id` at `address`, which connects at its first use. `id` is empty for the address
    /// that a new member joins through.
    ///
    /// Consensus keeps a few for each peer, and asks for new ones when a peer becomes unreachable.
    fn connect(&self, id: &str, address: &str) -> Result<Channel, Error>;
}

impl Transport for Dialer {
    fn connect(&self, _id: &str, address: &str) -> Result<Channel, Error> {
        self.dial(address)
    }
}
