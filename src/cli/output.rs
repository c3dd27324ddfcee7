//! Standard output as lines, tables or JSON, and notes for people on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

/// Whoever read our output has seen enough. It ends the command, with exit code 0.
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
    let _ = writeln!(io::stderr(), "{}", plain(&text.to_string()));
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

/// Text from elsewhere, such as a worker's error, must not forge a line or steer the terminal.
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
