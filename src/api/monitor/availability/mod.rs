//! The metrics that a team can set an objective on, for each service: time without an owner, time without a complete
//! route, how long hand-overs take, and moves by cause.

mod moves;
mod series;
mod task;
#[cfg(test)]
mod tests;
mod tracker;

pub(super) use series::Availability;
pub(super) use task::run;
#[cfg(feature = "dashboard")]
pub(super) use tracker::has_route;
