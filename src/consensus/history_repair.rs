//! Fills the gaps in this member's history from the other members.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::core::Core;
use super::peer::{ConnectionKind, Peer};
use crate::storage::Excerpt;
use crate::wire::peer as pb;

const TICK: Duration = Duration::from_millis(100);
/// A gap that no member could fill is asked for again after this long, and then after twice as long each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn run(core: Arc<Core>) {
    let history = &core.stores.applied.history;
    let (mut due, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        sleep(TICK).await;
        if history.has_new_gap() {
            pause = FIRST_PAUSE;
        } else if Instant::now() < due {
            continue;
        }
        // The newest first, since those are asked about most, and older ones may expire anyway.
        let mut left = Vec::new();
        while let Some(gap) = history.gaps().into_iter().rfind(|gap| !left.contains(gap)) {
            if !fill_some(&core, &gap).await {
                left.push(gap);
            }
        }
        history.note_asked(&left);
        (due, pause) = (Instant::now() + pause, MAX_PAUSE.min(pause * 2));
    }
}

/// Returns whether the gap has become smaller.
async fn fill_some(core: &Core, gap: &Range<u64>) -> bool {
    let (membership, history) = (core.membership(), core.stores.applied.history.clone());
    let others = membership
        .nodes()
        .filter(|(raft_id, _)| **raft_id != core.peers.me.raft_id);
    let peers = Vec::from_iter(others.map(|(raft_id, member)| core.peers.get(*raft_id, member)));
    let (mut all_answered, mut expired) = (true, false);
    for peer in peers {
        let Some(excerpt) = ask(core, &peer, gap).await else {
            all_answered = false;
            continue;
        };
        expired |= excerpt.horizon >= gap.end;
        let history = history.clone();
        match spawn_blocking(move || history.fill(excerpt)).await {
            Ok(Ok(true)) => return true,
            Ok(Err(error)) => {
                tracing::warn!(member = peer.id, %error, "cannot use another member's history")
            }
            _ => {}
        }
    }
    if all_answered && expired {
        let gap = gap.clone();
        let _ = spawn_blocking(move || history.expire_gap(&gap)).await;
    }
    false
}

/// `None` if the member is down, or is of release 1.
async fn ask(core: &Core, peer: &Peer, gap: &Range<u64>) -> Option<Excerpt> {
    if peer.is_unreachable() {
        return None;
    }
    let (start, end) = (gap.start, gap.end);
    let request = core.peers.request(peer, pb::HistoryRequest { start, end });
    let mut client = core.peers.client(peer, ConnectionKind::Bulk).ok()?;
    let reply = timeout(CALL_TIMEOUT, client.read_history(request)).await;
    let reply = reply.ok()?.ok()?.into_inner();
    Some(Excerpt {
        indexes: reply.start..reply.end,
        blocks: reply.blocks.into_iter().map(Vec::from).collect(),
        horizon: reply.horizon,
    })
}
