//! The integer solver behind every choice of a node. It knows weights, capacities and indexes.
//!
//! Items come in families (a collection's channels, a replica's segments), and a pool of nodes
//! is shared by many families. Each node has a band around its fair share of each family, and
//! another around its fair share of the pool. The cost is the squared distance from those bands,
//! so it is zero while the bounds hold, and every move must lower it, so the moves end.

mod board;
mod chain;
mod cost;
mod place;
mod pool;
mod problem;
mod shift;
mod solve;
mod swap;
#[cfg(test)]
mod tests;

pub(crate) use cost::Band;
pub(crate) use problem::{BalanceGroup, Effort, Item, Mobility, Node, Objective};
pub(crate) use solve::solve;
