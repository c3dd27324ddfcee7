//! Seeded runs, and the failure trials that concern placement.

mod cluster;
mod failover;
mod handover;
mod placing;
mod rollback;
mod seeds;
mod succession;
