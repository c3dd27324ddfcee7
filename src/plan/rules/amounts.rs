//! A node is given no more than its amount of any resource. An item in flight counts on both nodes.
//!
//! The answer differs from item to item, so this is not a `Rule`, and is not in the list.

use crate::model::{Amounts, Name};
use crate::plan::view::ClusterView;
use crate::state::placement::NodeId;

/// A resource of which the node has too little left to be planned an item with these uses.
pub(crate) fn lacks<'a>(view: &ClusterView, node: NodeId, uses: &'a Amounts) -> Option<&'a Name> {
    lacks_after(view, node, &view.moves().flow(node).arriving, uses)
}

/// The same, counting only what the node holds now and `arriving`.
pub(crate) fn lacks_after<'a>(
    view: &ClusterView,
    node: NodeId,
    arriving: &Amounts,
    uses: &'a Amounts,
) -> Option<&'a Name> {
    let (amounts, held) = (view.amounts(node), view.held(node));
    let short = uses.iter().find(|&(name, needs)| {
        let taken = held.get(name).unwrap_or(0) + arriving.get(name).unwrap_or(0);
        needs > 0 && amounts.get(name).is_some_and(|has| taken + needs > has)
    });
    short.map(|(name, _)| name)
}
