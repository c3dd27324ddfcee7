//! Nothing is placed while the join window is open, or the first node to join would get it all.

use super::rule::Rule;

pub(super) const RULE: Rule =
    Rule::Gate(|view, _, _| view.join_window_open().then_some("nodes are still joining"));
