//! The flags of `collection create` and `collection alter` that set a collection's properties.

use clap::{Args, Command, Id};

use super::amounts::{checked, name_and_amount};
use crate::client::{CollectionProperties, OnRestart};
use crate::model::Error;

#[derive(Args)]
#[group(skip)]
pub(super) struct PropertyFlags {
    /// The service whose nodes hold it, which cannot be changed later [default: default]
    #[arg(long)]
    service: Option<String>,
    /// Give its channels no owners, so that it only serves reads; this cannot be changed later
    #[arg(long)]
    no_owners: bool,
    /// What the owner and each reader of one channel are expected to use, until they report; repeat for more
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = name_and_amount)]
    uses: Vec<(String, f64)>,
    /// Expect no use, so that its channels are balanced by count until they report
    #[arg(long, conflicts_with = "uses")]
    no_uses: bool,
    /// What a restarting node's owners do: move away and back, or wait for it [default: move]
    #[arg(long, value_name = "move|wait", value_parser = on_restart)]
    on_restart: Option<OnRestart>,
    /// Keep N other nodes prepared to own each channel, so that a failover takes no loading time [default: 0]
    #[arg(long, value_name = "N")]
    standbys: Option<u32>,
    /// Let its channels split and merge. It can have no segments, and its workers must have opted in to ranges
    #[arg(long)]
    elastic: bool,
    /// Fix its channels again, unless one has been split
    #[arg(long, conflicts_with_all = ["elastic", "auto_split"])]
    no_elastic: bool,
    /// Split the channels that block balance, and merge those that have gone cold; it must be elastic
    #[arg(long)]
    auto_split: bool,
    /// Split and merge only when asked to
    #[arg(long, conflicts_with = "auto_split")]
    no_auto_split: bool,
    /// Stop automatic splits at N channels [default: 256, or 4 times --channels if that is more]
    #[arg(long, value_name = "N")]
    max_channels: Option<u32>,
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

    pub(super) fn properties(self) -> Result<CollectionProperties, Error> {
        Ok(CollectionProperties {
            service: self.service,
            owners: self.no_owners.then_some(false),
            on_restart: self.on_restart,
            uses: Some(checked(self.uses)?).filter(|uses| self.no_uses || !uses.is_empty()),
            standbys: self.standbys,
            elastic: (self.elastic || self.no_elastic).then_some(self.elastic),
            auto_split: (self.auto_split || self.no_auto_split || self.no_elastic)
                .then_some(self.auto_split),
            max_channels: self.max_channels,
        })
    }
}

pub(super) fn on_restart(text: &str) -> Result<OnRestart, Error> {
    let choice = [OnRestart::Move, OnRestart::Wait]
        .into_iter()
        .find(|choice| choice.to_string() == text);
    choice.ok_or_else(|| Error::invalid(format!("bad on-restart {text:?}: use move or wait")))
}
