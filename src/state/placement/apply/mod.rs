//! Every way in which placement changes.

mod collections;
mod facts;
mod groups;
mod handover;
mod nodes;
mod pins;
mod policy;
mod restore;
mod segments;
mod steps;
mod teardown;
mod upgrade;
