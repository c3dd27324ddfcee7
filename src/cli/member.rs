//! `member`: the coordinator processes.

use anyhow::Result;
use serde_json::json;

use super::global::Global;
use super::output::{optional, table};
use crate::client::MemberInfo;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the members and their roles
    List,
    /// Remove a member from the cluster permanently
    Remove { id: String },
    /// Make a member the leader
    TransferLeader { id: String },
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    match args {
        Args::List => {
            let members = client.members().await?;
            global.show(&members, || text(&members))
        }
        Args::Remove { id } => {
            client.remove_member(&id).await?;
            global.show(&json!({ "removed": id }), || {
                format!("{id} is no longer a member.")
            })
        }
        Args::TransferLeader { id } => {
            client.transfer_leader(&id).await?;
            global.show(&json!({ "leader": id }), || format!("{id} is the leader."))
        }
    }
}

pub(super) fn text(members: &[MemberInfo]) -> String {
    let rows = members.iter().map(|member| {
        [
            member.id.clone(),
            member.address.clone(),
            member.role.to_string(),
            member.applied.to_string(),
            member
                .supported_version
                .map_or("-".into(), |version| version.to_string()),
            optional(&member.zone),
        ]
    });
    table(
        ["MEMBER", "ADDRESS", "ROLE", "APPLIED", "SUPPORTS", "ZONE"],
        rows,
    )
}
