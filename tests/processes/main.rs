//! Tests on real processes of the built binary. `harness` starts them and cleans up.

mod harness;

mod chaos;
mod cluster;
mod commands;
mod conventions;
mod etcd;
mod ledger;
mod power;
mod python;
mod runbook;
mod simulate;
mod worker_commands;
