//! `penstock restart`

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::DeleteParams};

use super::{Error, activation::Address, connect, connect::Cluster, terminal::say};
use crate::{adapters::kubernetes, api::names};

#[derive(clap::Args)]
#[command(override_usage = "penstock restart [OPTIONS] <SERVICE>\n       \
    penstock restart [OPTIONS] --node <NODE> --application <APPLICATION> --package <PACKAGE>")]
pub struct Args {
    /// Replace all of its pods, a few at a time; the flags name one pod instead
    #[arg(conflicts_with = "Address", required_unless_present = "Address")]
    service: Option<String>,
    #[command(flatten)]
    address: Option<Address>,
}

pub async fn run(Args { service, address }: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    if let Some(address) = address {
        return one(client, &address).await;
    }
    let name = service.unwrap_or_default();
    connect::annotate(&client, &name, names::RESTARTED, &Timestamp::now().to_string()).await?;
    say(format!("replacing the pods of {name}, with handover; follow it with: penstock status --watch {name}"))
}

async fn one(client: Client, address: &Address) -> Result<(), Error> {
    let activation = address.find(&client).await?;
    let (name, pods) = (activation.name_any(), Api::<Pod>::default_namespaced(client));
    let params = DeleteParams::default().grace_period(activation.spec.grace().as_secs() as u32);
    kubernetes::call(format!("delete pod {name}"), pods.delete(&name, &params)).await?;
    say(format!("stopping {name}; a new activation takes over its replicas"))
}
