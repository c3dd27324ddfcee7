//! A TOML value as it would be typed on the command line.

use serde::{Deserialize, Deserializer, de};
use toml::Value;

/// One word for a plain value, one for each entry of a list, and `key=value` for each of a table.
pub(super) struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words: Option<_> = match Value::deserialize(deserializer)? {
            Value::Array(values) => values.into_iter().map(word).collect(),
            Value::Table(table) => table
                .into_iter()
                .map(|(key, value)| Some(format!("{key}={}", word(value)?)))
                .collect(),
            value => word(value).map(|word| vec![word]),
        };
        words.map(Self).ok_or_else(|| {
            de::Error::custom(
                "expected quoted text, a whole number, true, false or a list of these",
            )
        })
    }
}

pub(super) fn word(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}
