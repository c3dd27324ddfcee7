//! `database`: sets of collections that share a load configuration.

use anyhow::Result;

use super::change::{Alter, ChangeFlags};
use super::global::Global;
use super::output::{list, optional, table};
use super::wait::Goal;
use crate::client::{Client, DatabaseInfo};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the databases
    List,
    /// Create a database
    Create(Target),
    /// Change the load configuration that a database's collections inherit
    #[command(group = Alter::group())]
    Alter {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        alter: Alter,
    },
    /// Drop an empty database
    Drop(Target),
}

#[derive(clap::Args)]
pub(super) struct Target {
    #[arg(value_name = "DATABASE")]
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let all = Goal::Cluster;
    match args {
        Args::List => {
            let databases = global.client()?.databases().await?;
            global.show(&databases, || text(&databases))
        }
        Args::Create(Target { name, flags }) => {
            let done = format!("Created database {name}.");
            let change = async |c: &Client| c.create_database(&name).await;
            flags.run(global, all, done, change).await
        }
        Args::Alter {
            target: Target { name, flags },
            alter,
        } => {
            let done = format!("Altered database {name}.");
            let change = async |c: &Client| c.alter_database(&name, alter.options()).await;
            flags.run(global, all, done, change).await
        }
        Args::Drop(Target { name, flags }) => {
            let done = format!("Dropped database {name}.");
            let change = async |c: &Client| c.drop_database(&name).await;
            flags.run(global, all, done, change).await
        }
    }
}

fn text(databases: &[DatabaseInfo]) -> String {
    let rows = databases.iter().map(|database| {
        [
            database.name.clone(),
            database.collections.to_string(),
            optional(&database.replicas),
            list(database.groups.iter().flatten()),
        ]
    });
    table(["DATABASE", "COLLECTIONS", "REPLICAS", "GROUPS"], rows)
}
