//! A service's budget of permits.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use super::{Error, limits};

/// How many of a service's nodes may be unavailable at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum MaxUnavailable {
    #[n(0)]
    Nodes(#[n(0)] u32),
    #[n(1)]
    Percent(#[n(0)] u32),
}

impl MaxUnavailable {
    pub(crate) const DEFAULT: Self = Self::Percent(10);

    /// The budget of a service with this many nodes. A percentage is rounded down, to at least one node.
    pub(crate) fn of(self, nodes: usize) -> usize {
        let budget = match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(percent) => nodes.saturating_mul(percent as usize) / 100,
        };
        budget.max(1)
    }
}

impl FromStr for MaxUnavailable {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = |digits: &str, most: usize| {
            let number = digits.parse::<u32>().ok();
            number.filter(|&number| (1..=most).contains(&(number as usize)))
        };
        let budget = match text.trim().strip_suffix('%') {
            Some(percent) => number(percent, 100).map(Self::Percent),
            None => number(text.trim(), limits::NODES).map(Self::Nodes),
        };
        budget.ok_or_else(|| {
            let shown = &text[..text.floor_char_boundary(limits::NAME_BYTES)];
            Error::invalid(format!(
                "bad max-unavailable {shown:?}: use 1 to {} nodes, or 1% to 100%",
                limits::NODES
            ))
        })
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_rounded_down_to_at_least_one_node() {
        for (text, nodes, budget) in [("10%", 3, 1), ("10%", 29, 2), ("100%", 7, 7), ("3", 2, 3)] {
            let parsed: MaxUnavailable = text.parse().unwrap();
            assert_eq!((parsed.of(nodes), &*parsed.to_string()), (budget, text));
        }
        for bad in ["0", "0%", "101%", "-1", "1.5", "", "%", "99999999999"] {
            assert!(bad.parse::<MaxUnavailable>().is_err(), "{bad}");
        }
    }
}
