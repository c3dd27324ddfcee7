//! The fault injector, the simulator and their checks.
