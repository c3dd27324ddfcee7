//! What is stored for a service.

use minicbor::{Decode, Encode};

use crate::model::MaxUnavailable;

/// Not stored while it has its default value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Service {
    /// Whether its join window is open. That of the service `default` is `Meta::window_open`, as in release 1.
    #[n(0)]
    pub(super) window_open: bool,
    /// `Meta::topology` at the last change that concerned only this service. It is 0 while no node record names it.
    #[n(1)]
    pub(super) topology: u64,
    #[n(2)]
    pub(super) max_unavailable: Option<MaxUnavailable>,
}

impl Service {
    /// Whether users have set anything.
    pub(crate) fn has_policy(&self) -> bool {
        let policy = Self {
            window_open: false,
            topology: 0,
            ..self.clone()
        };
        policy != Self::default()
    }
}
