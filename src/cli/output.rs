//! Standard output as lines, tables or JSON, and notes for people on standard error.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

/// The reader closed standard output, as `head` does. The command ends with exit code 0.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ClosedPipe;

pub(crate) fn line(text: impl Display) -> Result<()> {
    write(|out| writeln!(out, "{text}"))
}

/// Prints one document on one line.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}

pub(crate) fn bytes(bytes: &[u8]) -> Result<()> {
    write(|out| out.write_all(bytes))
}

fn write(print: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match print(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        Err(error) => Err(anyhow::Error::new(error).context("cannot write to standard output")),
    }
}

/// Writes exactly one line to standard error.
pub(crate) fn note(text: impl Display) {
    let line = plain(&text.to_string()) + "\n";
    let _ = super::log_queue::stderr().write_all(line.as_bytes());
}

/// Aligned columns without borders, so that `grep` and `awk` work. An empty cell shows as `-`.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| match cell.as_str() {
            "" => "-".to_owned(),
            text => plain(text),
        }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Names and values, one pair a line.
pub(crate) fn fields<const N: usize>(fields: [(&str, String); N]) -> String {
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines = fields.map(|(name, value)| format!("{name:width$}  {}", plain(&value)));
    lines.join("\n")
}

pub(crate) fn optional(value: &Option<impl Display>) -> String {
    list(value)
}

/// Joined without spaces, so that a list is one column, and can be given back as an argument.
pub(crate) fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    values.join(",")
}

pub(crate) fn labels(labels: &BTreeMap<String, String>) -> String {
    list(labels.iter().map(|(key, value)| format!("{key}={value}")))
}

pub(crate) fn yes_no(truth: bool) -> String {
    if truth { "yes" } else { "no" }.into()
}

/// Unix time in milliseconds, as RFC 3339.
pub(crate) fn time(at_ms: u64) -> impl Display {
    const END_OF_9999_MS: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at_ms.min(END_OF_9999_MS)))
}

/// "1 move", "2 moves".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Replaces control characters, so that untrusted text, such as a worker's error, cannot add lines or terminal escapes.
pub(crate) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_stays_on_one_line_and_has_no_blank_cell() {
        let rows = [["w1", "a\nb\x1b"], ["longer", ""]].map(|row| row.map(String::from));
        assert_eq!(
            table(["ID", "WHY"], rows),
            "ID      WHY\nw1      a b\nlonger  -"
        );
    }
}
