//! A node holds no more rows than the `max-rows` that it declared.

use super::rule::Rule;

pub(super) const RULE: Rule = Rule::RowLimit("max-rows", |node| node.spec.max_rows);
