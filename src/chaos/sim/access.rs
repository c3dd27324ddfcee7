//! An operator who resets checkpoints, and a credential that reaches beyond its own service.

use std::time::Duration;

use bytes::Bytes;

use super::operator::name;
use super::world::{World, ms};
use crate::chaos::history::{Channel, Event};
use crate::model::change::Change;
use crate::model::{ClusterVersion, Scope, Token};
use crate::state::Command;

const RESET_GAP: Duration = ms(15_000);
const LIMITED_COMMAND_GAP: Duration = ms(8_000);
/// This many seeds in a hundred have each of the two.
const PERCENT: u32 = 40;

impl World {
    pub fn start_resets_and_limited_commands(&mut self, end: Duration) {
        if self.chance(PERCENT) {
            self.repeat_until(RESET_GAP, end, |world| _ = world.reset_checkpoint());
        }
        if self.chance(PERCENT) {
            self.repeat_until(LIMITED_COMMAND_GAP, end, |world| {
                _ = world.send_limited_command()
            });
        }
    }

    /// Sets the checkpoint of a channel that had an owner lately, which then tries to overwrite it.
    fn reset_checkpoint(&mut self) -> Option<()> {
        let grants = self.workers.grants().to_vec();
        let load = self.pick(&grants)?;
        let placement = self.placement();
        let service = placement
            .collection_named(&load.collection)
            .ok()?
            .info
            .service();
        if placement.version() < ClusterVersion::V2 || !service.is_default() {
            return None;
        }
        let (last_token, checkpoint) = (placement.meta.last_token, self.log.index());
        self.change(Change::SetCheckpoint {
            collection: load.collection.clone(),
            channel: load.channel,
            checkpoint: Bytes::copy_from_slice(&checkpoint.to_be_bytes()),
            expected: None,
        })
        .ok()?;
        self.record(Event::CheckpointSet {
            channel: Channel::new(&load.collection, load.channel),
            checkpoint,
            last_token: Token(last_token),
        });
        self.commit_under(&load)
    }

    /// Sends one of the operator's commands under a credential whose service has no node and no collection.
    fn send_limited_command(&mut self) -> Option<()> {
        if self.placement().version() < ClusterVersion::V2 {
            return None;
        }
        let change = match self.chance(60) {
            true => self.collection_change(),
            false => self.node_change(),
        }?;
        let scope = Scope {
            service: Some(name("outsider")),
            prefix: None,
        };
        let command = format!("{change:?}").into();
        let outcome = self.commit_as(Some(scope), Command::Change(Box::new(change)));
        let applied = outcome.is_ok();
        self.record(Event::LimitedCommand { command, applied });
        self.record_changes();
        Some(())
    }
}
