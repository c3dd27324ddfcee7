//! The files that users write: `text` reads one, and each of the others knows one format.

pub(super) mod config;
mod json;
pub(super) mod layout;
pub(super) mod manifest;
pub(super) mod segments;
mod text;
mod words;

pub(super) use text::Text;
