//! `penstock worker`

use super::{Error, connect::Cluster};

#[derive(clap::Args)]
pub struct Args {
    /// The Activation to follow
    #[arg(long, value_name = "NAME")]
    activation: String,
    /// Serve /metrics here
    #[arg(long, env = "PENSTOCK_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<std::net::SocketAddr>,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let shutdown = super::signals::shutdown()?;
    crate::adapters::activation::run(cluster.client().await?, &args.activation, args.metrics_listen, shutdown).await;
    Ok(())
}
