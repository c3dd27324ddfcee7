//! What the node has seen of its cluster's history, which decides whose messages it accepts.

use crate::model::protocol::{Commands, Watermark, Welcome};

pub(super) enum HistoryCheck {
    Accepted,
    /// Accepted, but the cluster was restored, and may know nothing of this node's grants.
    NewEpoch,
    /// From another cluster or an earlier epoch, or a repeat.
    Rejected,
    /// The members have gone back to old data, in which this node's channels may be another's. It is
    /// not a deposed leader, since a welcome follows a quorum check that began after the hello.
    LeaderBehind,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SeenHistory {
    cluster_id: String,
    epoch: u64,
    watermark: Watermark,
    /// The term and sequence of the last commands, and whether they came on the current stream.
    last_commands: Option<(u64, u64)>,
    commands_on_stream: bool,
    leader_is_behind: bool,
}

impl SeenHistory {
    pub fn set_cluster(&mut self, cluster_id: String) {
        self.cluster_id = cluster_id;
    }

    /// The cluster's id, the epoch and the watermark, as a hello states them.
    pub fn position(&self) -> (&str, u64, Watermark) {
        (&self.cluster_id, self.epoch, self.watermark)
    }

    pub fn leader_is_behind(&self) -> bool {
        self.leader_is_behind
    }

    pub fn on_welcome(&mut self, welcome: &Welcome) -> HistoryCheck {
        let foreign = !self.cluster_id.is_empty() && self.cluster_id != welcome.cluster_id;
        if foreign || welcome.epoch < self.epoch {
            return HistoryCheck::Rejected;
        }
        let mut check = HistoryCheck::Accepted;
        if welcome.epoch > self.epoch {
            (self.last_commands, self.watermark) = (None, Watermark::default());
            check = HistoryCheck::NewEpoch;
        }
        if let Some(leaders) = welcome.watermark {
            self.leader_is_behind = self.watermark.is_ahead_of(leaders);
            if self.leader_is_behind {
                return HistoryCheck::LeaderBehind;
            }
            self.watermark = leaders;
        }
        self.commands_on_stream = false;
        (self.cluster_id, self.epoch) = (welcome.cluster_id.clone(), welcome.epoch);
        check
    }

    pub fn on_commands(&mut self, commands: &Commands) -> HistoryCheck {
        let version = Some((commands.term, commands.sequence));
        if version > self.last_commands {
            (self.last_commands, self.commands_on_stream) = (version, true);
            self.watermark.raise(commands);
            self.leader_is_behind = false;
            HistoryCheck::Accepted
        } else if self.commands_on_stream {
            HistoryCheck::Rejected
        } else {
            // A leader of release 1 sends no watermark, so stale first commands are the only sign.
            self.leader_is_behind = true;
            HistoryCheck::LeaderBehind
        }
    }
}
