//! `replica`: a loaded collection's copies.

use anyhow::Result;

use super::change::ChangeFlags;
use super::global::Global;
use super::output::{counted, list, plain, table};
use super::wait::Goal;
use crate::client::{Client, ReplicaInfo};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List a collection's replicas, their nodes and their progress
    List { collection: String },
    /// Move replicas to another group, by rewriting the collection's groups
    Transfer {
        collection: String,
        /// The group that they leave
        #[arg(long, value_name = "GROUP")]
        from: String,
        /// The group that they go to
        #[arg(long, value_name = "GROUP")]
        to: String,
        /// How many replicas
        #[arg(long, value_name = "N", default_value_t = 1)]
        count: u32,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    match args {
        Args::List { collection } => {
            let replicas = global.client()?.replicas(&collection).await?;
            global.show(&replicas, || text(&replicas))
        }
        Args::Transfer {
            collection: name,
            from,
            to,
            count,
            flags,
        } => {
            let replicas = counted(count as usize, "replica");
            let goal = Goal::Collection(&name);
            let done = format!("Transferred {replicas} to group {to}.");
            let change = async |c: &Client| c.transfer_replicas(&name, &from, &to, count).await;
            flags.run(global, goal, done, change).await
        }
    }
}

fn text(replicas: &[ReplicaInfo]) -> String {
    let header = [
        "REPLICA",
        "GROUP",
        "STATE",
        "SERVED",
        "RW",
        "RO",
        "RW-STREAMING",
        "RO-STREAMING",
    ];
    let rows = replicas.iter().map(|replica| {
        [
            replica.id.to_string(),
            replica.group.clone(),
            replica.state.to_string(),
            format!("{}/{}", replica.served, replica.wanted),
            list(&replica.rw),
            list(&replica.ro),
            list(&replica.rw_streaming),
            list(&replica.ro_streaming),
        ]
    });
    let reasons = replicas.iter().filter_map(|replica| {
        let reason = plain(replica.reason.as_ref()?);
        Some(format!("\nReplica {} is waiting: {reason}", replica.id))
    });
    table(header, rows) + &String::from_iter(reasons)
}
