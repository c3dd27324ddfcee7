//! Explains a node's permit and its restart.

use std::time::Duration;

use super::text::{counted, seconds};
use crate::plan::readiness;
use crate::plan::view::ClusterView;
use crate::state::placement::{Countdown, Node};

pub(super) fn explain_restart(view: &ClusterView, node: &Node) -> Vec<String> {
    let (meta, id) = (&view.placement().meta, node.id);
    let left = |countdown: Countdown| seconds(Duration::from_millis(countdown.left_ms));
    let mut sentences = Vec::new();
    if let Some(permit) = meta.permits.get(&id) {
        sentences.push(match permit.ttl {
            Some(ttl) => format!("it has a permit to stop, for at most another {}", left(ttl)),
            None => "its permit is used, and lasts until it is ready, or until `node remove` or `node unpermit`"
                .to_owned(),
        });
    }
    if let Some(grace) = meta.restarts.get(&id).and_then(|restart| restart.grace) {
        sentences.push(format!(
            "it is restarting: its share is reserved and balancing waits, and its grace period lasts at most another {}",
            left(grace)
        ));
    } else if view.reserved().is_reloading(id) {
        sentences.push(
            "it is back from a restart: its share is reserved and balancing waits while it loads"
                .to_owned(),
        );
    }
    if meta.expects_back(id) {
        let displaced = view.arrivals().displaced(id).count() as u64;
        let items = counted(displaced, "assignment");
        sentences.extend((displaced > 0).then(|| format!("{items} will go back to it")));
        sentences.extend(readiness::node_blockers(view, id));
    }
    sentences
}
