//! The flags of `collection create` and `collection alter` that set a collection's properties.

use clap::{Args, Command, Id};

use crate::client::CollectionProperties;

#[derive(Args)]
#[group(skip)]
pub(super) struct PropertyFlags {
    /// The service whose nodes hold it, which cannot be changed later [default: default]
    #[arg(long)]
    service: Option<String>,
    /// Give its channels no owners, so that it only serves reads; this cannot be changed later
    #[arg(long)]
    no_owners: bool,
}

impl PropertyFlags {
    /// The ids of these flags, for an argument group.
    pub(super) fn ids() -> Vec<Id> {
        let command = Self::augment_args(Command::new("properties"));
        command
            .get_arguments()
            .map(|arg| arg.get_id().clone())
            .collect()
    }

    pub(super) fn properties(self) -> CollectionProperties {
        CollectionProperties {
            service: self.service,
            owners: self.no_owners.then_some(false),
        }
    }
}
