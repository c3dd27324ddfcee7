//! TLS, roles and secrets.

mod access;
mod exposure;
mod fuzz;
mod limits;
pub mod pki;
mod rotation;
mod secrets;
mod tools;
