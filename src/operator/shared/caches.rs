//! The operator's copy of the cluster.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    core::v1::{Node, Pod, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{
    cache::Cache,
    key::{GroupKey, Key, Tag},
};
use crate::api::{
    Activation, Circuit, Command, PackageRollout, PartitionedService, ServicePackage, ServicePackageSpec, names,
};

pub struct Caches {
    pub packages: Cache<ServicePackage>,
    pub services: Cache<PartitionedService>,
    pub circuits: Cache<Circuit>,
    pub activations: Cache<Activation>,
    pub rollouts: Cache<PackageRollout>,
    pub commands: Cache<Command>,
    pub pods: Cache<Pod>,
    pub nodes: Cache<Node>,
    pub accounts: Cache<ServiceAccount>,
    pub roles: Cache<Role>,
    pub bindings: Cache<RoleBinding>,
    pub budgets: Cache<PodDisruptionBudget>,
    pub addresses: Cache<Service>,
    /// The named namespaces and the kinds that have yet to be listed there.
    pub unseen: Mutex<BTreeSet<(String, String)>>,
}

impl Default for Caches {
    fn default() -> Self {
        Self {
            packages: Cache::new(untagged),
            services: Cache::new(service_tags),
            circuits: Cache::new(untagged),
            activations: Cache::new(activation_tags),
            commands: Cache::new(|command| {
                vec![Tag::Service(Key::of(&command.metadata).beside(&command.spec.service))]
            }),
            rollouts: Cache::new(untagged),
            pods: Cache::new(pod_tags),
            nodes: Cache::new(untagged),
            accounts: Cache::new(untagged),
            roles: Cache::new(untagged),
            bindings: Cache::new(untagged),
            budgets: Cache::new(untagged),
            addresses: Cache::new(|address| owners(address).map(Tag::Service).collect()),
            unseen: Mutex::default(),
        }
    }
}

impl Caches {
    pub async fn until_filled(&self) {
        for filled in [
            &self.packages.filled,
            &self.services.filled,
            &self.circuits.filled,
            &self.activations.filled,
            &self.rollouts.filled,
            &self.commands.filled,
            &self.pods.filled,
            &self.nodes.filled,
            &self.accounts.filled,
            &self.roles.filled,
            &self.bindings.filled,
            &self.budgets.filled,
            &self.addresses.filled,
        ] {
            filled.cancelled().await;
        }
    }

    /// The revision that the service's own pods are to run.
    pub fn package_of(&self, service: &PartitionedService) -> Option<ServicePackageSpec> {
        let group = GroupKey::of_service(service);
        match self.rollouts.get(&group.shared_name()) {
            Some(rollout) => Some(rollout.spec.main().clone()),
            None => Some(self.packages.get(&Key::new(&group.namespace, &group.package))?.spec.clone()),
        }
    }

    /// Whether the caches hold all of that namespace.
    pub fn sees(&self, namespace: &str) -> bool {
        !self.unseen.lock().iter().any(|(unseen, _)| unseen == namespace)
    }
}

pub fn owners(object: &impl ResourceExt) -> impl Iterator<Item = Key> {
    let key = Key::of(object.meta());
    object.owner_references().iter().map(move |owner| key.beside(&owner.name))
}

fn untagged<K>(_: &K) -> Vec<Tag> {
    Vec::new()
}

fn pod_tags(pod: &Pod) -> Vec<Tag> {
    let (key, labels) = (Key::of(&pod.metadata), pod.labels().keys());
    labels.filter(|label| names::is_hosting_label(label)).map(|label| Tag::Label(key.beside(label))).collect()
}

fn service_tags(service: &PartitionedService) -> Vec<Tag> {
    let key = Key::of(&service.metadata);
    [Tag::Group(GroupKey::of_service(service)), Tag::Package(key.beside(&service.spec.package_name))]
        .into_iter()
        .chain(service.circuit_name().map(|name| Tag::Circuit(key.beside(&name))))
        .chain(service.edited().into_iter().flat_map(|edited| {
            let circuit = edited.circuit_name().map(|name| Tag::Edit(key.beside(&name)));
            circuit.into_iter().chain([Tag::Edit(key.beside(&edited.spec.package_name))])
        }))
        .chain(service.known_inputs().iter().map(|input| Tag::Source(input.source.clone())))
        .collect()
}

fn activation_tags(activation: &Activation) -> Vec<Tag> {
    let key = Key::of(&activation.metadata);
    let services = activation.spec.services.iter().map(|service| Tag::Service(key.beside(&service.name)));
    services.chain([Tag::Group(GroupKey::of_activation(activation))]).collect()
}
