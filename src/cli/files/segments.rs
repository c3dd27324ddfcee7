//! Segments to add: JSON Lines of `{"id", "channel", "rows"}`, each with an optional `"uses"`.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Text;
use super::amounts::AmountTable;
use super::json::{Id, cause, count};
use crate::client::NewSegment;
use crate::model::{Name, limits};

pub(in crate::cli) const LIMIT_MIB: u64 = 64;

/// Unknown keys are ignored. A misspelt key is still caught, because the first three are required.
#[derive(Deserialize)]
#[serde(expecting = "an object with id, channel and rows")]
struct Line<'a> {
    #[serde(borrow)]
    id: Id<'a>,
    #[serde(deserialize_with = "count")]
    channel: u32,
    #[serde(deserialize_with = "count")]
    rows: u64,
    uses: Option<AmountTable>,
}

pub(in crate::cli) fn parse(text: &Text) -> Result<Vec<NewSegment>> {
    let mut segments = Vec::new();
    for (number, line) in (1..).zip(text.as_str().lines()) {
        if !line.trim().is_empty() {
            segments.push(segment(line).map_err(|cause| text.on_line(number, cause))?);
        }
    }
    ensure!(!segments.is_empty(), "{} lists no segment", text.name());
    limits::check("segments", segments.len(), limits::SEGMENTS_PER_CHANGE)?;
    Ok(segments)
}

fn segment(line: &str) -> Result<NewSegment, String> {
    const FORM: &str = r#"write one {"id": "s1", "channel": 0, "rows": 1000} a line"#;
    if line.trim_start().starts_with('[') {
        return Err(format!("found a JSON array; {FORM}, as `jq -c '.[]'` does"));
    }
    let Line {
        id,
        channel,
        rows,
        uses,
    } = serde_json::from_str(line).map_err(|error| format!("{}; {FORM}", cause(&error, line)))?;
    let name = Name::parse("segment", &id.text).map_err(|error| error.to_string())?;
    let uses = uses
        .unwrap_or_default()
        .checked()
        .map_err(|error| error.to_string())?;
    Ok(NewSegment {
        uses,
        ..NewSegment::new(name.as_str(), channel, rows)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let saved = "\u{feff}{\"id\": 448123456789012345, \"channel\": \"1\", \"rows\": 1e3}\r\n \r\n\
                     {\"rows\": 20.0, \"id\": \"\\u00732\", \"channel\": 0, \"path\": \"x\"}";
        let read: Vec<_> = parse(&Text::of(saved)).unwrap();
        let read: Vec<_> = read
            .iter()
            .map(|s| (s.id.as_str(), s.channel, s.rows))
            .collect();
        assert_eq!(read, [("448123456789012345", 1, 1000), ("s2", 0, 20)]);
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (line, cause) in [
            (r#"{"id": "a", "rows": 1}"#, "missing field `channel`"),
            (r#"{"id": "a", "channel": 0, "rows": 1.5}"#, "whole number"),
            (r#"{"id": "a", "channel": 0, "rows": -1}"#, "whole number"),
            (
                r#"{"id": "a", "channel": 0, "rows": "1,000"}"#,
                "whole number",
            ),
            (
                r#"{"id": "a", "channel": 4294967296, "rows": 1}"#,
                "too large",
            ),
            (r#"{"id": 4.48e17, "channel": 0, "rows": 1}"#, "an id"),
            (
                r#"{"id": "a b", "channel": 0, "rows": 1}"#,
                "bad segment name",
            ),
            ("[", "found a JSON array"),
            (r#"["a", 1000, 0]"#, "found a JSON array"),
            (r#"{"id": "a", "rows": NaN}"#, "from \"NaN}\" on"),
        ] {
            let error = parse(&Text::of(&format!("\n{line}")))
                .unwrap_err()
                .to_string();
            assert!(
                error.starts_with("f, line 2: ") && error.contains(cause),
                "{error}"
            );
        }
    }
}
