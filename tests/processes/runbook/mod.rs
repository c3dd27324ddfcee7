//! The procedures of docs/runbook.md, while clients write and workers own channels.

mod copies;
mod members;
mod restore;
mod steps;
mod workers;
