//! `penstock restart`

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::DeleteParams};

use super::{Error, activation::Address, connect::Cluster, terminal::say};
use crate::adapters::kubernetes;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: Address,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    let activation = args.address.find(&client).await?;
    let (name, pods) = (activation.name_any(), Api::<Pod>::default_namespaced(client));
    let params = DeleteParams::default().grace_period(activation.spec.grace().as_secs() as u32);
    kubernetes::call(format!("delete pod {name}"), pods.delete(&name, &params)).await?;
    say(format!("stopping {name}; a new activation takes over its replicas"))
}
