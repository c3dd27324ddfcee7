//! The core on scripted inputs, with a lease of 5 s, and on random ones.

mod calls;
pub mod fixture;
mod history;
mod large;
mod lease;
mod random;
mod release_timeout;
mod services;
mod shutdown;
mod standbys;
