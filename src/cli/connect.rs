//! Finding the cluster as kubectl does.

use std::path::PathBuf;

use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::Error;
use crate::{api::PartitionedService, kubernetes};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// The namespace; by default that of the context
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig context
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    pub async fn client(&self) -> Result<Client, Error> {
        // An error in a kubeconfig's syntax can quote the lines around it, which hold keys.
        let failed = |error: &dyn std::error::Error| {
            Error::NoCluster(error.to_string().lines().next().unwrap_or_default().to_owned())
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(|error| failed(&error))?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|error| failed(&error))?,
            (None, None) => Config::infer().await.map_err(|error| failed(&error))?,
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Client::try_from(config).map_err(|error| failed(&error))
    }
}

pub async fn service(client: &Client, name: &str) -> Result<PartitionedService, Error> {
    let (api, namespace) = (Api::default_namespaced(client.clone()), client.default_namespace());
    Ok(kubernetes::call(format!("read service {namespace}/{name}"), api.get(name)).await?)
}
