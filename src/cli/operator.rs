//! `penstock operator`

use std::{net::SocketAddr, path::PathBuf};

use clap::ValueEnum;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Error, connect::Cluster, logging::Logging};
use crate::{
    operator,
    operator::{Settings, Worker},
};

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
    /// A PEM file of certificate authorities that workers trust besides the public ones
    #[arg(long, value_name = "FILE")]
    worker_trusted_certificates: Option<PathBuf>,
    /// Serve only this namespace; give it once for each. By default all are served
    #[arg(long, value_name = "NAME")]
    watch_namespace: Vec<String>,
    /// Serve /metrics here
    #[arg(long, value_name = "ADDRESS")]
    metrics_listen: Option<SocketAddr>,
    /// Serve /healthz and the circuit pages here
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The URL at which people reach that address, for the links in notices
    #[arg(long, value_name = "URL", value_parser = web_url)]
    external_url: Option<url::Url>,
    /// This replica's name in the lease; by default a random one
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    identity: Option<String>,
}

fn web_url(text: &str) -> Result<url::Url, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("write a URL that starts with https:// or http://")
}

/// The text goes into every pod's annotations, so it must hold no key and leave room there.
fn certificates(path: PathBuf) -> Result<String, Error> {
    let bytes = std::fs::read(&path).map_err(|error| Error::Input(path.display().to_string(), error))?;
    let text = crate::api::text::decode(&bytes).into_owned();
    let readable =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>().is_ok_and(|all| !all.is_empty());
    if readable && !text.contains("PRIVATE KEY") && text.len() <= 64 << 10 {
        return Ok(text);
    }
    Err(Error::Usage(format!("{} must have up to 64 KiB of PEM certificates, and no private key", path.display())))
}

pub async fn run(args: Args, cluster: &Cluster, logging: &Logging) -> Result<(), Error> {
    let client = cluster.client().await?;
    let settings = Settings {
        worker: Worker {
            image: args.worker_image,
            pull_policy: args.worker_pull_policy,
            pull_secrets: args.worker_pull_secret,
            log_level: logging.log.to_string(),
            log_format: logging.log_format.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default(),
            trusted_certificates: args.worker_trusted_certificates.map(certificates).transpose()?,
        },
        namespace: client.default_namespace().to_owned(),
        identity: args.identity.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        listen: args.listen,
        external_url: args.external_url,
        metrics_listen: args.metrics_listen,
        namespaces: args.watch_namespace.into_iter().collect(),
    };
    Ok(operator::run(client, settings, super::signals::shutdown()?).await?)
}
