//! Outside storage with one fence for each channel: a file of postings that refuses a token below the highest it has seen.
//!
//! A real store checks the token as it writes. A file can't, and a lock would let a paused owner hold up the next. So
//! every record carries its token, and counts only if no higher one comes before it.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use shardwright::Token;

use super::logs::Posting;

/// A posting, with the id that makes it count once however often it is sent.
pub type Deposit = (u64, Posting);

#[derive(Serialize, Deserialize)]
struct Record {
    token: Token,
    deposits: Vec<Deposit>,
}

pub struct Journal {
    file: File,
    read_to: u64,
    fence: Token,
}

impl Journal {
    pub fn name_of(channel: u32) -> String {
        format!("channel-{channel}")
    }

    /// Raises the journal's fence to `token`, and then reads it. So no earlier owner can add what this has missed.
    pub fn fence(dir: &Path, name: &str, token: Token) -> Result<(Self, Vec<Deposit>)> {
        let dir = dir.join("journals");
        fs::create_dir_all(&dir)?;
        let file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(dir.join(name))?;
        File::open(dir)?.sync_all()?;
        let mut journal = Self {
            file,
            read_to: 0,
            fence: Token(0),
        };
        let deposits = journal.write_and_read(token, Vec::new())?;
        Ok((journal, deposits))
    }

    /// Fails if the fence has passed `token`.
    pub fn append(&mut self, token: Token, deposits: Vec<Deposit>) -> Result<()> {
        self.write_and_read(token, deposits)?;
        ensure!(
            self.fence == token,
            "token {token} is fenced off by token {}",
            self.fence
        );
        Ok(())
    }

    /// Appends a record, and returns what has counted since the last call.
    fn write_and_read(&mut self, token: Token, deposits: Vec<Deposit>) -> Result<Vec<Deposit>> {
        // The first line break ends whatever a killed writer left unfinished.
        let line = format!(
            "\n{}\n",
            serde_json::to_string(&Record { token, deposits })?
        );
        self.file.write_all(line.as_bytes())?;
        self.file.sync_data()?;

        let (mut unread, mut counted) = (Vec::new(), Vec::new());
        self.file.seek(SeekFrom::Start(self.read_to))?;
        self.file.read_to_end(&mut unread)?;
        for line in unread
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| line.ends_with(b"\n"))
        {
            self.read_to += line.len() as u64;
            if let Ok(record) = serde_json::from_slice::<Record>(line)
                && record.token >= self.fence
            {
                self.fence = record.token;
                counted.extend(record.deposits);
            }
        }
        Ok(counted)
    }
}
