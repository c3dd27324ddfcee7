//! `service`: the kinds of worker.

use anyhow::Result;

use super::global::Global;
use super::output::{table, yes_no};
use crate::client::ServiceInfo;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the services, with how many nodes and collections each has
    List,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    match args {
        Args::List => {
            let services = global.client()?.services().await?;
            global.show(&services, || text(&services))
        }
    }
}

fn text(services: &[ServiceInfo]) -> String {
    let rows = services.iter().map(|service| {
        [
            service.name.clone(),
            service.nodes.to_string(),
            service.nodes_up.to_string(),
            service.collections.to_string(),
            yes_no(service.joining),
        ]
    });
    table(["SERVICE", "NODES", "UP", "COLLECTIONS", "JOINING"], rows)
}
