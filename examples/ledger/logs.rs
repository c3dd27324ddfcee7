//! The few log files that all channels share.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use shardwright::worker::dispatch::{Dispatcher, Entry, FileLog, FileLogWriter, Subscription};

const STREAMS: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Posting {
    pub account: String,
    pub amount: i64,
}

/// Channel `n` lies in file `n % STREAMS`.
pub struct Logs([PathBuf; STREAMS]);

impl Logs {
    pub fn open(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("can't create {}", dir.display()))?;
        let logs = Self(std::array::from_fn(|stream| {
            dir.join(format!("stream-{stream}.log"))
        }));
        logs.producer().context("can't create the log files")?;
        Ok(logs)
    }

    /// A position at or after every posting that the channel has been sent so far.
    pub fn end(&self, channel: u32) -> io::Result<u64> {
        Ok(fs::metadata(&self.0[channel as usize % STREAMS])?.len())
    }

    pub fn producer(&self) -> io::Result<Producer> {
        self.0
            .iter()
            .map(|path| FileLog::new(path).writer())
            .collect::<Result<_, _>>()
            .map(Producer)
    }

    pub fn consumers(&self) -> Consumers {
        Consumers(
            self.0
                .each_ref()
                .map(|path| Dispatcher::new(FileLog::new(path))),
        )
    }
}

pub struct Producer(Vec<FileLogWriter>);

impl Producer {
    pub fn append(&mut self, channel: u32, posting: &Posting) -> Result<()> {
        self.write(channel, posting)?;
        Ok(self.0[channel as usize % STREAMS].sync()?)
    }

    pub fn sync(&mut self) -> Result<()> {
        Ok(self.0.iter_mut().try_for_each(|writer| writer.sync())?)
    }

    /// The tick after the posting tells every other channel of the file that it has missed nothing.
    pub fn write(&mut self, channel: u32, posting: &Posting) -> Result<()> {
        let message = Entry::message(channel.to_string(), serde_json::to_vec(posting)?);
        let writer = &mut self.0[channel as usize % STREAMS];
        writer.append(&[
            message,
            Entry::Tick(UNIX_EPOCH.elapsed()?.as_millis() as u64),
        ])?;
        Ok(())
    }
}

/// One dispatcher for each file, however many owners and readers a node holds.
pub struct Consumers([Dispatcher; STREAMS]);

impl Consumers {
    pub fn follow(&self, channel: u32, position: u64) -> Result<Subscription> {
        Ok(self.0[channel as usize % STREAMS].register(channel.to_string(), position)?)
    }
}
