//! `--loads FILE`: reports owners' use from a file, for trials.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use crate::cli::files::{AmountTable, Text};
use crate::model::CollectionName;
use crate::worker::Assignment;

const INTERVAL: Duration = Duration::from_millis(500);
const LIMIT_MIB: u64 = 16;

/// By collection and channel.
type Table = HashMap<(String, u32), Vec<(String, f64)>>;

/// The file's contents at its last reading. Nothing is reported while it can't be read.
#[derive(Clone)]
pub(super) struct LoadsFile(watch::Receiver<Arc<Table>>);

impl LoadsFile {
    /// Reads the file again and again, for as long as a clone is left.
    pub fn watch(path: PathBuf) -> Self {
        let (sender, receiver) = watch::channel(Arc::default());
        std::thread::spawn(move || {
            let mut last_error = None;
            while !sender.is_closed() {
                let error = read(&path)
                    .map(|table| sender.send_replace(Arc::new(table)))
                    .err();
                let error = error.map(|error| format!("{error:#}"));
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    tracing::warn!("no load is reported until --loads can be read: {error}");
                }
                last_error = error;
                std::thread::sleep(INTERVAL);
            }
        });
        Self(receiver)
    }

    /// Reports an owner's entry after each reading, until the ownership ends.
    pub async fn report(mut self, assignment: Assignment) {
        let Some(ownership) = assignment.ownership() else {
            return;
        };
        let (key, mut warned) = ((assignment.collection.clone(), assignment.channel), false);
        self.0.mark_unchanged();
        while self.0.changed().await.is_ok() && ownership.is_live() {
            let table = self.0.borrow_and_update().clone();
            let Some(uses) = table.get(&key).filter(|uses| !uses.is_empty()) else {
                continue;
            };
            let uses: Vec<_> = uses
                .iter()
                .map(|(name, amount)| (name.as_str(), *amount))
                .collect();
            let error = ownership.report(&uses).err();
            if let Some(error) = error.as_ref().filter(|_| !warned) {
                tracing::warn!(collection = key.0, channel = key.1, "--loads: {error}");
            }
            warned = error.is_some();
        }
    }
}

fn read(path: &Path) -> Result<Table> {
    parse(&Text::read(path, LIMIT_MIB)?)
}

pub(in crate::cli) fn parse(text: &Text) -> Result<Table> {
    const FORM: &str = r#"write {"COLLECTION/CHANNEL": {"cpu": 0.5}}"#;
    let entries: BTreeMap<String, AmountTable> =
        serde_json::from_str(&quote_non_finite(text.as_str()))
            .with_context(|| format!("{}: {FORM}", text.name()))?;
    let mut table = Table::new();
    let add = |(key, uses): (String, AmountTable)| -> Result<()> {
        let place = key.rsplit_once('/').and_then(|(collection, channel)| {
            let collection = collection.parse::<CollectionName>().ok()?;
            Some((collection.to_string(), channel.parse::<u32>().ok()?))
        });
        let place = place.with_context(|| format!("{key:?} names no channel: {FORM}"))?;
        let uses = uses.numbers().with_context(|| format!("at {key:?}"))?;
        let is_new = table.insert(place, uses).is_none();
        ensure!(is_new, "{key:?} names the same channel as another entry");
        Ok(())
    };
    (entries.into_iter().try_for_each(add)).with_context(|| text.name().to_owned())?;
    Ok(table)
}

/// JSON has no NaN or infinity, but Python writes them. In quotes they spoil only their own report.
fn quote_non_finite(json: &str) -> String {
    let quote = |part: &str| {
        let value = part.trim_start().split([',', '}', ' ', '\r', '\n']).next();
        match value {
            Some(word @ ("NaN" | "Infinity" | "-Infinity")) => {
                part.replacen(word, &format!("\"{word}\""), 1)
            }
            _ => part.to_owned(),
        }
    };
    Vec::from_iter(json.split(':').map(quote)).join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_is_not_finite_spoils_no_other_entry() {
        let text = r#"{"a/0": {"cpu": NaN, "io":-Infinity}, "a/1": {"cpu": 2}}"#;
        let table = parse(&Text::of(text)).unwrap();
        assert!(
            table[&("a".to_owned(), 0)]
                .iter()
                .all(|(_, amount)| !amount.is_finite())
        );
        assert_eq!(table[&("a".to_owned(), 1)], [("cpu".to_owned(), 2.0)]);
    }

    #[test]
    fn a_key_is_a_collection_of_any_database_and_a_channel() {
        let text = r#"{"default/a/1": {"cpu": 2}, "shop/b/0": {"memory": "1Ki"}}"#;
        let table = parse(&Text::of(text)).unwrap();
        assert_eq!(table[&("a".to_owned(), 1)], [("cpu".to_owned(), 2.0)]);
        assert_eq!(
            table[&("shop/b".to_owned(), 0)],
            [("memory".to_owned(), 1024.0)]
        );
    }

    #[test]
    fn an_error_names_the_file_and_the_entry() {
        for (text, expected) in [
            (r#"{"a": {"cpu": 2}}"#, r#"f: "a" names no channel"#),
            (
                r#"{"a/1": {"cpu": "n/a"}}"#,
                r#"f: at "a/1": "n/a" is not an amount"#,
            ),
            (
                r#"{"a/1": {"cpu": 1}, "default/a/01": {"cpu": 2}}"#,
                r#"f: "default/a/01" names the same channel"#,
            ),
        ] {
            let error = format!("{:#}", parse(&Text::of(text)).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
