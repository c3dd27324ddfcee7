//! Turns a killed member's data directory into what a power cut could have left of it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::Rng;
use rand::rngs::StdRng;
use shardwright::testbed::read_log;

/// Compiles the library that records a member's syncs.
pub fn build_library(folder: &Path) -> PathBuf {
    let (source, library) = (folder.join("shadow.c"), folder.join("shadow.so"));
    fs::write(&source, include_str!("shadow.c")).unwrap();
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .status();
    assert!(built.unwrap().success());
    library
}

/// What is durable in one data directory, over one run of its member.
pub struct Shadow {
    data: PathBuf,
    pub folder: PathBuf,
    /// The synced size of each file, by inode.
    sizes: BTreeMap<u64, u64>,
    /// The synced entries of each directory, by name: a file's inode, or 0 for a directory.
    listings: BTreeMap<PathBuf, Vec<(String, u64)>>,
}

impl Shadow {
    /// Treats the present contents of `data` as durable.
    pub fn begin(data: &Path) -> Self {
        let folder = data.with_extension("shadow");
        fs::create_dir_all(data)
            .and_then(|()| fs::create_dir(&folder))
            .unwrap();
        let data = data.canonicalize().unwrap();
        let mut shadow = Self {
            data: data.clone(),
            folder,
            sizes: BTreeMap::new(),
            listings: BTreeMap::new(),
        };
        shadow.record_durable(&data);
        shadow
    }

    fn record_durable(&mut self, dir: &Path) {
        for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
            let metadata = entry.metadata().unwrap();
            if metadata.is_dir() {
                self.record_durable(&entry.path());
            } else {
                fs::hard_link(entry.path(), self.folder.join(metadata.ino().to_string())).unwrap();
                self.sizes.insert(metadata.ino(), metadata.len());
            }
            let inode = if metadata.is_dir() { 0 } else { metadata.ino() };
            self.listings
                .entry(dir.to_owned())
                .or_default()
                .push((entry.file_name().into_string().unwrap(), inode));
        }
    }

    /// Drops what was not synced, and returns how many bytes of the log that was.
    pub fn cut_power(mut self, rng: &mut StdRng) -> u64 {
        for line in read_log(&self.folder.join("journal")).lines() {
            match &line.split('\t').collect::<Vec<_>>()[..] {
                ["F", inode, size] => drop(
                    self.sizes
                        .insert(inode.parse().unwrap(), size.parse().unwrap()),
                ),
                ["D", path, entries @ ..] => {
                    let entries = entries
                        .chunks(2)
                        .map(|entry| (entry[0].to_owned(), entry[1].parse().unwrap()));
                    self.listings.insert(path.into(), entries.collect());
                }
                _ => panic!("a line of the journal is garbled: {line}"),
            }
        }
        // sled hardly ever syncs. In half of the cuts, keep all that it wrote anyway.
        let (sled, kept) = (self.data.join("sled"), self.folder.join("sled"));
        let keep_sled = rng.random_bool(0.5) && fs::rename(&sled, &kept).is_ok();
        fs::remove_dir_all(&self.data).unwrap();
        let lost = self.rebuild(&self.data, rng);
        if keep_sled {
            let _ = fs::remove_dir_all(&sled);
            fs::rename(kept, sled).unwrap();
        }
        fs::remove_dir_all(&self.folder).unwrap();
        lost
    }

    fn rebuild(&self, dir: &Path, rng: &mut StdRng) -> u64 {
        fs::create_dir(dir).unwrap();
        let mut lost = 0;
        for (name, inode) in self.listings.get(dir).into_iter().flatten() {
            if *inode == 0 {
                lost += self.rebuild(&dir.join(name), rng);
                continue;
            }
            // A file that was removed while its directory was being listed has no link.
            let Ok(mut bytes) = fs::read(self.folder.join(inode.to_string())) else {
                continue;
            };
            let written = bytes.len();
            let synced = written.min(self.sizes.get(inode).map_or(0, |size| *size as usize));
            // The unsynced tail is gone, or torn, or its length got to the disk without its content.
            match rng.random_range(0..5) {
                0 => bytes.truncate(rng.random_range(synced..=written)),
                1 => bytes[synced..].fill(0),
                2 => bytes[rng
                    .random_range(synced..=written)
                    .next_multiple_of(512)
                    .min(written)..]
                    .fill(0),
                _ => bytes.truncate(synced),
            }
            fs::write(dir.join(name), bytes).unwrap();
            if dir.ends_with("log") {
                lost += (written - synced) as u64;
            }
        }
        lost
    }
}
