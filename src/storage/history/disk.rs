//! The history's directory: its sealed files, its tail file, and the record of whose it is.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::block;
use super::contents::{Contents, Part, Run};
use super::sealed::Sealed;
use crate::storage::frame;

const META: &str = "meta";
const META_KIND: &[u8] = b"shardwright history directory";
const TAIL_KIND: &[u8] = b"shardwright history tail";

/// Files are named by their first log index, with these extensions.
const SEALED: &str = "events";
const TAIL: &str = "tail";

#[derive(Encode, Decode)]
struct Meta {
    /// The Raft id of the data that the history belongs to.
    #[n(0)]
    owner: u64,
    #[n(1)]
    horizon: u64,
}

/// One frame of a tail file: the events of the entries from the end of the frame before it, up to `end`.
#[derive(Encode, Decode)]
struct Append {
    #[n(0)]
    end: u64,
    #[n(1)]
    blocks: Vec<ByteVec>,
}

/// How much of the open part is synced in its tail file.
#[derive(Clone, Copy, Default)]
struct Tail {
    start: u64,
    end: u64,
    batches: usize,
    bytes: u64,
}

pub(super) struct Disk {
    path: PathBuf,
    owner: u64,
    tail: Tail,
}

/// Keeps the history in `path` for data that gets another Raft id.
pub(in crate::storage) fn change_owner(path: &Path, from: u64, owner: u64) -> io::Result<()> {
    match read_meta(path) {
        Ok(meta) if meta.owner == from => write_meta(path, &Meta { owner, ..meta }),
        _ => Ok(()),
    }
}

impl Disk {
    /// Loads what can be read. Another member's history, or another cluster's, is deleted.
    pub(super) fn open(path: PathBuf, owner: u64, now_ms: u64) -> io::Result<(Self, Contents)> {
        let horizon = match read_meta(&path) {
            Ok(meta) if meta.owner == owner => meta.horizon,
            found => {
                match found {
                    Ok(_) => frame::remove(&path)?,
                    // The files are far more likely this member's own than left over.
                    Err(error) if is_damage(&error) || error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
                fs::create_dir_all(&path)?;
                frame::sync_parent(&path)?;
                write_meta(&path, &Meta { owner, horizon: 0 })?;
                0
            }
        };
        let mut disk = Self {
            path,
            owner,
            tail: Tail::default(),
        };
        let contents = disk.load(horizon, now_ms)?;
        Ok((disk, contents))
    }

    fn load(&mut self, horizon: u64, now_ms: u64) -> io::Result<Contents> {
        let mut paths = fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        // A sealed file sorts before the tail file that it was made from.
        paths.sort();
        let (mut closed, mut covered) = (BTreeMap::new(), horizon);
        for path in paths {
            let part = match path.extension().and_then(|extension| extension.to_str()) {
                Some(SEALED) => {
                    Sealed::open(path.clone()).map(|file| (Part::File(Arc::new(file)), None))
                }
                Some(TAIL) => {
                    read_tail(&path, now_ms).map(|(run, tail)| (Part::Memory(run), Some(tail)))
                }
                Some("partial") => {
                    frame::remove(&path)?;
                    continue;
                }
                _ => continue,
            };
            match part {
                Ok((part, tail))
                    if covered <= part.span().start && part.span().start < part.span().end =>
                {
                    covered = part.span().end;
                    self.tail = tail.unwrap_or_default();
                    closed.insert(part.span().start, part);
                }
                Ok(_) => frame::remove(&path)?,
                Err(error) if is_damage(&error) => {
                    tracing::warn!(path = %path.display(), %error, "a file of the history is damaged; its events are a gap");
                    frame::remove(&path)?;
                }
                Err(error) => return Err(error),
            }
        }
        let open = match closed.pop_last() {
            Some((_, Part::Memory(run))) => run,
            last => {
                closed.extend(last);
                Run::empty(covered, now_ms)
            }
        };
        Ok(Contents {
            closed,
            open,
            horizon,
        })
    }

    fn file(&self, start: u64, extension: &str) -> PathBuf {
        self.path.join(format!("{start:020}.{extension}"))
    }

    pub(super) fn seal(&mut self, run: &Run) -> io::Result<Sealed> {
        let sealed = Sealed::write(self.file(run.span.start, SEALED), run)?;
        frame::remove(&self.file(run.span.start, TAIL))?;
        Ok(sealed)
    }

    /// Brings the open part's tail file up to date, and syncs it.
    pub(super) fn append(&mut self, run: &Run) -> io::Result<()> {
        let (start, end) = (run.span.start, run.span.end);
        if self.tail.start != start || self.tail.bytes == 0 {
            self.tail = Tail {
                start,
                end: start,
                ..Tail::default()
            };
        }
        if end <= self.tail.end {
            return Ok(());
        }
        let batches = run.batches.iter().skip(self.tail.batches);
        let events = Vec::from_iter(batches.flat_map(|batch| batch.iter()));
        let blocks = block::encode_all(&events)
            .into_iter()
            .map(ByteVec::from)
            .collect();
        let is_new = self.tail.bytes == 0;
        let mut bytes = if is_new {
            frame::preamble(TAIL_KIND)
        } else {
            Vec::new()
        };
        bytes.extend(frame::encode(&Append { end, blocks }));

        let path = self.file(start, TAIL);
        let mut file = File::options().create(true).append(true).open(&path)?;
        let length = file.metadata()?.len();
        if length < self.tail.bytes {
            // Something else has cut or deleted it, so it is written anew.
            self.tail.bytes = 0;
            return self.append(run);
        }
        if length > self.tail.bytes {
            // A torn write.
            file.set_len(self.tail.bytes)?;
        }
        file.write_all(&bytes)?;
        file.sync_data()?;
        if is_new {
            frame::sync_parent(&path)?;
        }
        let (batches, bytes) = (run.batches.len(), self.tail.bytes + bytes.len() as u64);
        self.tail = Tail {
            start,
            end,
            batches,
            bytes,
        };
        Ok(())
    }

    pub(super) fn tail_bytes(&self) -> u64 {
        self.tail.bytes
    }

    pub(super) fn save_horizon(&self, horizon: u64) -> io::Result<()> {
        let owner = self.owner;
        write_meta(&self.path, &Meta { owner, horizon })
    }
}

fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

fn read_meta(dir: &Path) -> io::Result<Meta> {
    let bytes = fs::read(dir.join(META))?;
    let mut rest = &bytes[..];
    frame::check_preamble(&frame::read(&mut rest)?.unwrap_or_default(), META_KIND)?;
    frame::decode(frame::body(rest)?)
}

fn write_meta(dir: &Path, meta: &Meta) -> io::Result<()> {
    let bytes = [frame::preamble(META_KIND), frame::encode(meta)].concat();
    frame::replace(&dir.join(META), |file| file.write_all(&bytes)).map(drop)
}

/// Reads up to the first frame that is torn or damaged.
fn read_tail(path: &Path, now_ms: u64) -> io::Result<(Run, Tail)> {
    let start = path
        .file_stem()
        .and_then(|stem| stem.to_str()?.parse().ok());
    let start = start.ok_or_else(|| frame::damaged("its name is no log index"))?;
    let content = fs::read(path)?;
    let mut rest = &content[..];
    frame::check_preamble(&frame::read(&mut rest)?.unwrap_or_default(), TAIL_KIND)?;
    let (mut run, mut bytes) = (Run::empty(start, now_ms), 0);
    let decode = |bytes: &[u8]| -> io::Result<_> {
        let (Append { end, blocks }, mut events) =
            (frame::decode(frame::body(bytes)?)?, Vec::new());
        blocks
            .iter()
            .try_for_each(|bytes| block::read(bytes, None, &mut events))?;
        Ok((end, events))
    };
    while let Some(Ok((end, events))) = frame::read(&mut rest)?.as_deref().map(decode) {
        run.extend(end, Arc::new(events));
        bytes = (content.len() - rest.len()) as u64;
    }
    let (end, batches) = (run.span.end, run.batches.len());
    Ok((
        run,
        Tail {
            start,
            end,
            batches,
            bytes,
        },
    ))
}
