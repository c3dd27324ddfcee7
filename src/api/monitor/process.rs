//! Metrics of the process around a member. The command line sets them, and they stay zero in a
//! host that embeds one.

use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) static LOG_LINES_DROPPED: AtomicU64 = AtomicU64::new(0);
pub(crate) static CONFIG_RELOAD_FAILED: AtomicBool = AtomicBool::new(false);
