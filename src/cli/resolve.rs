//! `penstock resolve`

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, api::ListParams};

use super::{
    Error, connect,
    connect::Cluster,
    terminal::{Output, say},
};
use crate::{
    adapters::kubernetes,
    api::{Key, Partition, Partitions, Scheme, one_line},
    operator::network,
};

#[derive(clap::Args)]
pub struct Args {
    service: String,
    /// The key, for UniformInt64Range, or the partition's name, for Named
    #[arg(allow_negative_numbers = true)]
    key: Option<String>,
    #[command(flatten)]
    output: Output,
}

fn find(partitions: &Partitions, key: Option<&str>) -> Result<Partition, Error> {
    let all = partitions.list();
    let number = key.and_then(|key| key.parse().ok()).map(Key);
    let found = all.iter().find(|partition| match partitions.scheme {
        Scheme::Singleton => true,
        Scheme::Named => Some(partition.name.as_str()) == key,
        Scheme::UniformInt64Range => partition.low_key <= number && number <= partition.high_key,
    });
    found.cloned().ok_or_else(|| {
        Error::Usage(match (all.first().and_then(|first| first.low_key), all.last().and_then(|last| last.high_key)) {
            (Some(low), Some(high)) => format!("give a key from {} to {}", low.0, high.0),
            _ => {
                format!("give one of the names: {}", one_line(&partitions.names.clone().unwrap_or_default().join(", ")))
            }
        })
    })
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    let service = connect::service(&client, &args.service).await?;
    let partition = find(&service.spec.partitions, args.key.as_deref())?;
    let name = network::name(&service, Some(&partition.name));
    let host = format!("{name}.{}.svc", client.default_namespace());
    let params = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let slices =
        kubernetes::call("list endpoints", Api::<EndpointSlice>::default_namespaced(client).list(&params)).await?;
    if slices.items.is_empty() {
        return Err(Error::Usage(format!(
            "there is no Service {name}; a guest gets one only if it declares ports; see kubectl describe psvc"
        )));
    }

    let mut endpoints = Vec::new();
    for slice in &slices {
        for endpoint in slice.endpoints.iter().filter(|e| e.conditions.as_ref().and_then(|c| c.ready) != Some(false)) {
            let Some(ip) = endpoint.addresses.first().and_then(|address| address.parse::<IpAddr>().ok()) else {
                continue;
            };
            let pod = endpoint.target_ref.as_ref().and_then(|pod| pod.name.clone()).unwrap_or_default();
            let ports = slice.ports.iter().flatten().filter_map(|port| u16::try_from(port.port?).ok());
            endpoints.extend(
                ports.map(|port| {
                    (SocketAddr::new(ip, port), pod.clone(), endpoint.node_name.clone().unwrap_or_default())
                }),
            );
        }
    }
    endpoints.sort();
    if let Some(format) = args.output.format {
        let endpoints = endpoints
            .iter()
            .map(|(address, pod, node)| serde_json::json!({"address": address, "pod": pod, "node": node}));
        return say(format.write(
            &serde_json::json!({"partition": partition, "host": host, "endpoints": endpoints.collect::<Vec<_>>()}),
        )?);
    }
    say(format!("Partition:  {partition}\nHost:       {host}"))?;
    if endpoints.is_empty() {
        say("Endpoint:   none is ready")?;
    }
    endpoints.iter().try_for_each(|(address, pod, node)| say(format!("Endpoint:   {address}  {pod} on {node}")))
}
