//! Nothing is placed until the earlier assignments that it would replace have been removed.

use super::rule::Rule;
use crate::model::Kind;

pub(super) const RULE: Rule = Rule::Gate(|view, collection, kind| {
    if kind != Kind::Owner && view.placement().awaits_teardown(collection) {
        return Some("assignments that were released or lost are still being torn down");
    }
    let name_in_use = view.placement().name_is_still_held(collection);
    name_in_use.then_some("a dropped collection of the same name is still being released")
});
