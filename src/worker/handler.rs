//! The trait that users implement.

use super::assignment::Assignment;

/// Why an assignment could not be loaded. `explain` shows its text, with that of its causes.
pub type LoadError = Box<dyn std::error::Error + Send + Sync>;

/// What a worker does with its assignments.
///
/// Calls for different items run concurrently. Calls for one item (one channel's owner, one channel's reader, or one
/// segment) never overlap, and none is ever dropped half-way. A call may take as long as it needs, and may block its
/// thread: neither delays a heartbeat or another item. A panic counts as an error.
pub trait Handler: Send + Sync + 'static {
    /// Loads an assignment, and returns once it serves. After an error the node must hold nothing of it; the
    /// cluster retries with back-off, and on other nodes.
    fn load(&self, assignment: &Assignment) -> impl Future<Output = Result<(), LoadError>> + Send;

    /// Releases an assignment, once after each successful [`load`](Self::load). An owner can still commit here, unless its ownership
    /// was lost. If it takes longer than the [release timeout](super::WorkerBuilder::release_timeout), ownership ends without
    /// waiting for it.
    fn release(&self, assignment: &Assignment) -> impl Future<Output = ()> + Send;

    /// Warms up for owning a channel while its current owner still acts, so that the gap between the two is short.
    /// It comes before each owner's [`load`](Self::load), and has no token.
    ///
    /// A [standby](Assignment::standby) stays prepared, and gets [`catch_up`](Self::catch_up) until it is loaded or
    /// discarded.
    fn prepare(
        &self,
        _assignment: &Assignment,
    ) -> impl Future<Output = Result<(), LoadError>> + Send {
        async { Ok(()) }
    }

    /// Tells a prepared standby a newer checkpoint, or another present owner, and returns once it has caught up.
    /// Versions that arrive during a call are skipped but for the last.
    ///
    /// The time that this takes is the standby's lag: one that lags far, or returns an error, is replaced. It may still
    /// be granted first, so `load` must work from the checkpoint that it is given. A grant
    /// [cancels](Assignment::cancelled) this call, and the load waits for it to return.
    fn catch_up(
        &self,
        _assignment: &Assignment,
    ) -> impl Future<Output = Result<(), LoadError>> + Send {
        async { Ok(()) }
    }

    /// Undoes a successful [`prepare`](Self::prepare) that no successful [`load`](Self::load) followed.
    fn discard(&self, _assignment: &Assignment) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Tells a loaded reader a newer checkpoint. Versions that arrive during a call are skipped but for the last.
    fn update(&self, _assignment: &Assignment) -> impl Future<Output = ()> + Send {
        async {}
    }
}
