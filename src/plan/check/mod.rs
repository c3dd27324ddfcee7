//! The checkers. Each compares a part of the cluster with what is wanted, and returns steps, or
//! items for which the solver has to find a node.

mod channel;
mod evaluator;
pub(super) mod group;
mod item_set;
mod items;
pub(super) mod node;
pub(super) mod replica;
pub(super) mod route;
mod segment;
pub(super) mod serving;
pub(super) mod sets;

pub(super) use item_set::{Entry, ItemSet, Requirement};
pub(super) use items::items;
