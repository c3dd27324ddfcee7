//! The page at `/`: its fixed files, which are in `page/`, and the data that it polls.

mod assets;
mod data;
mod params;
mod snapshot;
mod summaries;
mod view;
mod views;

pub(super) use assets::routes;
pub(super) use snapshot::Snapshots;
