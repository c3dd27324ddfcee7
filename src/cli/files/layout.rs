//! The layout file of `plan`: nodes, and the segments on each.

use anyhow::Result;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

pub(in crate::cli) use super::json::Id;
use super::json::{cause, count, optional_count};
use super::{AmountTable, Text};
use crate::model::Amounts;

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
    #[serde(default, deserialize_with = "amounts")]
    pub resources: Amounts,
}

#[derive(Deserialize)]
#[serde(try_from = "WrittenSegment<'a>", bound(deserialize = "'de: 'a"))]
pub(in crate::cli) struct Segment<'a> {
    pub id: Id<'a>,
    pub rows: u64,
    pub uses: Amounts,
    pub node: Option<Id<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with id, rows and node")]
struct WrittenSegment<'a> {
    #[serde(borrow)]
    id: Id<'a>,
    #[serde(default, deserialize_with = "optional_count")]
    rows: Option<u64>,
    #[serde(default, deserialize_with = "amounts")]
    uses: Amounts,
    #[serde(borrow)]
    node: Option<Id<'a>>,
}

/// A segment with `uses` needs no `rows`.
impl<'a> TryFrom<WrittenSegment<'a>> for Segment<'a> {
    type Error = &'static str;

    fn try_from(segment: WrittenSegment<'a>) -> Result<Self, Self::Error> {
        let rows = segment.rows.or((!segment.uses.is_empty()).then_some(0));
        Ok(Self {
            rows: rows.ok_or("missing field `rows`")?,
            id: segment.id,
            uses: segment.uses,
            node: segment.node,
        })
    }
}

fn amounts<'de, D: Deserializer<'de>>(from: D) -> Result<Amounts, D::Error> {
    let table = Option::<AmountTable>::deserialize(from)?.unwrap_or_default();
    let amounts = table.numbers().and_then(Amounts::parse);
    amounts.map_err(D::Error::custom)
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
