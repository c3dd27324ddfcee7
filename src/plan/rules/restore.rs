//! After a restore, no owner is placed until the leases from before it have expired.

use super::rule::Rule;
use crate::model::Kind;

pub(super) const RULE: Rule = Rule::Gate(|view, _, kind| {
    let on_hold = kind == Kind::Owner && view.placement().meta.owners_on_hold;
    on_hold.then_some("leases from before the restore may still be running")
});
