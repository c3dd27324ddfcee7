//! The real openraft and tonic, on turmoil's network and clock and a simulated disk.

mod alone;
mod copies;
mod disks;
mod founding;
mod leading;
mod members;
mod net;
mod storm;
mod tasks;
mod upgrade;
mod workload;
