//! `examples/ledger` on real processes, while producers and a client run.

#[path = "../../../examples/ledger/main.rs"]
mod example;

mod benchmark;
mod changes;
mod elastic;
mod nodes;
mod rolls;
mod workload;
mod zones;
