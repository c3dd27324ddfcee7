//! The file log under torn writes, damage and several writers.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use crate::worker::dispatch::*;

fn new_log() -> (tempfile::TempDir, PathBuf, FileLog) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    (dir, path.clone(), FileLog::new(path))
}

fn append(log: &FileLog, entries: &[Entry]) -> io::Result<u64> {
    log.writer().unwrap().append(entries)
}

async fn read_error(log: &FileLog, position: u64) -> ErrorKind {
    let mut consumer = log.seek(position).await.unwrap();
    consumer.read().await.unwrap_err().kind()
}

async fn read(consumer: &mut FileLogConsumer, count: usize) -> Vec<Entry> {
    let mut entries = Vec::new();
    while entries.len() < count {
        let read = tokio::time::timeout(Duration::from_secs(60), consumer.read());
        let records = read.await.unwrap().unwrap();
        entries.extend(records.into_iter().map(|record| record.entry));
    }
    entries
}

#[tokio::test]
async fn a_consumer_follows_a_file_that_is_created_later_and_resumes_from_a_position() {
    let (_dir, _, log) = new_log();
    let entries = [
        Entry::message("a", vec![7; 1 << 20]),
        Entry::Tick(3),
        Entry::message("", ""),
    ];
    let write = async {
        tokio::task::yield_now().await;
        let mut writer = log.writer().unwrap();
        let append = |entry: Entry| writer.append(&[entry]).unwrap();
        entries.clone().map(append)
    };
    let (consumer, ends) = tokio::join!(log.seek(0), write);
    assert_eq!(read(&mut consumer.unwrap(), 3).await, entries);
    let mut resumed = log.seek(ends[0]).await.unwrap();
    assert_eq!(read(&mut resumed, 2).await, entries[1..]);
    let past_the_end = log.seek(ends[2] + 1).await.unwrap_err();
    assert_eq!(past_the_end.kind(), ErrorKind::InvalidInput);
    assert_eq!(read_error(&log, 1).await, ErrorKind::InvalidData);
}

#[tokio::test]
async fn a_frame_torn_at_any_byte_is_never_delivered_and_the_next_writer_cuts_it_off() {
    let (_dir, path, log) = new_log();
    let first = append(&log, &[Entry::Tick(1)]).unwrap() as usize;
    append(&log, &[Entry::message("a", "torn")]).unwrap();
    let whole = fs::read(&path).unwrap();
    for length in first..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let mut consumer = log.seek(0).await.unwrap();
        assert_eq!(read(&mut consumer, 1).await, [Entry::Tick(1)]);
        append(&log, &[Entry::Tick(2)]).unwrap();
        assert_eq!(read(&mut consumer, 1).await, [Entry::Tick(2)]);
    }
}

#[tokio::test]
async fn damage_to_any_byte_is_reported_and_no_writer_cuts_off_what_follows() {
    let (_dir, path, log) = new_log();
    append(&log, &[Entry::message("a", "data")]).unwrap();
    let whole = fs::read(&path).unwrap();
    for byte in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[byte] ^= 0x10;
        fs::write(&path, &damaged).unwrap();
        assert_eq!(read_error(&log, 0).await, ErrorKind::InvalidData);
        let refused = append(&log, &[Entry::Tick(1)]).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidData);
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[tokio::test]
async fn concurrent_writers_lose_nothing_and_a_refused_batch_writes_nothing() {
    let (_dir, _, log) = new_log();
    let refused = append(
        &log,
        &[Entry::Tick(999), Entry::message("a", vec![0; 16 << 20])],
    );
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let mut writer = log.writer().unwrap();
            scope.spawn(move || {
                (0..100).for_each(|n| _ = writer.append(&[Entry::Tick(thread * 100 + n)]).unwrap())
            });
        }
    });
    let entries = read(&mut log.seek(0).await.unwrap(), 400).await;
    assert_eq!(entries.len(), 400);
    assert!((0..400).all(|time| entries.contains(&Entry::Tick(time))));
}

/// Users keep these files, and offsets into them, across releases.
#[tokio::test]
async fn the_released_frames_are_read_and_written_unchanged() {
    const MESSAGE: &[u8] =
        b"\x07\x00\x00\x00\x4c\xc1\x28\x16\xd1\x01\xe5\xa2\x01\x02\x00\x63\x68\x68\x69";
    const TICK: &[u8] =
        b"\x09\x00\x00\x00\x54\x95\xa8\x0b\x68\x67\x95\x76\x02\x07\x00\x00\x00\x00\x00\x00\x00";
    let entries = [Entry::message("ch", "hi"), Entry::Tick(7)];
    let (_dir, path, log) = new_log();
    append(&log, &entries).unwrap();
    assert_eq!(fs::read(&path).unwrap(), [MESSAGE, TICK].concat());
    assert_eq!(read(&mut log.seek(0).await.unwrap(), 2).await, entries);
}
