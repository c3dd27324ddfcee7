//! Rules that delay, hold or drop the traffic from one named process to another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// In a rule, matches every process, including callers that have no name.
pub const ANY: &str = "*";

/// What happens to bytes on their way. Where rules overlap, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// They arrive this much later.
    Delay(Duration),
    /// They arrive when the rule is lifted.
    Hold,
    /// They are lost, with no error. A connection that lost some closes when the rule is lifted.
    Drop,
}

/// A rule in force, for one direction.
pub struct Rule {
    from: String,
    to: String,
    flow: Flow,
    hits: AtomicU64,
}

impl Rule {
    pub(super) fn new(from: &str, to: &str, flow: Flow) -> Self {
        let (from, to, hits) = (from.into(), to.into(), AtomicU64::new(0));
        Self {
            from,
            to,
            flow,
            hits,
        }
    }

    /// How often traffic has matched the rule.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }
}

pub(super) type Rules = Vec<Arc<Rule>>;

/// What the rules do to traffic from `from` to `to`, if any matches. Each match counts as a hit.
pub(super) fn match_rules(rules: &Rules, from: &str, to: &str) -> Option<Flow> {
    let names = |pattern: &str, name: &str| pattern == ANY || pattern == name;
    rules
        .iter()
        .filter(|rule| names(&rule.from, from) && names(&rule.to, to))
        .map(|rule| {
            rule.hits.fetch_add(1, Ordering::Relaxed);
            rule.flow
        })
        .max()
}
