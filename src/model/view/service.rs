//! Services.

use serde::Serialize;

/// A kind of worker. A node runs one, and a collection belongs to one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ServiceInfo {
    /// Its name.
    pub name: String,
    /// How many of the known nodes run it.
    pub nodes: u32,
    /// How many of them are not down.
    pub nodes_up: u32,
    /// How many collections belong to it.
    pub collections: u32,
    /// Whether its join window is open, so that its placement waits.
    pub joining: bool,
    /// Its budget of permits, as a number of nodes or a percentage such as `10%`.
    pub max_unavailable: String,
    /// How many of its nodes count against that budget.
    pub unavailable: u32,
}
