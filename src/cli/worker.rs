//! `penstock worker`

use super::{Error, connect::Cluster};
use crate::adapters::system::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The Activation to follow
    #[arg(long, value_name = "NAME")]
    activation: String,
    /// Serve /metrics here
    #[arg(long, env = "PENSTOCK_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<std::net::SocketAddr>,
    #[command(flatten)]
    memory: super::budget::Memory,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let shutdown = super::signals::shutdown()?;
    let settings = Settings { metrics: args.metrics_listen, budget: args.memory.budget() };
    crate::adapters::activation::run(cluster.client().await?, &args.activation, settings, shutdown).await;
    Ok(())
}
