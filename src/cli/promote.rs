//! `penstock promote`

use super::{Error, connect, connect::Cluster, terminal::say};
use crate::api::names;

#[derive(clap::Args)]
pub struct Args {
    service: String,
}

/// The annotation names the revision, so the next release is tried as usual.
pub async fn run(Args { service: name }: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    let service = connect::service(&client, &name).await?;
    let rollout = connect::rollout(&client, &service).await?.filter(|rollout| rollout.trial.is_some());
    let rollout = rollout.ok_or_else(|| Error::Usage(format!("service {name} has no revision on trial, or halted")))?;
    let revision = rollout.package.revision();
    connect::annotate(&client, &name, names::PROMOTED, &revision).await?;
    say(format!(
        "revision {revision} ({}) replaces the pods of application {} without a trial; its failures count as usual",
        rollout.change, rollout.application
    ))
}
