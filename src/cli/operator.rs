//! `penstock operator`

use std::net::SocketAddr;

use super::{Error, connect::Cluster};
use crate::operator::{self, Settings, Worker};

#[derive(clap::Args)]
pub struct Args {
    /// The image of the worker container in each pod
    #[arg(long, value_name = "IMAGE", default_value = concat!("localhost/penstock:", env!("CARGO_PKG_VERSION")))]
    worker_image: String,
    /// Its pull policy
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    worker_pull_policy: Option<String>,
    /// A Secret, in each service's namespace, with which to pull it
    #[arg(long, value_name = "NAME")]
    worker_pull_secret: Vec<String>,
    /// Serve /healthz and the circuit pages here
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The URL at which people reach that address, for the links in notices
    #[arg(long, value_name = "URL", value_parser = web_url)]
    external_url: Option<url::Url>,
    /// This replica's name in the lease; by default a random one
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    identity: Option<String>,
    #[command(flatten)]
    cluster: Cluster,
}

fn web_url(text: &str) -> Result<url::Url, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("write a URL that starts with https:// or http://")
}

pub async fn run(args: Args) -> Result<(), Error> {
    let client = args.cluster.client().await?;
    let settings = Settings {
        worker: Worker {
            image: args.worker_image,
            pull_policy: args.worker_pull_policy,
            pull_secrets: args.worker_pull_secret,
        },
        namespace: client.default_namespace().to_owned(),
        identity: args.identity.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        listen: args.listen,
        external_url: args.external_url,
    };
    Ok(operator::run(client, settings, super::shutdown()?).await?)
}
