//! The files that users write: `text` reads one, and most of the others know one format.
//! `partial` is for the file that `backup` writes.

pub(super) mod config;
mod json;
pub(super) mod layout;
pub(super) mod manifest;
mod partial;
pub(super) mod segments;
mod text;
mod words;

pub(super) use partial::PartialFile;
pub(super) use text::Text;
