//! The fault injector, the simulator and their checks.

pub(crate) mod checks;
pub(crate) mod digest;
pub(crate) mod history;
pub(crate) mod real;
pub(crate) mod sim;
