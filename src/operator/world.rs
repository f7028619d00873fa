//! Everything that the controllers share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::{
    core::v1::{Node, Pod, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    Settings, build,
    group::{Streaks, Turns},
    lag::Watch,
    notice::{Post, Route},
    shared::{
        cache::Cache,
        key::{GroupKey, Key, Tag},
        queue::Queue,
    },
    survey::Survey,
    web::LinkKey,
};
use crate::{
    adapters::credentials::Credentials,
    api::{Activation, Circuit, Command, PartitionedService, ServicePackage, names},
};

pub struct World {
    pub client: Client,
    pub settings: Settings,
    /// Cancelled once this operator leads and its caches are filled.
    pub leading: CancellationToken,

    pub packages: Cache<ServicePackage>,
    pub services: Cache<PartitionedService>,
    pub circuits: Cache<Circuit>,
    pub activations: Cache<Activation>,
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

    /// These three are by service.
    pub surveys: Mutex<BTreeMap<Key, Survey>>,
    pub lags: Mutex<BTreeMap<Key, Watch>>,
    /// With the ServiceAccount that they sign in as. They are kept for their tokens.
    pub credentials: Mutex<BTreeMap<Key, (String, Arc<Credentials>)>>,
    /// By hub namespace: the measurements of lag that may be under way.
    pub polls: Mutex<BTreeMap<String, Arc<Semaphore>>>,
    pub posts: Mutex<BTreeMap<Route, Post>>,
    pub link_key: LinkKey,
    pub upgrades: Mutex<Turns>,
    pub refusals: Mutex<BTreeMap<GroupKey, Streaks>>,

    pub group_queue: Queue<GroupKey>,
    pub circuit_queue: Queue<Key>,
    pub survey_queue: Queue<Key>,
    pub lag_queue: Queue<Key>,
    pub invalid_queue: Queue<Key>,
    pub command_queue: Queue<Key>,
    pub notice_queue: Queue<Route>,
}

impl World {
    pub fn new(client: Client, settings: Settings) -> Self {
        Self {
            client,
            settings,
            leading: CancellationToken::new(),
            packages: Cache::new(untagged),
            services: Cache::new(service_tags),
            circuits: Cache::new(untagged),
            activations: Cache::new(activation_tags),
            commands: Cache::new(|command| {
                vec![Tag::Service(Key::of(&command.metadata).beside(&command.spec.service))]
            }),
            pods: Cache::new(pod_tags),
            nodes: Cache::new(untagged),
            accounts: Cache::new(untagged),
            roles: Cache::new(untagged),
            bindings: Cache::new(untagged),
            budgets: Cache::new(untagged),
            addresses: Cache::new(|address| owners(address).map(Tag::Service).collect()),
            unseen: Mutex::default(),
            polls: Mutex::default(),
            surveys: Mutex::default(),
            lags: Mutex::default(),
            credentials: Mutex::default(),
            posts: Mutex::default(),
            link_key: LinkKey::default(),
            upgrades: Mutex::default(),
            refusals: Mutex::default(),
            group_queue: Queue::default(),
            circuit_queue: Queue::default(),
            survey_queue: Queue::default(),
            lag_queue: Queue::default(),
            invalid_queue: Queue::default(),
            command_queue: Queue::default(),
            notice_queue: Queue::default(),
        }
    }

    pub async fn until_filled(&self) {
        for filled in [
            &self.packages.filled,
            &self.services.filled,
            &self.circuits.filled,
            &self.activations.filled,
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

    /// Whether the caches hold all of that namespace.
    pub fn sees(&self, namespace: &str) -> bool {
        !self.unseen.lock().iter().any(|(unseen, _)| unseen == namespace)
    }

    /// The service's own: its Secrets, or the ServiceAccount of its pods.
    pub fn credentials_of(&self, service: &PartitionedService) -> Arc<Credentials> {
        let key = Key::of(&service.metadata);
        let package = self.packages.get(&key.beside(&service.spec.package_name));
        let account = build::account_name(service, package.as_ref().map(|package| &package.spec));
        let mut all = self.credentials.lock();
        if let Some((_, kept)) = all.get(&key).filter(|(known, _)| *known == account) {
            return kept.clone();
        }
        let new = Credentials::default().or_secrets_in(&self.client, &key.namespace);
        let new = Arc::new(new.or_account(&self.client, &key.namespace, account.clone()));
        all.insert(key, (account, new.clone()));
        new
    }

    pub fn wake_group_of(&self, service: &Key) {
        if let Some(service) = self.services.get(service) {
            self.group_queue.wake(GroupKey::of_service(&service));
        }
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
        .chain(service.known_inputs().iter().map(|input| Tag::Source(input.source.clone())))
        .collect()
}

fn activation_tags(activation: &Activation) -> Vec<Tag> {
    let key = Key::of(&activation.metadata);
    let services = activation.spec.services.iter().map(|service| Tag::Service(key.beside(&service.name)));
    services.chain([Tag::Group(GroupKey::of_activation(activation))]).collect()
}
