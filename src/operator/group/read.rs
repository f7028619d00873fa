//! Gathers from the caches all that a pass needs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};

use super::{
    Timers, nodes,
    nodes::Nodes,
    observe::Seen,
    pod_view::{PodView, is_running},
    refusal::Edition,
    resolve,
    resolve::{Found, Member},
};
use crate::{
    api::{
        Activation, ActivationMode, ActivationSpec, Autoscaling, InputStatus, PartitionedService, Problem, Reason,
        ServicePackage, names,
    },
    operator::{
        shared::{
            cache::Cache,
            key::{GroupKey, Key, Tag},
        },
        world::World,
    },
    rules::{circuit, scaling::first_instances},
};

/// How often to look again at something in another group, whose changes do not wake this one.
const POLL: Duration = Duration::from_secs(2);

pub struct Group {
    pub key: GroupKey,
    pub package: Option<Arc<ServicePackage>>,
    pub revision: String,
    pub worker_revision: String,
    /// The group that gets the new worker before this one may.
    pub upgrade_after: Option<GroupKey>,
    pub members: Vec<Member>,
    pub nodes: Nodes,
    pub seen: Vec<Seen>,
    /// The activations and services whose reported failures their circuit has yet to count.
    pub uncounted: BTreeSet<(String, String)>,
}

impl Group {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn edition(&self) -> Edition {
        let services = self.members.iter().map(|member| &member.service.metadata);
        let package = self.package.iter().map(|package| &package.metadata);
        services.chain(package).map(|object| (object.uid.clone(), object.generation)).collect()
    }

    /// What keeps a pod from proving itself. Shared pods beyond the number of nodes never fit, and do not count.
    pub fn trouble<'a>(&self, seen: &'a Seen) -> Option<&'a Problem> {
        let is_shared = |seen: &Seen| seen.activation.spec.mode() == ActivationMode::SharedProcess;
        let taken = |name| self.seen.iter().any(|other| is_shared(other) && other.node.as_ref() == Some(name));
        let surplus = || is_shared(seen) && self.nodes.eligible.iter().all(|node| !node.open || taken(&node.name));
        seen.problem
            .as_ref()
            .filter(|problem| problem.reason != Reason::Unschedulable || !surplus())
            .or(seen.failing.as_ref())
    }

    pub fn spills(&self) -> bool {
        self.members.iter().any(|member| member.service.spec.event_time.is_some())
    }

    /// Whether a pod made now would differ, apart from its worker.
    pub fn has_outgrown(&self, spec: &ActivationSpec) -> bool {
        spec.revision != self.revision || self.spills() && !spec.spills
    }

    pub fn has_old_worker(&self, seen: &Seen) -> bool {
        seen.activation.spec.has_worker() && seen.activation.spec.worker_revision != self.worker_revision
    }
}

fn find<K: Resource>(cache: &Cache<K>, key: &Key) -> Found<K> {
    cache.get(key).map(Ok).or_else(|| cache.invalid(key).map(|(_, why)| Err(why)))
}

pub fn group(world: &World, key: GroupKey, timers: &mut Timers) -> Group {
    let tag = Tag::Group(key.clone());
    let found = find(&world.packages, &Key::new(&key.namespace, &key.package));
    let package = found.clone().and_then(Result::ok);
    let nodes =
        nodes::sort(&world.nodes.all(), &package.as_ref().map(|p| p.spec.pod_template.clone()).unwrap_or_default());
    let mut services = world.services.tagged(&tag);
    services.retain(|service| service.metadata.deletion_timestamp.is_none());
    let activations = world.activations.tagged(&tag);
    let pod = |activation: &Activation| world.pods.get(&Key::of(&activation.metadata));
    let mut group = Group {
        revision: package.as_ref().map(|package| package.spec.revision()).unwrap_or_default(),
        worker_revision: names::digest(&serde_json::json!(world.settings.worker).to_string()),
        upgrade_after: None,
        members: services.into_iter().map(|service| member(world, service, &found, &nodes, timers)).collect(),
        seen: activations.iter().map(|found| Seen::new(found.clone(), pod(found), &nodes, timers)).collect(),
        uncounted: activations.iter().flat_map(|activation| uncounted(world, activation, timers)).collect(),
        key,
        package,
        nodes,
    };
    let mut turns = world.upgrades.lock();
    group.upgrade_after = turns.take(&group).inspect(|_| timers.again_in(POLL * 15));
    turns.next().into_iter().for_each(|next| world.group_queue.wake(next));
    group
}

fn member(
    world: &World,
    service: Arc<PartitionedService>,
    package: &Found<ServicePackage>,
    nodes: &Nodes,
    timers: &mut Timers,
) -> Member {
    let (key, group) = (Key::of(&service.metadata), GroupKey::of_service(&service));
    let circuit = service.circuit_name().and_then(|name| find(&world.circuits, &key.beside(&name)));
    let survey = world.surveys.lock().get(&key).cloned();
    let inputs =
        resolve::inputs(&service, survey.as_ref(), |source| world.services.tagged(&Tag::Source(source.to_owned())));
    if inputs.problem.as_ref().is_some_and(|problem| problem.reason == Reason::ConsumerGroupInUse) {
        timers.again_in(POLL * 5);
    }
    let predecessor = service
        .predecessor()
        .and_then(|owner| owner.split_once('/'))
        .map(|(namespace, name)| Key::new(namespace, name));
    let predecessor = predecessor.filter(|other| *other != key);
    let predecessor_reads = predecessor.iter().any(|other| still_reads(world, other, &inputs.known))
        || predecessor.iter().chain([&key]).any(|service| has_draining_orphan(world, service, timers));
    if predecessor_reads {
        timers.again_in(POLL);
    }
    let mut elsewhere = world.activations.tagged(&Tag::Service(key.clone()));
    elsewhere.retain(|activation| GroupKey::of_activation(activation) != group);
    let watched = (world.lags.lock().get(&key).filter(|watch| watch.is_of(&service)))
        .map(|watch| (Some(watch.tracker.gauge.status.clone()), watch.tracker.instances(&service)));
    let (lag, instances) =
        watched.unwrap_or_else(|| (service.status.as_ref().and_then(|status| status.lag.clone()), None));
    let room = match service.spec.activation_mode {
        ActivationMode::SharedProcess => nodes.eligible.iter().filter(|node| node.open).count().max(1) as u32,
        ActivationMode::ExclusiveProcess => u32::MAX,
    };
    let scaled =
        |rules: &Autoscaling| rules.bound(instances.unwrap_or_else(|| first_instances(&service, rules)).min(room));
    let mut commands = world.commands.tagged(&Tag::Service(key));
    commands.retain(|command| !command.is_finished());
    Member {
        name: service.name_any(),
        resolved: resolve::resolve(&service, package, circuit),
        may_grant: !inputs.pending && !predecessor_reads,
        highest_epoch: survey.map_or(0, |survey| survey.highest_epoch),
        inputs,
        elsewhere,
        commands,
        lag: lag.filter(|_| !service.spec.inputs.is_empty()),
        scaled_to: service.spec.autoscaling.as_ref().map(scaled),
        service,
    }
}

fn still_reads(world: &World, service: &Key, sources: &[InputStatus]) -> bool {
    world.activations.tagged(&Tag::Service(service.clone())).iter().any(|host| {
        let theirs = host.spec.service(&service.name).and_then(|hosted| hosted.processing.as_ref()).map(|p| &p.sources);
        theirs.into_iter().flatten().any(|theirs| sources.iter().any(|ours| ours.source == theirs.source))
            || host.spec.releasing.iter().any(|release| release.service == service.name)
    })
}

/// When a service is deleted, its Activations go before its workers have made their last checkpoints.
fn has_draining_orphan(world: &World, service: &Key, timers: &Timers) -> bool {
    world.pods.tagged(&Tag::Label(service.beside(&names::service_label(&service.name)))).iter().any(|pod| {
        pod.metadata.deletion_timestamp.as_ref().is_some_and(|deadline| deadline.0 > timers.now)
            && PodView(Some(pod)).worker().is_some_and(is_running)
            && world.activations.get(&Key::of(&pod.metadata)).is_none()
    })
}

fn uncounted(world: &World, activation: &Activation, timers: &mut Timers) -> Vec<(String, String)> {
    let key = Key::of(&activation.metadata);
    let waits = |service: &String| {
        let name = world.services.get(&key.beside(service))?.circuit_name()?;
        let (found, calls) = (world.circuits.get(&key.beside(&name))?, activation.report_on(service)?.calls.as_ref()?);
        let counted = circuit::has_counted(&found.spec, found.status.as_ref()?, &key.name, service, calls, timers.now);
        (!counted).then(|| (key.name.clone(), service.clone()))
    };
    let uncounted: Vec<_> = activation.spec.services.iter().map(|service| &service.name).filter_map(waits).collect();
    if !uncounted.is_empty() {
        timers.again_in(POLL);
    }
    uncounted
}
