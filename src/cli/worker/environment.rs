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
