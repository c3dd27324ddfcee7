//! A service's record. A service exists while a node, a collection or a record names it.

use minicbor::{Decode, Encode};

use super::Placement;
use crate::model::Name;

/// Not stored while it has its default value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Service {
    /// Whether its join window is open. That of the service `default` is `Meta::window_open`, as in release 1.
    #[n(0)]
    pub(super) window_open: bool,
}

impl Placement {
    /// The service's record, which has default values if nothing has been set.
    pub(crate) fn service(&self, name: &Name) -> Service {
        self.services.get(name).cloned().unwrap_or_default()
    }

    pub(super) fn edit_service(&mut self, name: &Name, edit: impl FnOnce(&mut Service)) {
        let mut service = self.service(name);
        edit(&mut service);
        if service == Service::default() {
            self.services.remove(name);
        } else {
            self.services.insert(name.clone(), service);
        }
    }
}
