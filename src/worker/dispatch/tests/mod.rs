//! The dispatcher's tests: its core under random interleavings, the whole on a scripted source, and the file log.

mod file_log;
mod interleavings;
mod ranges;
mod running;
