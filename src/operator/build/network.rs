//! The Kubernetes Services by which a service and its partitions are reached.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::ResourceExt;

use crate::{
    api::{Endpoint, PartitionedService, Scheme, ServicePackageSpec, names},
    operator::shared::key::Key,
};

/// The name of the Service of one partition, or with `None` that of all replicas.
pub fn name(service: &PartitionedService, partition: Option<&str>) -> String {
    let name = match partition.filter(|_| service.spec.partitions.scheme != Scheme::Singleton) {
        Some(partition) => names::pair(&service.name_any(), partition),
        None => names::fit(&service.name_any(), 63),
    };
    // Unlike other names, a Service's must start with a letter.
    if name.starts_with(|c: char| c.is_ascii_lowercase()) { name } else { names::pair("s", &name) }
}

/// The service type's port, or for a guest or a function every port that its containers declare.
fn ports(package: &ServicePackageSpec, endpoint: Option<&Endpoint>) -> Vec<ServicePort> {
    let port =
        |name: String, port, protocol| ServicePort { name: Some(name), port, protocol, ..ServicePort::default() };
    // A Functions app's bridge is on loopback only.
    if let Some(endpoint) = endpoint.filter(|endpoint| endpoint.dialect.function.is_none()) {
        return vec![port("http".to_owned(), endpoint.port.into(), None)];
    }
    let declared = package.code_packages.iter().flat_map(|code| &code.ports);
    let names: BTreeMap<_, _> =
        declared.map(|it| ((it.container_port, it.protocol.as_deref().unwrap_or("TCP")), &it.name)).collect();
    // Two containers may give their ports one name, but a Service may not.
    let mut taken = BTreeSet::new();
    let named = |((number, protocol), name): ((i32, &str), &Option<String>)| {
        let name = name.clone().filter(|name| taken.insert(name.clone()));
        port(name.unwrap_or_else(|| format!("{protocol}-{number}")).to_lowercase(), number, Some(protocol.to_owned()))
    };
    names.into_iter().map(named).collect()
}

pub fn addresses(
    service: &Arc<PartitionedService>,
    package: &ServicePackageSpec,
    endpoint: Option<&Endpoint>,
) -> Vec<Service> {
    let (key, ports) = (Key::of(&service.metadata), ports(package, endpoint));
    let address = |partition: Option<&str>| {
        let label = partition.map_or(names::service_label(&key.name), |name| names::partition_label(&key.name, name));
        let spec = ServiceSpec {
            selector: Some(BTreeMap::from([(label, names::HOSTED.to_owned())])),
            ports: Some(ports.clone()),
            // There may be a thousand partitions, and a cluster has few addresses.
            cluster_ip: partition.map(|_| "None".to_owned()),
            ..ServiceSpec::default()
        };
        Service {
            metadata: super::metadata(&key.beside(&name(service, partition)), &[service]),
            spec: Some(spec),
            status: None,
        }
    };
    if ports.is_empty() {
        return Vec::new();
    }
    let mut partitions = service.spec.partitions.list();
    partitions.retain(|_| service.spec.partitions.scheme != Scheme::Singleton);
    std::iter::once(address(None)).chain(partitions.iter().map(|partition| address(Some(&partition.name)))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn ports_of_one_name_get_two() {
        let code = |port: u16| json!({"name": format!("c{port}"), "image": "i", "ports": [{"name": "metrics", "containerPort": port}]});
        let package = from_value(json!({"codePackages": [code(9090), code(9091)]})).unwrap();
        let names: Vec<_> = ports(&package, None).into_iter().filter_map(|port| port.name).collect();
        assert_eq!(names, ["metrics", "tcp-9091"]);
    }
}
