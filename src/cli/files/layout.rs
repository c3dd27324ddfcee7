//! The layout file of `plan`: nodes, and the segments on each.

use anyhow::Result;
use serde::Deserialize;

use super::Text;
pub(in crate::cli) use super::json::Id;
use super::json::{cause, count, optional_count};

pub(in crate::cli) const LIMIT_MIB: u64 = 4096;

/// It borrows from the file's text, since a layout can hold ten million segments.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with nodes and segments")]
pub(in crate::cli) struct Layout<'a> {
    #[serde(borrow)]
    pub nodes: Vec<Node<'a>>,
    #[serde(borrow)]
    pub segments: Vec<Segment<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with id and capacity")]
pub(in crate::cli) struct Node<'a> {
    #[serde(borrow)]
    pub id: Id<'a>,
    #[serde(default = "one", deserialize_with = "count")]
    pub capacity: u32,
    #[serde(default, deserialize_with = "optional_count")]
    pub max_rows: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with id, rows and node")]
pub(in crate::cli) struct Segment<'a> {
    #[serde(borrow)]
    pub id: Id<'a>,
    #[serde(deserialize_with = "count")]
    pub rows: u64,
    #[serde(borrow)]
    pub node: Option<Id<'a>>,
}

fn one() -> u32 {
    1
}

pub(in crate::cli) fn parse(text: &Text) -> Result<Layout<'_>> {
    serde_json::from_str(text.as_str())
        .map_err(|error| text.on_line(error.line(), cause(&error, text.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_key_is_not_taken_for_a_segment_without_a_node() {
        let text =
            Text::of("{\"nodes\": [],\n\"segments\": [{\"id\": 1, \"rows\": 1, \"Node\": 1}]}");
        let error = parse(&text).err().unwrap().to_string();
        assert!(
            error.starts_with("f, line 2: unknown field `Node`"),
            "{error}"
        );
    }
}
