//! How the operator names objects and groups, and looks them up.

use std::fmt;

use kube::{ResourceExt, api::ObjectMeta};

use crate::api::{Activation, Channel, PackageRollout, PartitionedService, names};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self { namespace: meta.namespace.clone().unwrap_or_default(), name: meta.name.clone().unwrap_or_default() }
    }

    /// Another object in the same namespace.
    pub fn beside(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The services of one application and package, which are placed together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub namespace: String,
    pub application: String,
    pub package: String,
}

impl GroupKey {
    pub fn of_service(service: &PartitionedService) -> Self {
        let namespace = service.namespace().unwrap_or_default();
        Self { namespace, application: service.application(), package: service.spec.package_name.clone() }
    }

    pub fn of_activation(Activation { metadata, spec, .. }: &Activation) -> Self {
        let namespace = metadata.namespace.clone().unwrap_or_default();
        Self { namespace, application: spec.application.clone(), package: spec.package_name.clone() }
    }

    pub fn of_rollout(PackageRollout { metadata, spec }: &PackageRollout) -> Self {
        let namespace = metadata.namespace.clone().unwrap_or_default();
        Self { namespace, application: spec.application.clone(), package: spec.package_name.clone() }
    }

    /// The name of the group's PackageRollout, ServiceAccount, Role, RoleBinding and PodDisruptionBudget.
    pub fn shared_name(&self) -> Key {
        Key::new(&self.namespace, &names::pair(&self.application, &self.package))
    }
}

impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.application, self.package)
    }
}

/// What an object can be looked up by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    Group(GroupKey),
    Package(Key),
    Circuit(Key),
    Service(Key),
    /// A package or a circuit that an edit names.
    Edit(Key),
    Source(String),
    /// A namespace and the key of a label.
    Label(Key),
}

/// One way in which a circuit tells people.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub circuit: Key,
    pub channel: Channel,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.circuit, self.channel)
    }
}
