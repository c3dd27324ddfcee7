//! What operators and their tools look at: health, reflection, metrics and the dashboard.

mod availability;
#[cfg(feature = "dashboard")]
mod dashboard;
mod health;
mod metrics;
mod mount;
mod page;
pub(crate) mod process;
mod reflection;
mod services;
mod state;
mod stats;
mod zones;

pub(crate) use state::Monitor;
