//! `collection`: lists, creates, loads, alters, reshards, releases and drops collections.

use anyhow::{Result, bail};

use super::amounts::uses_text;
use super::change::{Alter, ChangeFlags, Load};
use super::failure::Usage;
use super::global::Global;
use super::output::{counted, fields, list, table, yes_no};
use super::properties::PropertyFlags;
use super::wait::Goal;
use crate::client::{Client, CollectionInfo, ReplicaState};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the collections
    List,
    /// Show a collection, and where its load configuration comes from
    Show { collection: String },
    /// Create a collection, whose channels then get owners
    Create {
        #[command(flatten)]
        target: Target,
        /// The number of channels, which only an elastic collection can raise later; they are numbered from 0
        #[arg(long, value_name = "N")]
        channels: u32,
        /// The database to create it in [default: default]
        #[arg(long)]
        database: Option<String>,
        #[command(flatten)]
        properties: PropertyFlags,
    },
    /// Load a collection's replicas, or change them while they serve
    Load {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        load: Load,
    },
    /// Change a collection's own load configuration or its properties, whether it is loaded or not
    #[command(group = Alter::group().args(PropertyFlags::ids()))]
    Alter {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        alter: Alter,
        #[command(flatten)]
        properties: PropertyFlags,
    },
    /// Split or merge an elastic collection's channels until there are N, while they serve
    Reshard {
        #[command(flatten)]
        target: Target,
        /// At least as many as it was created with
        #[arg(long, value_name = "N")]
        channels: u32,
    },
    /// Release a collection's replicas; its owners stay
    Release(Target),
    /// Drop a collection, with its segments and checkpoints
    Drop(Target),
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// NAME, or DATABASE/NAME
    #[arg(value_name = "COLLECTION")]
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    match args {
        Args::List => {
            let collections = global.client()?.collections().await?;
            global.show(&collections, || overview(&collections))
        }
        Args::Show { collection } => {
            let collection = global.client()?.collection(&collection).await?;
            global.show(&collection, || details(&collection))
        }
        Args::Create {
            target: Target { name, flags },
            channels,
            database,
            properties,
        } => {
            let name = full_name(name, database)?;
            let goal = Goal::Collection(&name);
            let done = format!("Created collection {name}.");
            let properties = properties.properties()?;
            let change =
                async |c: &Client| c.create_collection_with(&name, channels, properties).await;
            flags.run(global, goal, done, change).await
        }
        Args::Load {
            target: Target { name, flags },
            load,
        } => {
            let (goal, options) = (Goal::Collection(&name), load.options());
            let change = async |c: &Client| c.load_collection(&name, options).await;
            let changed = flags.submit(global, goal, change).await?;
            let done = match flags.waits() && !global.json {
                true => loaded(&name, global).await,
                false => format!("Loading collection {name}."),
            };
            flags.print(global, &changed, done)
        }
        Args::Alter {
            target: Target { name, flags },
            alter,
            properties,
        } => {
            let goal = Goal::Collection(&name);
            let done = format!("Altered collection {name}.");
            let (load, properties) = (alter.options(), properties.properties()?);
            let change = async |c: &Client| c.alter_collection_with(&name, load, properties).await;
            flags.run(global, goal, done, change).await
        }
        Args::Reshard {
            target: Target { name, flags },
            channels,
        } => {
            let verb = if flags.waits() {
                "Resharded"
            } else {
                "Resharding"
            };
            let done = format!(
                "{verb} collection {name} to {}.",
                counted(channels as usize, "channel")
            );
            let change = async |c: &Client| c.reshard_collection(&name, channels).await;
            flags
                .run(global, Goal::Collection(&name), done, change)
                .await
        }
        Args::Release(Target { name, flags }) => {
            let goal = Goal::Collection(&name);
            let done = format!("Released collection {name}.");
            let change = async |c: &Client| c.release_collection(&name).await;
            flags.run(global, goal, done, change).await
        }
        Args::Drop(Target { name, flags }) => {
            let done = format!("Dropped collection {name}.");
            let change = async |c: &Client| c.drop_collection(&name).await;
            flags.run(global, Goal::Gone(&name), done, change).await
        }
    }
}

/// The message after `load --wait`. The load has succeeded, so a failure to count the replicas is not an error.
async fn loaded(name: &str, global: &Global) -> String {
    let replicas = async { anyhow::Ok(global.client()?.replicas(name).await?) };
    let Ok(replicas) = replicas.await else {
        return format!("Collection {name} is loaded.");
    };
    let serving = replicas.iter().filter(|r| r.state == ReplicaState::Serving);
    let (serving, all) = (serving.count(), counted(replicas.len(), "replica"));
    format!("Collection {name} is loaded: {serving} of {all} serving.")
}

fn full_name(name: String, database: Option<String>) -> Result<String> {
    match (database, name.split_once('/')) {
        (Some(database), None) => Ok(format!("{database}/{name}")),
        (Some(database), Some((named, _))) if named != database => bail!(Usage(format!(
            "{name} is not in the database {database}: name the database once"
        ))),
        _ => Ok(name),
    }
}

fn overview(collections: &[CollectionInfo]) -> String {
    let header = [
        "COLLECTION",
        "CHANNELS",
        "SEGMENTS",
        "ROWS",
        "LOADED",
        "REPLICAS",
        "GROUPS",
        "SERVICE",
    ];
    let rows = collections.iter().map(|collection| {
        [
            collection.name.clone(),
            collection.current_channels.to_string(),
            collection.segments.to_string(),
            collection.rows.to_string(),
            yes_no(collection.loaded),
            collection.replicas.to_string(),
            list(&collection.groups),
            collection.service.clone(),
        ]
    });
    table(header, rows)
}

fn channels(collection: &CollectionInfo) -> String {
    let (now, roots) = (collection.current_channels, collection.channels);
    match collection.reshard {
        Some(reshard) => format!("{now} (resharding from {} to {})", reshard.from, reshard.to),
        None if now != roots => format!("{now} (created with {roots})"),
        None => now.to_string(),
    }
}

fn elastic(collection: &CollectionInfo) -> String {
    match collection.max_channels.filter(|_| collection.auto_split) {
        Some(most) => format!("yes, with auto-split up to {most} channels"),
        None => yes_no(collection.elastic),
    }
}

fn details(collection: &CollectionInfo) -> String {
    let (replicas, groups) = (collection.replicas, list(&collection.groups));
    let replicas = format!("{replicas} (from the {})", collection.replicas_from);
    let groups = format!("{groups} (from the {})", collection.groups_from);
    let uses = uses_text(&collection.uses);
    fields([
        ("Collection", collection.name.clone()),
        ("Database", collection.database.clone()),
        ("Service", collection.service.clone()),
        ("Channels", channels(collection)),
        ("Elastic", elastic(collection)),
        ("Owners", yes_no(collection.owners)),
        ("On restart", collection.on_restart.to_string()),
        ("Standbys", collection.standbys.to_string()),
        ("Segments", collection.segments.to_string()),
        ("Rows", collection.rows.to_string()),
        ("Loaded", yes_no(collection.loaded)),
        ("Replicas", replicas),
        ("Groups", groups),
        (
            "Uses",
            if uses.is_empty() {
                "-".to_owned()
            } else {
                uses
            },
        ),
    ])
}
