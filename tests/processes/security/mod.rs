//! TLS, roles and secrets.

mod access;
mod embedded;
mod exposure;
mod fuzz;
mod limits;
mod rotation;
mod scopes;
mod secrets;
mod tools;
