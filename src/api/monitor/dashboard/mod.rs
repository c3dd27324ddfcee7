//! The page at `/`: three fixed files, and the data that the page polls.

mod assets;
mod overview;

pub(super) use assets::routes;
