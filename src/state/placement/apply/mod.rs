//! All code that modifies placement.

mod checkpoints;
mod collections;
mod events;
mod facts;
mod groups;
mod handover;
mod history;
mod nodes;
mod pins;
mod policy;
mod restarts;
mod restore;
mod segments;
mod services;
mod standbys;
mod steps;
mod teardown;
mod upgrade;

pub(super) use history::Recording;
