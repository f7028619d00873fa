//! Keeps the caches current, and wakes whatever a change concerns.

use std::{fmt::Debug, pin::pin, sync::Arc};

use futures::{StreamExt, future::join_all};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Node, Pod},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{watcher, watcher::Event},
};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{
    group,
    settings::Settings,
    shared::{
        cache::Cache,
        caches::{Caches, owners},
        key::{GroupKey, Key, Route, Tag},
        queues::Queues,
        tasks::run_all,
        writer::Kind,
    },
    stray,
};
use crate::{
    api::{Activation, Channel, Command, PartitionedService, WrittenService, names, one_line},
    rules::retry::{Backoff, Retries},
};

const AFTER_ERROR: Backoff = Backoff::millis(100, 3200);

pub struct Context<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub caches: &'a Caches,
    pub queues: &'a Queues,
}

/// `after` is absent for an object that is deleted, or cannot be read.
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

pub async fn run(context: &Context<'_>) {
    let all = watcher::Config::default().timeout(120);
    let ours = all.clone().labels(&format!("{}={}", names::MANAGED_BY, names::MANAGER));
    let Context { caches, queues, .. } = context;
    run_all([
        Box::pin(follow(context, &caches.packages, &all, |change| on_package(context, change.key))),
        Box::pin(follow_as(context, &caches.services, &all, WrittenService::in_effect, |change| {
            on_service(context, &change)
        })),
        Box::pin(follow(context, &caches.rollouts, &all, |change| {
            change.both().for_each(|it| queues.group.wake(GroupKey::of_rollout(it)))
        })),
        Box::pin(follow(context, &caches.circuits, &all, |change| wake_users(context, &Tag::Circuit(change.key)))),
        Box::pin(follow(context, &caches.activations, &all, |change| {
            change.both().for_each(|a| on_activation(context, a))
        })),
        Box::pin(follow(context, &caches.commands, &all, |change| on_command(context, &change))),
        Box::pin(follow(context, &caches.pods, &ours, |change| on_pod(context, &change))),
        Box::pin(follow_in(
            context,
            Api::all(context.client.clone()),
            (None, 1),
            &caches.nodes,
            &all,
            |mut node| {
                group::trim_node(&mut node);
                Ok(node)
            },
            |change| on_node(context, &change),
        )),
        Box::pin(follow(context, &caches.accounts, &ours, |change| wake_owners(context, &change))),
        Box::pin(follow(context, &caches.roles, &ours, |change| wake_owners(context, &change))),
        Box::pin(follow(context, &caches.bindings, &ours, |change| wake_owners(context, &change))),
        Box::pin(follow(context, &caches.budgets, &ours, |change| wake_owners(context, &change))),
        Box::pin(follow(context, &caches.addresses, &ours, |change| wake_owners(context, &change))),
    ])
    .await;
}

async fn follow<K: Kind + Send + 'static>(
    context: &Context<'_>,
    cache: &Cache<K>,
    config: &watcher::Config,
    wake: impl Fn(Change<K>),
) {
    follow_as(context, cache, config, Ok::<K, _>, wake).await;
}

/// `read` makes of each object what the cache is to hold.
async fn follow_as<W: Kind + Send + 'static, K: Resource<DynamicType = ()>>(
    context: &Context<'_>,
    cache: &Cache<K>,
    config: &watcher::Config,
    read: fn(W) -> Result<K, String>,
    wake: impl Fn(Change<K>),
) {
    let scopes = context.settings.scopes();
    join_all(scopes.iter().map(|scope| {
        follow_in(context, api_in(context.client, *scope), (*scope, scopes.len()), cache, config, read, &wake)
    }))
    .await;
}

pub fn api_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    scope: Option<&str>,
) -> Api<K> {
    scope.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

async fn follow_in<W, K>(
    context: &Context<'_>,
    api: Api<DeserializeGuard<W>>,
    (scope, watches): (Option<&str>, usize),
    cache: &Cache<K>,
    config: &watcher::Config,
    read: fn(W) -> Result<K, String>,
    wake: impl Fn(Change<K>),
) where
    K: Resource<DynamicType = ()>,
    W: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut events, mut retries) = (pin!(watcher::watcher(api, config.clone())), Retries::new(AFTER_ERROR));
    let unseen = scope.map(|namespace| (namespace.to_owned(), K::kind(&()).into_owned()));
    context.caches.unseen.lock().extend(unseen.clone());
    while let Some(event) = events.next().await {
        let (object, exists) = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => (object, true),
            Ok(Event::Delete(object)) => (object, false),
            Ok(Event::Init) => {
                cache.list_begins(scope);
                continue;
            }
            Ok(Event::InitDone) => {
                unseen.iter().for_each(|unseen| _ = context.caches.unseen.lock().remove(unseen));
                for gone in cache.list_ends(scope, watches) {
                    wake(Change { key: Key::of(gone.meta()), before: Some(gone), after: None });
                }
                retries.reset();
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
                tokio::time::sleep(retries.next_wait()).await;
                continue;
            }
        };
        retries.reset();
        let (meta, key) = (object.meta().clone(), Key::of(object.meta()));
        let read = object.0.map_err(|invalid| one_line(&invalid.error)).and_then(read).map(|mut object| {
            object.meta_mut().managed_fields = None;
            Arc::new(object)
        });
        if let (Err(why), true) = (&read, exists) {
            warn!("cannot read {} {key}: {why}", K::kind(&()));
        }
        let after = read.clone().ok().filter(|_| exists);
        wake(Change { before: cache.watched(&meta, exists.then_some(read)), after, key });
    }
}

fn on_package(context: &Context<'_>, key: Key) {
    context.queues.package.wake(key.clone());
    wake_users(context, &Tag::Package(key));
}

/// A package or a circuit has changed.
fn wake_users(context: &Context<'_>, tag: &Tag) {
    if let Tag::Circuit(key) = tag {
        context.queues.circuit.wake(key.clone());
        Channel::ALL
            .into_iter()
            .for_each(|channel| context.queues.notice.wake(Route { circuit: key.clone(), channel }));
    }
    if let Tag::Circuit(key) | Tag::Package(key) = tag {
        let edited = context.caches.services.tagged(&Tag::Edit(key.clone()));
        edited.iter().for_each(|service| context.queues.edit.wake(Key::of(&service.metadata)));
    }
    for service in context.caches.services.tagged(tag) {
        context.queues.wake_readers(&service, context.caches);
        // Some of its pods may still be in a group that it has left.
        for activation in context.caches.activations.tagged(&Tag::Service(Key::of(&service.metadata))) {
            context.queues.group.wake(GroupKey::of_activation(&activation));
        }
    }
}

fn on_service(context: &Context<'_>, change: &Change<PartitionedService>) {
    context.queues.survey.wake(change.key.clone());
    context.queues.lag.wake(change.key.clone());
    context.queues.edit.wake(change.key.clone());
    context.queues.invalid.wake(change.key.clone());
    change.both().for_each(|service| context.queues.wake_neighbours(service, context.caches));
}

fn on_activation(context: &Context<'_>, activation: &Activation) {
    context.queues.group.wake(GroupKey::of_activation(activation));
    for hosted in &activation.spec.services {
        if let Some(service) = context.caches.services.get(&Key::of(&activation.metadata).beside(&hosted.name)) {
            context.queues.wake_readers(&service, context.caches);
        }
    }
}

fn on_command(context: &Context<'_>, change: &Change<Command>) {
    context.queues.command.wake(change.key.clone());
    for command in change.both().filter(|command| command.spec.action.changes_something() || command.spec.pause) {
        context.queues.lag.wake(change.key.beside(&command.spec.service));
        context.queues.wake_group_of(&change.key.beside(&command.spec.service), context.caches);
    }
}

fn on_pod(context: &Context<'_>, change: &Change<Pod>) {
    if change.after.as_deref().is_some_and(stray::is_stray) {
        context.queues.stray.wake(change.key.clone());
    }
    if let Some(activation) = context.caches.activations.get(&change.key) {
        context.queues.group.wake(GroupKey::of_activation(&activation));
    }
}

fn on_node(context: &Context<'_>, change: &Change<Node>) {
    let facts = |node: &Arc<Node>| (node.labels().clone(), node.spec.clone(), node.status.clone());
    if change.before.as_ref().map(facts) != change.after.as_ref().map(facts) {
        context
            .caches
            .services
            .all()
            .iter()
            .for_each(|service| context.queues.group.wake(GroupKey::of_service(service)));
    }
}

fn wake_owners<K: Resource>(context: &Context<'_>, change: &Change<K>) {
    change.both().flat_map(owners).for_each(|service| context.queues.wake_group_of(&service, context.caches));
}
