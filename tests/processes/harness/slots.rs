//! Limits how many tests run clusters at once, so that no node loses its lease for lack of CPU time.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

/// Clusters are mostly idle.
const TESTS_PER_CORE: usize = 2;

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

thread_local! {
    /// A test's second cluster shares the slot of its first, or tests could wait for each other.
    static OURS: RefCell<Weak<Slot>> = const { RefCell::new(Weak::new()) };
}

pub struct Slot(());

pub fn take() -> Arc<Slot> {
    OURS.with_borrow_mut(|ours| {
        ours.upgrade().unwrap_or_else(|| {
            let limit = TESTS_PER_CORE * std::thread::available_parallelism().unwrap().get();
            let mut taken = TAKEN.lock();
            FREED.wait_while(&mut taken, |taken| *taken >= limit);
            *taken += 1;
            let slot = Arc::new(Slot(()));
            *ours = Arc::downgrade(&slot);
            slot
        })
    })
}

impl Drop for Slot {
    fn drop(&mut self) {
        *TAKEN.lock() -= 1;
        FREED.notify_one();
    }
}
