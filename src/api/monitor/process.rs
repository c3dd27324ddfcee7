//! Process-wide metrics. The command line sets them, so they stay zero for an embedded member.

use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) static LOG_LINES_DROPPED: AtomicU64 = AtomicU64::new(0);
pub(crate) static CONFIG_RELOAD_FAILED: AtomicBool = AtomicBool::new(false);
