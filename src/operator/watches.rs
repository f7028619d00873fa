//! Keeps the caches current, and wakes whatever a change concerns.

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Node};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{watcher, watcher::Event},
};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{
    group,
    notice::Route,
    shared::{
        cache::Cache,
        key::{GroupKey, Key, Tag},
        writer::Kind,
    },
    world::{World, owners},
};
use crate::api::{Action, Activation, Channel, Command, PartitionedService, names, one_line};

/// `before` and `after` are both absent for an object that cannot be read.
struct Change<K> {
    key: Key,
    before: Option<Arc<K>>,
    after: Option<Arc<K>>,
}

impl<K> Change<K> {
    fn both(&self) -> impl Iterator<Item = &K> {
        self.before.iter().chain(&self.after).map(Arc::as_ref)
    }
}

pub async fn run(world: &World) {
    let all = watcher::Config::default().timeout(120);
    let ours = all.clone().labels(&format!("{}={}", names::MANAGED_BY, names::MANAGER));
    tokio::join!(
        follow(world, &world.packages, &all, |change| wake_users(world, &Tag::Package(change.key))),
        follow(world, &world.services, &all, |change| on_service(world, &change)),
        follow(world, &world.circuits, &all, |change| wake_users(world, &Tag::Circuit(change.key))),
        follow(world, &world.activations, &all, |change| change.both().for_each(|a| on_activation(world, a))),
        follow(world, &world.commands, &all, |change| on_command(world, &change)),
        follow(world, &world.pods, &ours, |change| on_pod(world, &change.key)),
        follow_in(world, Api::all(world.client.clone()), (None, 1), &world.nodes, &all, group::trim_node, |change| {
            on_node(world, &change)
        }),
        follow(world, &world.accounts, &ours, |change| wake_owners(world, &change)),
        follow(world, &world.roles, &ours, |change| wake_owners(world, &change)),
        follow(world, &world.bindings, &ours, |change| wake_owners(world, &change)),
        follow(world, &world.budgets, &ours, |change| wake_owners(world, &change)),
        follow(world, &world.addresses, &ours, |change| wake_owners(world, &change)),
    );
}

async fn follow<K: Kind + Send + 'static>(
    world: &World,
    cache: &Cache<K>,
    config: &watcher::Config,
    wake: impl Fn(Change<K>),
) {
    let scopes = world.settings.scopes();
    join_all(scopes.iter().map(|scope| {
        follow_in(world, api_in(&world.client, *scope), (*scope, scopes.len()), cache, config, |_| {}, &wake)
    }))
    .await;
}

pub fn api_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    scope: Option<&str>,
) -> Api<K> {
    scope.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

async fn follow_in<K>(
    world: &World,
    api: Api<DeserializeGuard<K>>,
    (scope, watches): (Option<&str>, usize),
    cache: &Cache<K>,
    config: &watcher::Config,
    trim: fn(&mut K),
    wake: impl Fn(Change<K>),
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut events, mut failures) = (pin!(watcher::watcher(api, config.clone())), 0);
    let unseen = scope.map(|namespace| (namespace.to_owned(), K::kind(&()).into_owned()));
    world.unseen.lock().extend(unseen.clone());
    while let Some(event) = events.next().await {
        let (object, exists) = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => (object, true),
            Ok(Event::Delete(object)) => (object, false),
            Ok(Event::Init) => {
                cache.list_begins(scope);
                continue;
            }
            Ok(Event::InitDone) => {
                unseen.iter().for_each(|unseen| _ = world.unseen.lock().remove(unseen));
                for gone in cache.list_ends(scope, watches) {
                    wake(Change { key: Key::of(gone.meta()), before: Some(gone), after: None });
                }
                failures = 0;
                continue;
            }
            Err(error) => {
                // A namespace that has been deleted, with the operator's role there, must not hold up the others.
                if scope.is_some()
                    && matches!(&error, watcher::Error::InitialListFailed(kube::Error::Api(it)) if it.code == 403)
                {
                    cache.wait_no_more_for(scope, watches);
                }
                warn!("cannot watch {}: {}", K::plural(&()), one_line(&error.to_string()));
                tokio::time::sleep(Duration::from_millis(100 << failures)).await;
                failures = (failures + 1).min(5);
                continue;
            }
        };
        failures = 0;
        let (meta, key) = (object.meta().clone(), Key::of(object.meta()));
        let read = object.0.map_err(|invalid| one_line(&invalid.error)).map(|mut object| {
            object.meta_mut().managed_fields = None;
            trim(&mut object);
            Arc::new(object)
        });
        if let (Err(why), true) = (&read, exists) {
            warn!("cannot read {} {key}: {why}", K::kind(&()));
        }
        let after = read.clone().ok().filter(|_| exists);
        wake(Change { before: cache.watched(&meta, exists.then_some(read)), after, key });
    }
}

/// A package or a circuit has changed.
fn wake_users(world: &World, tag: &Tag) {
    if let Tag::Circuit(key) = tag {
        world.circuit_queue.wake(key.clone());
        Channel::ALL.into_iter().for_each(|channel| world.notice_queue.wake(Route { circuit: key.clone(), channel }));
    }
    for service in world.services.tagged(tag) {
        wake_service(world, &service);
        for activation in world.activations.tagged(&Tag::Service(Key::of(&service.metadata))) {
            world.group_queue.wake(GroupKey::of_activation(&activation));
        }
    }
}

fn wake_service(world: &World, service: &PartitionedService) {
    world.group_queue.wake(GroupKey::of_service(service));
    for command in world.commands.tagged(&Tag::Service(Key::of(&service.metadata))) {
        world.command_queue.wake(Key::of(&command.metadata));
    }
    if let Some(circuit) = service.circuit_name() {
        world.circuit_queue.wake(Key::of(&service.metadata).beside(&circuit));
    }
}

fn on_service(world: &World, change: &Change<PartitionedService>) {
    world.survey_queue.wake(change.key.clone());
    world.lag_queue.wake(change.key.clone());
    world.invalid_queue.wake(change.key.clone());
    for service in change.both() {
        wake_service(world, service);
        // Others may want the same consumer group.
        for input in service.known_inputs() {
            for rival in world.services.tagged(&Tag::Source(input.source.clone())) {
                world.group_queue.wake(GroupKey::of_service(&rival));
            }
        }
    }
}

fn on_activation(world: &World, activation: &Activation) {
    world.group_queue.wake(GroupKey::of_activation(activation));
    for hosted in &activation.spec.services {
        if let Some(service) = world.services.get(&Key::of(&activation.metadata).beside(&hosted.name)) {
            wake_service(world, &service);
        }
    }
}

fn on_command(world: &World, change: &Change<Command>) {
    world.command_queue.wake(change.key.clone());
    for command in
        change.both().filter(|command| matches!(command.spec.action, Action::Replay | Action::Skip | Action::Rewind))
    {
        world.lag_queue.wake(change.key.beside(&command.spec.service));
        world.wake_group_of(&change.key.beside(&command.spec.service));
    }
}

fn on_pod(world: &World, key: &Key) {
    if let Some(activation) = world.activations.get(key) {
        world.group_queue.wake(GroupKey::of_activation(&activation));
    }
}

fn on_node(world: &World, change: &Change<Node>) {
    let facts = |node: &Arc<Node>| (node.labels().clone(), node.spec.clone(), node.status.clone());
    if change.before.as_ref().map(facts) != change.after.as_ref().map(facts) {
        world.services.all().iter().for_each(|service| world.group_queue.wake(GroupKey::of_service(service)));
    }
}

fn wake_owners<K: Resource>(world: &World, change: &Change<K>) {
    change.both().flat_map(owners).for_each(|service| world.wake_group_of(&service));
}
