//! Seeded random runs, and scripted failure scenarios.

mod failover;
mod handover;
mod placement;
mod rollback;
mod seeds;
