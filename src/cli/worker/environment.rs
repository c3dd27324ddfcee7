//! The variables that tell a user's command about its assignment. Nothing is ever put into the command's text.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use tokio::process::Command;

use super::credentials::CredentialVariables;
use super::guard::READY_VARIABLE;
use crate::client::Client;
use crate::worker::Assignment;

pub(super) struct Environment {
    pub node: String,
    pub client: Client,
    pub credentials: CredentialVariables,
    pub assignment: Assignment,
}

impl Environment {
    /// Variables that don't apply are set to the empty string, so that none is inherited and scripts can use `set -u`.
    pub fn apply(&self, command: &mut Command) {
        fn text(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let assignment = &self.assignment;
        // Pass all members known now, since those that the worker started with may have been replaced.
        let endpoints = self
            .client
            .dial_options()
            .map(|known| known.endpoints.join(","));
        command.envs(self.credentials.0.iter().cloned());
        command.envs([
            ("SHARDWRIGHT_ENDPOINTS", endpoints.unwrap_or_default()),
            ("SHARDWRIGHT_EVENT", String::new()),
            (READY_VARIABLE, String::new()),
            ("SHARDWRIGHT_NODE", self.node.clone()),
            ("SHARDWRIGHT_KIND", assignment.kind.to_string()),
            ("SHARDWRIGHT_COLLECTION", assignment.collection.clone()),
            ("SHARDWRIGHT_CHANNEL", assignment.channel.to_string()),
            ("SHARDWRIGHT_REPLICA", text(assignment.replica)),
            ("SHARDWRIGHT_SEGMENT", text(assignment.segment.as_ref())),
            ("SHARDWRIGHT_OWNER_TOKEN", text(assignment.token)),
            (
                "SHARDWRIGHT_CHECKPOINT_HEX",
                format!("{:x}", assignment.checkpoint),
            ),
        ]);
        command.env("SHARDWRIGHT_STANDBY", text(assignment.standby.then_some(1)));
        let peers = [
            ("PRESENT", &assignment.present_owner),
            ("NEXT", &assignment.next_owner),
        ];
        for (which, peer) in peers {
            let (name, peer) = (format!("SHARDWRIGHT_{which}_OWNER"), peer.as_ref());
            command.env(
                format!("{name}_ADDRESS"),
                text(peer.map(|peer| &peer.address)),
            );
            command.env(name, text(peer.map(|peer| &peer.node)));
        }
        let (range, hex) = (assignment.range, |hash: u64| format!("{hash:016x}"));
        let succeeds = Vec::from_iter(assignment.succeeds.iter().map(u32::to_string));
        command.envs([
            ("SHARDWRIGHT_RANGE", text(range)),
            ("SHARDWRIGHT_ROOT", text(range.map(|range| range.root()))),
            ("SHARDWRIGHT_ROOTS", text(range.map(|range| range.roots()))),
            (
                "SHARDWRIGHT_RANGE_FIRST",
                text(range.map(|range| hex(range.first()))),
            ),
            (
                "SHARDWRIGHT_RANGE_LAST",
                text(range.map(|range| hex(range.last()))),
            ),
            ("SHARDWRIGHT_SUCCEEDS", succeeds.join(" ")),
            (
                "SHARDWRIGHT_INHERITED",
                assignment.inherited.len().to_string(),
            ),
        ]);
        // One variable could not hold them all.
        for (number, part) in (1u32..).zip(&assignment.inherited) {
            let (first, last) = (hex(part.range.first()), hex(part.range.last()));
            let line = format!("{} {first} {last} {:x}", part.channel, part.checkpoint);
            command.env(format!("SHARDWRIGHT_INHERITED_{number}"), line);
        }
        // A variable can't hold a zero byte, and part of a checkpoint would be worse than none.
        if assignment.checkpoint.contains(&0) {
            command.env_remove("SHARDWRIGHT_CHECKPOINT");
        } else {
            command.env(
                "SHARDWRIGHT_CHECKPOINT",
                OsStr::from_bytes(&assignment.checkpoint),
            );
        }
    }
}
