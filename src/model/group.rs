//! A resource group's configuration.

use minicbor::{Decode, Encode};

use super::{Error, Labels, Name, check_label, limits};

/// A pool of query nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Group {
    /// The group takes nodes from others until it has this many.
    #[n(0)]
    pub requests: u32,
    /// The group gives away nodes beyond this many.
    #[n(1)]
    pub limits: u32,
    /// A node must carry all of these.
    #[n(2)]
    pub labels: Labels,
    /// The groups that it prefers to take nodes from.
    #[n(3)]
    pub transfer_from: Vec<Name>,
    /// The groups that it prefers to give nodes to.
    #[n(4)]
    pub transfer_to: Vec<Name>,
}

impl Group {
    /// The initial configuration of the group `default`: it requests no nodes, and accepts any.
    pub(crate) fn catch_all() -> Self {
        Self {
            limits: 1_000_000,
            ..Self::default()
        }
    }

    pub(crate) fn admits(&self, labels: &Labels) -> bool {
        self.labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
    }

    /// The groups in `transfer_from` and `transfer_to`.
    pub(crate) fn partners(&self) -> impl Iterator<Item = &Name> {
        self.transfer_from.iter().chain(&self.transfer_to)
    }

    pub(crate) fn check(&self, name: &Name) -> Result<(), Error> {
        if self.requests > self.limits {
            return Err(Error::invalid(format!(
                "group {name} requests {} nodes, above its limit of {}: raise the limit",
                self.requests, self.limits
            )));
        }
        limits::check("labels", self.labels.len(), limits::LABELS_PER_NODE)?;
        limits::check(
            "donors and receivers",
            self.partners().count(),
            limits::GROUPS,
        )?;
        if self.partners().any(|partner| partner == name) {
            return Err(Error::invalid(format!(
                "group {name} names itself as a donor or receiver: name other groups"
            )));
        }
        self.labels
            .iter()
            .try_for_each(|(key, value)| check_label(key, value))
    }
}
