//! Formats numbers for sentences.

use std::time::Duration;

/// How many examples a list in an explanation has at most.
pub(super) const MAX_LISTED: usize = 10;

pub(super) fn seconds(time: Duration) -> String {
    format!("{:.1}s", time.as_secs_f64())
}

pub(super) fn range(least: u64, most: u64) -> String {
    match least == most {
        true => least.to_string(),
        false => format!("{least} to {most}"),
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
