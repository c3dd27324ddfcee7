//! The router: a local table of routes, and reads that fail over between replicas.

mod handle;
mod order;
mod picked;
mod read;
mod send;
#[cfg(test)]
mod tests;

pub use handle::Router;
pub use picked::Picked;
pub use send::Reply;
