//! Power cuts and hung disks on the real stores, which `kill -9` alone does not try.
#![cfg(target_os = "linux")]

mod cuts;
mod shadow;
mod stall;
