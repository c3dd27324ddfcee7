//! The cluster version that each command needs.
//!
//! Every match here is exhaustive and names every field, so a new variant or field does not
//! compile until it has been given a version. Release 1 skips fields that it does not know, so a
//! command in which a new field is set needs a later version, as a new variant does.

mod changes;
mod kv;
mod leader;
mod needs;

pub(crate) use needs::NeedsVersion;
