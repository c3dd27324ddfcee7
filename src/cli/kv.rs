//! `kv`: the key-value store from the command line.

use std::borrow::Cow;
use std::ffi::OsString;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;

use super::global::Global;
use super::{kv_import, output};
use crate::client::Store;
use crate::model::Token;
use crate::model::kv::{Delete, Entry, Get, KeyRange, OpResult, Put, Revision, Txn, Watch};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Set a key
    Put {
        key: OsString,
        #[arg(allow_negative_numbers = true)]
        value: OsString,
        #[command(flatten)]
        owner: Owner,
    },
    /// Print a key's value, or with --prefix each key and then its value; exit 1 if there is none
    Get {
        #[command(flatten)]
        keys: Keys,
        /// Read the store as it was at this revision
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(Revision).range(1..))]
        revision: Option<Revision>,
    },
    /// Delete a key
    Del {
        #[command(flatten)]
        keys: Keys,
        #[command(flatten)]
        owner: Owner,
    },
    /// Print each change to a key, until interrupted
    Watch {
        #[command(flatten)]
        keys: Keys,
        /// Begin with the changes of this revision
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(Revision).range(1..))]
        revision: Option<Revision>,
    },
    /// Copy the keys under a prefix from a running etcd, as of one revision
    Import(kv_import::Args),
}

#[derive(clap::Args)]
pub(super) struct Keys {
    key: OsString,
    /// Every key that begins with KEY
    #[arg(long)]
    prefix: bool,
}

impl Keys {
    fn range(&self) -> KeyRange {
        let key = self.key.as_encoded_bytes();
        if self.prefix {
            KeyRange::prefix(key)
        } else {
            KeyRange::key(key)
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Owner {
    /// Write only if this is the fencing token of the channel's current owner
    #[arg(long, value_name = "N", requires_all = ["collection", "channel"])]
    owner_token: Option<u64>,
    /// The collection that --owner-token is for
    #[arg(long, value_name = "C", requires = "owner_token")]
    collection: Option<String>,
    /// The channel that --owner-token is for
    #[arg(long, value_name = "N", requires = "owner_token")]
    channel: Option<u32>,
}

impl Owner {
    fn txn(self) -> Txn {
        match (self.collection, self.channel, self.owner_token) {
            (Some(collection), Some(channel), Some(token)) => {
                Txn::new().as_owner(&collection, channel, Token(token))
            }
            _ => Txn::new(),
        }
    }
}

/// An entry or an event as JSON. Bytes that are not UTF-8 are replaced.
#[derive(Serialize)]
struct JsonEntry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'static str>,
    key: Cow<'a, str>,
    value: Option<Cow<'a, str>>,
    create_revision: Revision,
    mod_revision: Revision,
    version: i64,
    lease: Option<String>,
}

impl<'a> From<&'a Entry> for JsonEntry<'a> {
    fn from(entry: &'a Entry) -> Self {
        Self {
            event: None,
            key: String::from_utf8_lossy(&entry.key),
            value: (entry.version > 0).then(|| String::from_utf8_lossy(&entry.value)),
            create_revision: entry.create_revision,
            mod_revision: entry.mod_revision,
            version: entry.version,
            lease: entry.lease.map(|lease| lease.to_string()),
        }
    }
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let store = global.client()?.store();
    match args {
        Args::Put { key, value, owner } => {
            let put = Put::new(key.as_encoded_bytes(), value.as_encoded_bytes());
            let revision = store.txn(owner.txn().then(put)).await?.revision;
            global.show(&json!({"revision": revision}), || {
                format!("written at revision {revision}")
            })
        }
        Args::Del { keys, owner } => {
            let result = store
                .txn(owner.txn().then(Delete::new(keys.range())))
                .await?;
            let [OpResult::Delete(deleted)] = &result.results[..] else {
                bail!("the member sent an unexpected response to a deletion");
            };
            let shown = json!({"revision": result.revision, "deleted": deleted.count});
            global.show(&shown, || format!("deleted {}", deleted.count))
        }
        Args::Import(args) => kv_import::run(args, global).await,
        Args::Get { keys, revision } => get(&store, &keys, revision.unwrap_or(0), global).await,
        Args::Watch { keys, revision } => watch(&store, &keys, revision.unwrap_or(0), global).await,
    }
}

async fn get(store: &Store, keys: &Keys, revision: Revision, global: &Global) -> Result<()> {
    let get = Get::new(keys.range()).at(revision);
    let entries = store.range(get).await?.entries;
    let Some(first) = entries.first() else {
        let begins = if keys.prefix { "begins with " } else { "" };
        bail!("no key {begins}{:?}: set one with `kv put`", keys.key);
    };
    match (global.json, keys.prefix) {
        (true, true) => output::json(&Vec::from_iter(entries.iter().map(JsonEntry::from))),
        (true, false) => output::json(&JsonEntry::from(first)),
        (false, true) => entries.iter().try_for_each(|entry| {
            output::bytes(&[&entry.key[..], b"\n", &entry.value, b"\n"].concat())
        }),
        (false, false) => output::bytes(&[&first.value[..], b"\n"].concat()),
    }
}

async fn watch(store: &Store, keys: &Keys, revision: Revision, global: &Global) -> Result<()> {
    let mut watcher = store
        .watch(Watch::new(keys.range()).starting_at(revision))
        .await?;
    loop {
        for event in watcher.next().await? {
            let kind = if event.is_delete() { "delete" } else { "put" };
            let shown = JsonEntry {
                event: Some(kind),
                ..JsonEntry::from(&event.entry)
            };
            global.show(&shown, || {
                let value = shown.value.as_ref();
                let value = value.map_or(String::new(), |value| format!(" {value}"));
                output::plain(&format!("{} {kind} {}{value}", event.revision(), shown.key))
            })?;
        }
    }
}
