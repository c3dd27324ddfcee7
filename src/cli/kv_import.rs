//! `kv import`: makes the keys under a prefix the same as in an etcd, as of one revision.
//!
//! It compares both sides page by page and writes only the difference, so a second run finishes what the first began.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::etcd_source::{EtcdArgs, EtcdSource};
use super::global::Global;
use super::{output, wait};
use crate::client::Store;
use crate::model::ErrorKind;
use crate::model::kv::{Delete, Entry, Get, KeyRange, Op, Put, Revision, Txn, limits};

/// After the prefix, this key exists while an import is unfinished. It lets the next run change what this one wrote.
const MARKER: &[u8] = b"\0unfinished-import";
const WRITES_AT_ONCE: usize = 8;
const BATCH_BYTES: usize = 512 << 10;
/// How often progress is printed where there is no terminal for a bar.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Copy every key that begins with this; '' for all
    prefix: OsString,
    #[command(flatten)]
    etcd: EtcdArgs,
    /// Copy the keys as they were at this revision of etcd's [default: the newest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(Revision).range(1..))]
    revision: Option<Revision>,
    /// Also overwrite or delete the keys under the prefix that differ from etcd's
    #[arg(long)]
    replace: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    etcd_revision: Revision,
    keys: u64,
    written: u64,
    unchanged: u64,
    deleted: u64,
    /// Keys that were left out because their lease has ended in etcd since that revision.
    expired: u64,
}

struct Import {
    source: EtcdSource,
    store: Store,
    range: KeyRange,
    marker: Bytes,
    revision: Revision,
    keys: u64,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let prefix = args.prefix.as_encoded_bytes();
    let (range, store) = (KeyRange::prefix(prefix), global.client()?.store());
    let mut source = EtcdSource::new(args.etcd, global.timeout())?;
    let (revision, keys) = source.count(&range, args.revision).await?;
    let marker = Bytes::from([prefix, MARKER].concat());
    let unfinished = store.get(&marker).await?.is_some();
    if keys == 0 && !unfinished {
        bail!("etcd has no key that begins with {:?}", args.prefix);
    }
    let present = store.range(Get::new(range.clone()).count_only()).await?;
    let mut import = Import {
        source,
        store,
        range,
        marker,
        revision,
        keys,
    };
    if present.count > 0 && !unfinished && !args.replace {
        import.pass(Pass::Check).await?;
    }
    let note = "kv import has not finished: run it again";
    import.store.put(&import.marker, note).await?;
    let summary = import.pass(Pass::Copy).await;
    let summary = summary.context("the import is unfinished, and can be run again")?;
    import.store.delete(&import.marker).await?;
    global.show(&summary, || {
        format!(
            "Imported {} as of etcd's revision {revision}: {} written, {} unchanged, {} expired. Deleted {}.",
            output::counted(keys as usize, "key"),
            summary.written,
            summary.unchanged,
            summary.expired,
            output::counted(summary.deleted as usize, "other key"),
        )
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Fails if copying would change or delete a key.
    Check,
    Copy,
}

impl Import {
    async fn pass(&mut self, pass: Pass) -> Result<Summary> {
        let mut summary = Summary {
            etcd_revision: self.revision,
            keys: self.keys,
            ..Summary::default()
        };
        let unit = match pass {
            Pass::Check => "keys checked",
            Pass::Copy => "keys copied",
        };
        let (bar, mut printed) = (wait::bar(unit), Instant::now());
        bar.set_length(self.keys);
        let mut rest = self.range.clone();
        loop {
            let page = self.source.page(&rest, self.revision).await?;
            let mut span = rest.clone();
            let more = page.entries.last().filter(|_| page.more).map(after);
            if let Some(next) = &more {
                (span.end, rest.start) = (next.clone(), next.clone());
            }
            let read = page.entries.len() as u64;
            self.reconcile(span, page.entries, pass, &mut summary)
                .await?;
            bar.inc(read);
            if more.is_none() {
                return Ok(summary);
            }
            if bar.is_hidden() && printed.elapsed() >= PROGRESS_INTERVAL {
                output::note(format!("{} of {} {unit}", bar.position(), self.keys));
                printed = Instant::now();
            }
        }
    }

    /// Makes `theirs` the only keys in `span`.
    async fn reconcile(
        &mut self,
        mut span: KeyRange,
        theirs: Vec<Entry>,
        pass: Pass,
        summary: &mut Summary,
    ) -> Result<()> {
        let mut wanted = BTreeMap::from_iter(theirs.into_iter().map(|e| (e.key.clone(), e)));
        wanted.remove(&self.marker);
        for entry in wanted.values() {
            let alone = Txn::new().then(Put::new(&entry.key, &entry.value));
            alone
                .check()
                .with_context(|| format!("cannot import the key {}", shown(entry)))?;
        }
        if pass == Pass::Copy {
            summary.expired += self.copy_leases(&mut wanted).await?;
        }
        loop {
            let get = Get::new(span.clone()).limit(limits::TXN_OPS as u64);
            let ours = self.store.range(get).await?;
            let mut deletions = Vec::new();
            for entry in ours.entries.iter().filter(|entry| entry.key != self.marker) {
                match wanted.get(&entry.key) {
                    Some(same) if (&same.value, same.lease) == (&entry.value, entry.lease) => {
                        wanted.remove(&entry.key);
                        summary.unchanged += 1;
                    }
                    _ if pass == Pass::Check => bail!(
                        "the key {} exists here, and is different or missing in etcd: give --replace to make the prefix the same as etcd's",
                        shown(entry)
                    ),
                    Some(_) => {}
                    None => deletions.push((entry.size(), Delete::new(&entry.key).into())),
                }
            }
            summary.deleted += deletions.len() as u64;
            self.write(deletions).await?;
            match ours.entries.last().filter(|_| ours.more) {
                Some(last) => span.start = after(last),
                None => break,
            }
        }
        if pass == Pass::Check {
            return Ok(());
        }
        summary.written += wanted.len() as u64;
        let puts = wanted.into_values().map(|entry| {
            let mut put = Put::new(&entry.key, &entry.value);
            put.lease = entry.lease;
            (entry.size(), put.into())
        });
        self.write(puts.collect()).await
    }

    /// Grants the leases of `entries` under their own ids, so that their holders can renew them here. Removes the
    /// entries whose lease has ended, and returns how many those were.
    async fn copy_leases(&mut self, entries: &mut BTreeMap<Bytes, Entry>) -> Result<u64> {
        let before = entries.len();
        for id in BTreeSet::from_iter(entries.values().filter_map(|entry| entry.lease)) {
            let Some(ttl_secs) = self.source.lease_length(id).await? else {
                entries.retain(|_, entry| entry.lease != Some(id));
                continue;
            };
            match self.store.grant_as(id.get(), ttl_secs).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    self.store.renew(id).await?
                }
                granted => granted?,
            };
        }
        Ok((before - entries.len()) as u64)
    }

    /// Runs operations, which come with their sizes, in as few transactions as fit.
    async fn write(&self, ops: Vec<(usize, Op)>) -> Result<()> {
        let (mut batches, mut batch, mut bytes) = (Vec::new(), Txn::new(), 0);
        for (size, op) in ops {
            if bytes + size > BATCH_BYTES || batch.then.len() == limits::TXN_OPS {
                batches.push(mem::take(&mut batch));
                bytes = 0;
            }
            batch.then.push(op);
            bytes += size;
        }
        batches.push(batch);
        batches.retain(|batch| !batch.then.is_empty());
        let writes = stream::iter(batches).map(|batch| self.store.txn(batch));
        let _: Vec<_> = writes
            .buffer_unordered(WRITES_AT_ONCE)
            .try_collect()
            .await?;
        Ok(())
    }
}

/// The first key after an entry's.
fn after(entry: &Entry) -> Bytes {
    [&entry.key[..], &[0]].concat().into()
}

fn shown(entry: &Entry) -> String {
    let start = &entry.key[..entry.key.len().min(200)];
    format!("{:?}", String::from_utf8_lossy(start))
}
