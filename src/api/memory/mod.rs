//! Admits clients' requests and answers by their size, so that a member stays within its memory budget.

mod budget;
mod call;
mod encode;
#[cfg(test)]
mod tests;

pub(crate) use budget::{Charge, Memory, Pool};
pub(crate) use call::{Call, LONGEST_WAIT, compute, reserve_answer};
pub(crate) use encode::metered;
