//! The body of each page, as JSON. Every list that can be long is filtered and paged here, so that a response stays
//! small in a cluster of any size.

mod assignments;
pub(super) mod channels;
pub(super) mod collections;
mod common;
pub(super) mod history;
pub(super) mod moves;
pub(super) mod nodes;
pub(super) mod overview;
pub(super) mod search;
pub(super) mod services;

pub(super) use common::{decode_all, health};
