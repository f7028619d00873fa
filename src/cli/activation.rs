//! Finding activations, and addressing one as Service Fabric does.

use kube::Client;

use super::{Error, connect};
use crate::api::Activation;

/// Those that are not on their way out.
pub async fn live(client: &Client, all_namespaces: bool) -> Result<Vec<Activation>, Error> {
    let mut all: Vec<Activation> = connect::list(client, all_namespaces).await?;
    all.retain(|activation| !activation.spec.retiring);
    Ok(all)
}

#[derive(clap::Args)]
pub struct Address {
    /// The node that it runs on
    #[arg(long)]
    node: String,
    #[arg(long)]
    application: String,
    /// The ServicePackage
    #[arg(long)]
    package: String,
    /// An exclusive activation's id. Without one, the shared activation is meant
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    activation_id: String,
}

impl Address {
    pub async fn find(&self, client: &Client) -> Result<Activation, Error> {
        let Self { node, application, package, activation_id } = self;
        let mut here = live(client, false).await?;
        here.retain(|Activation { spec, .. }| {
            spec.node.as_ref() == Some(node) && spec.application == *application && spec.package_name == *package
        });
        // A node may have the pod of a trial as well.
        here.sort_by_key(|activation| activation.spec.beside);
        if let Some(found) = here.iter().find(|activation| activation.spec.activation_id == *activation_id) {
            return Ok(found.clone());
        }
        let wanted = if activation_id.is_empty() {
            "shared activation".to_owned()
        } else {
            format!("activation {activation_id}")
        };
        let ids: Vec<_> =
            here.iter().map(|activation| activation.spec.activation_id.as_str()).filter(|id| !id.is_empty()).collect();
        let hint = if ids.is_empty() {
            "see penstock nodes".to_owned()
        } else {
            format!("pass --activation-id with one of: {}", ids.join(", "))
        };
        Err(Error::Usage(format!(
            "node {node} has no {wanted} of application {application} and package {package}; {hint}"
        )))
    }
}
