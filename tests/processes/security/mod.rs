//! TLS, roles and secrets.

mod access;
mod exposure;
mod fuzz;
mod limits;
mod rotation;
mod scopes;
mod secrets;
mod tools;
