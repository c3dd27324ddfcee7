//! Power cuts and hung disks on the real stores, which `kill -9` alone does not test.
#![cfg(target_os = "linux")]

mod cuts;
mod shadow;
mod stall;
