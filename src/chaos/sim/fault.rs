//! The kinds of fault that the simulator can inject.

use clap::ValueEnum;

// Doc comments on the variants would become part of `--help`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Fault {
    KillWorker,
    // SIGTERM.
    StopWorker,
    FreezeWorker,
    // A second process starts under a node's id, perhaps with its clock set back.
    TwinWorker,
    // Every worker and the leader are killed.
    KillAll,
    // A node's stream breaks.
    Reset,
    // A node's messages are held up, one way or both.
    Delay,
    // A node's messages are lost, one way or both.
    Lose,
    KillLeader,
    // If the freeze is long, a successor may be elected meanwhile.
    FreezeLeader,
    // A successor is elected, while the leader still reaches workers and knows nothing of it.
    IsolateLeader,
    // Nothing is committed for a while. The term may outlast that.
    LoseQuorum,
    // The leader's proposals lose their responses, and are retried.
    RepeatProposals,
    SlowLoads,
    FailLoads,
    // Clocks run up to 2% fast or slow.
    Drift,
    // Every worker of one zone is killed.
    KillZone,
    // The messages of every node of one zone are lost, both ways.
    PartitionZone,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}
