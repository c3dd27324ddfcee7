//! The library's own threads, so that nothing on the host's runtime can delay a heartbeat.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::model::{Error, ErrorKind};

/// Calls of user code that can run at once in one process, each on a thread. Further ones wait.
const CALL_THREADS: usize = 1024;

/// The nodes whose streams share a thread. A thread with thousands falls behind with their heartbeats on a busy machine.
const NODES_PER_THREAD: usize = 1000;

/// A runtime that the workers of a process share. It ends with the last of them.
pub(super) struct Background {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Background {
    /// Runs streams and timers.
    pub fn for_streams() -> Result<Arc<Self>, Error> {
        static SHARED: Mutex<Weak<Background>> = Mutex::new(Weak::new());
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).enable_all();
        builder.thread_name("shardwright-node");
        Self::shared(&SHARED, NODES_PER_THREAD, &mut builder)
    }

    /// Only its blocking threads are used. They are not those of [`Self::for_streams`], which resolves names on its own,
    /// nor the host's, which a call may itself be waiting for.
    pub fn for_calls() -> Result<Arc<Self>, Error> {
        static SHARED: Mutex<Weak<Background>> = Mutex::new(Weak::new());
        let mut builder = Builder::new_current_thread();
        builder.max_blocking_threads(CALL_THREADS);
        Self::shared(&SHARED, usize::MAX, builder.thread_name("shardwright-call"))
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The runtime in `slot`, unless it has ended or has `most` users.
    fn shared(
        slot: &Mutex<Weak<Self>>,
        most: usize,
        builder: &mut Builder,
    ) -> Result<Arc<Self>, Error> {
        let mut slot = slot.lock();
        if slot.strong_count() < most
            && let Some(running) = slot.upgrade()
        {
            return Ok(running);
        }
        let runtime = builder.build().map_err(|cause| {
            let message = format!("can't start the worker's threads: {cause}");
            Error::new(ErrorKind::Internal, message)
        })?;
        let started = Arc::new(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        });
        *slot = Arc::downgrade(&started);
        Ok(started)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // The last holder is one of the runtime's own tasks, which can't wait for it.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_is_shared_until_it_has_its_most_users() {
        let slot = Mutex::new(Weak::new());
        let user = |()| Background::shared(&slot, 2, &mut Builder::new_current_thread()).unwrap();
        let users = [(); 5].map(user);
        assert_eq!(users.each_ref().map(Arc::strong_count), [2, 2, 2, 2, 1]);
    }
}
