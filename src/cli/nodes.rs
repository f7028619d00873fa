//! `penstock nodes`

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use termtree::Tree;

use super::{
    Error, activation, connect,
    connect::Cluster,
    terminal::{Output, say},
};
use crate::{
    adapters::kubernetes,
    api::{Activation, HostedService, Replica, WORKER_CONTAINER, names},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this node
    node: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    let mut activations = activation::live(&client, args.all_namespaces).await?;
    activations.retain(|activation| args.node.is_none() || activation.spec.node == args.node);
    activations.sort_by_key(|a| {
        (a.namespace(), a.spec.application.clone(), a.spec.package_name.clone(), !a.spec.activation_id.is_empty())
    });
    if let Some(format) = args.output.format {
        return say(format.write(&activations)?);
    }
    let api: Api<Pod> = connect::api(&client, args.all_namespaces);
    let pods = kubernetes::call("list pods", api.list(&ListParams::default().labels(names::PACKAGE))).await?;
    let pods: BTreeMap<_, _> = pods.iter().map(|pod| ((pod.namespace(), pod.name_any()), pod)).collect();

    let mut nodes: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for activation in &activations {
        let pod = pods.get(&(activation.namespace(), activation.name_any())).copied();
        let node = activation.spec.node.as_deref().unwrap_or("(not scheduled)");
        nodes.entry(node).or_default().push(tree(activation, pod, args.all_namespaces));
    }
    if nodes.is_empty() {
        eprintln!("No activations.");
    }
    nodes
        .into_iter()
        .try_for_each(|(node, trees)| say(Tree::new(node.to_owned()).with_leaves(trees).to_string().trim_end()))
}

fn tree(activation: &Activation, pod: Option<&Pod>, with_namespace: bool) -> Tree<String> {
    let spec = &activation.spec;
    let namespace =
        activation.namespace().filter(|_| with_namespace).map(|namespace| namespace + "/").unwrap_or_default();
    let id = if spec.activation_id.is_empty() { "shared" } else { &spec.activation_id };
    let health = activation.status.as_ref().map_or("", |status| &status.health);
    let title = format!(
        "{} / {}  {id}  pod {namespace}{}  {health}",
        spec.application,
        spec.package_name,
        activation.name_any()
    );

    let containers = pod
        .and_then(|pod| pod.spec.as_ref())
        .into_iter()
        .flat_map(|pod| pod.init_containers.iter().flatten().chain(&pod.containers));
    let mut codes: Vec<&String> =
        containers.map(|container| &container.name).filter(|name| *name != WORKER_CONTAINER).collect();
    if codes.is_empty() {
        codes.extend(spec.endpoints.iter().map(|endpoint| &endpoint.code_package));
        codes.dedup();
    }
    let host_of = |service: &HostedService| {
        spec.endpoints
            .iter()
            .find(|endpoint| Some(&endpoint.service_type) == service.service_type.as_ref())
            .map(|e| &e.code_package)
    };
    let replicas = |code: Option<&String>| -> Vec<String> {
        let services = spec.services.iter().filter(|service| host_of(service) == code);
        services.flat_map(|service| service.replicas.iter().map(|replica| line(service, replica))).collect()
    };
    let codes =
        codes.into_iter().map(|code| Tree::new(format!("code package {code}")).with_leaves(replicas(Some(code))));
    Tree::new(title).with_leaves(codes.chain(replicas(None).into_iter().map(Tree::new)))
}

fn line(service: &HostedService, Replica { partition, grants, .. }: &Replica) -> String {
    let mut line = format!("replica of {}, partition {partition}", service.name);
    for of_input in grants.chunk_by(|a, b| a.hub_partition.input == b.hub_partition.input) {
        let mut ids: Vec<_> = of_input.iter().map(|grant| grant.hub_partition.id.as_str()).collect();
        ids.sort_by_key(|id| (id.len(), *id));
        line += &format!(", reads {} {}", of_input[0].hub_partition.input, ids.join(" "));
    }
    line
}
