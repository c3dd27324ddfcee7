//! `service`: the kinds of worker.

use anyhow::Result;

use super::change::ChangeFlags;
use super::global::Global;
use super::output::{table, yes_no};
use super::wait::Goal;
use crate::client::{Client, ServiceInfo, ServiceOptions};
use crate::model::{Error, MaxUnavailable};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the services, with how many nodes and collections each has
    List,
    /// Set a service's budget of permits
    Set {
        service: String,
        /// How many of its nodes may be unavailable at once [default: 10%, and at least one]
        #[arg(long, value_name = "N|P%", value_parser = budget)]
        max_unavailable: Option<String>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    match args {
        Args::List => {
            let services = global.client()?.services().await?;
            global.show(&services, || text(&services))
        }
        Args::Set {
            service,
            max_unavailable,
            flags,
        } => {
            let budget = max_unavailable
                .clone()
                .unwrap_or_else(|| MaxUnavailable::DEFAULT.to_string());
            let done = format!("Set max-unavailable of service {service} to {budget}.");
            let options = ServiceOptions { max_unavailable };
            let change = async |c: &Client| c.set_service(&service, options).await;
            flags.run(global, Goal::Cluster, done, change).await
        }
    }
}

fn budget(text: &str) -> Result<String, Error> {
    Ok(text.parse::<MaxUnavailable>()?.to_string())
}

fn text(services: &[ServiceInfo]) -> String {
    let rows = services.iter().map(|service| {
        [
            service.name.clone(),
            service.nodes.to_string(),
            service.nodes_up.to_string(),
            service.collections.to_string(),
            yes_no(service.joining),
            service.unavailable.to_string(),
            service.max_unavailable.clone(),
        ]
    });
    table(
        [
            "SERVICE",
            "NODES",
            "UP",
            "COLLECTIONS",
            "JOINING",
            "UNAVAILABLE",
            "MAX-UNAVAILABLE",
        ],
        rows,
    )
}
