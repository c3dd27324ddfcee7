//! Seeded runs, and the failure trials that concern placement.

mod failover;
mod handover;
mod placement;
mod rollback;
mod seeds;
