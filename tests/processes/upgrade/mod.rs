//! This build beside release 1: rolling between the two, and the interface that scripts depend on.

mod elastic;
mod interface;
mod roll;
mod services;
mod writers;
