//! Items are not placed while their checker is disabled.

use super::rule::Rule;
use crate::model::{Checker, Kind};

pub(super) const RULE: Rule = Rule::Gate(|view, _, kind| match kind {
    Kind::Segment => (!view.runs(Checker::Segment)).then_some("the segment checker is disabled"),
    _ => (!view.runs(Checker::Channel)).then_some("the channel checker is disabled"),
});
