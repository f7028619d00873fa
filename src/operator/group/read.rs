//! Gathers from the caches all that a pass needs.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::{
    nodes,
    nodes::Nodes,
    observe::Seen,
    pod_view::{PodView, is_running},
    refusal::{Streaks, Subject},
    resolve,
    resolve::{Member, Resolved},
    rollout,
    snapshot::{Group, Revisions},
    timers::Timers,
    upgrade::Turns,
};
use crate::{
    api::{
        Activation, ActivationMode, Autoscaling, InputStatus, PackageRolloutSpec, PartitionedService, PodTemplate,
        Problem, Reason, ServicePackageSpec, names,
    },
    operator::{
        lag::Lags,
        settings::Worker,
        shared::{
            caches::Caches,
            key::{GroupKey, Key, Tag},
        },
        survey::Surveys,
    },
    rules::{circuit, scaling::first_instances},
};

/// How often to look again at something in another group, whose changes do not wake this one.
const POLL: Duration = Duration::from_secs(2);

pub struct Sources<'a> {
    pub caches: &'a Caches,
    pub surveys: &'a Surveys,
    pub lags: &'a Lags,
    pub upgrades: &'a Mutex<Turns>,
    pub worker: &'a Worker,
}

pub fn group(sources: &Sources<'_>, key: GroupKey, refusals: &Streaks, timers: &mut Timers) -> Group {
    let (caches, tag) = (sources.caches, Tag::Group(key.clone()));
    let mut services = caches.services.tagged(&tag);
    services.retain(|service| service.metadata.deletion_timestamp.is_none());
    let (found, stored) =
        (caches.packages.find(&Key::new(&key.namespace, &key.package)), caches.rollouts.get(&key.shared_name()));
    let (rollout, unusable) =
        rollout::follow(&key, resolve::package(&key.package, &found), stored.as_deref(), &services);
    let all_nodes = caches.nodes.all();
    let nodes_for = |package: Option<&ServicePackageSpec>, timers: &mut Timers| match package {
        Some(package) => nodes::sort(&all_nodes, &package.pod_template, timers),
        None => nodes::sort(&all_nodes, &PodTemplate::default(), timers),
    };
    let nodes = nodes_for(rollout.as_ref().map(PackageRolloutSpec::main), timers);
    let package = (rollout.as_ref().map(|rollout| &rollout.package), unusable.as_ref());
    let activations = caches.activations.tagged(&tag);
    let pod = |activation: &Activation| caches.pods.get(&Key::of(&activation.metadata));
    let mut group = Group {
        revisions: Revisions::of(rollout.as_ref()),
        worker_revision: names::digest(&serde_json::json!(sources.worker).to_string()),
        upgrade_wait: None,
        members: services.into_iter().map(|service| member(sources, service, package, &nodes, timers)).collect(),
        seen: activations.iter().map(|found| Seen::new(found.clone(), pod(found), &nodes, timers)).collect(),
        uncounted: activations.iter().flat_map(|activation| uncounted(sources, activation, timers)).collect(),
        package: found.and_then(Result::ok),
        key,
        stored,
        rollout,
        nodes,
    };
    for seen in group.seen.iter_mut().filter(|seen| seen.pod.is_none() && !seen.ended) {
        let subject = if seen.activation.spec.beside { Subject::Trial } else { Subject::Hosting };
        refusals.problem(&subject).into_iter().for_each(|refusal| seen.note_refusal(refusal));
    }
    let is_on_trial = group.trial().is_some();
    let has_node =
        |package: &ServicePackageSpec| all_nodes.iter().any(|node| nodes::is_open(node, &package.pod_template));
    rollout::advance(&mut group, has_node, timers);
    if is_on_trial {
        group.nodes = nodes_for(group.rollout.as_ref().map(PackageRolloutSpec::main), timers);
    }
    group.upgrade_wait = sources.upgrades.lock().take(&group, timers.now).inspect(|_| timers.again_in(POLL * 15));
    group
}

/// The newest revision that can be used, and what is wrong with the package as it is written.
type Package<'a> = (Option<&'a ServicePackageSpec>, Option<&'a Problem>);

/// The service's endpoint and circuit. The problem beside them says why it runs on an earlier package or circuit.
fn references(
    caches: &Caches,
    service: &PartitionedService,
    (package, unusable): Package<'_>,
) -> Result<(Resolved, Option<Problem>), Problem> {
    let endpoint = match (package, unusable) {
        (Some(package), _) => resolve::endpoint(service, package)?,
        (None, unusable) => {
            return Err(unusable.cloned().unwrap_or_else(|| Reason::Starting.because("reading the package")));
        }
    };
    let (circuit, gone) = match resolve::circuit(caches, service) {
        Ok(circuit) => (circuit, None),
        Err(problem) => (Some(resolve::last_circuit(service).ok_or_else(|| problem.clone())?), Some(problem)),
    };
    Ok((Resolved { endpoint, circuit }, unusable.cloned().or(gone.filter(|gone| gone.reason != Reason::Starting))))
}

fn member(
    sources: &Sources<'_>,
    service: Arc<PartitionedService>,
    package: Package<'_>,
    nodes: &Nodes,
    timers: &mut Timers,
) -> Member {
    let (key, group) = (Key::of(&service.metadata), GroupKey::of_service(&service));
    let references = references(sources.caches, &service, package);
    let held = service.held().map(|held| held.problem.clone()).or_else(|| references.as_ref().ok()?.1.clone());
    let survey = sources.surveys.lock().get(&key).cloned();
    let inputs = resolve::inputs(&service, survey.as_ref(), |source| {
        sources.caches.services.tagged(&Tag::Source(source.to_owned()))
    });
    if inputs.problem.as_ref().is_some_and(|problem| problem.reason == Reason::ConsumerGroupInUse) {
        timers.again_in(POLL * 5);
    }
    let predecessor = service
        .predecessor()
        .and_then(|owner| owner.split_once('/'))
        .map(|(namespace, name)| Key::new(namespace, name));
    let predecessor = predecessor.filter(|other| *other != key);
    let predecessor_reads = predecessor.iter().any(|other| still_reads(sources, other, &inputs.known))
        || predecessor.iter().chain([&key]).any(|service| has_draining_orphan(sources, service, timers));
    if predecessor_reads {
        timers.again_in(POLL);
    }
    let mut elsewhere = sources.caches.activations.tagged(&Tag::Service(key.clone()));
    let has_pods = !elsewhere.is_empty();
    elsewhere.retain(|activation| GroupKey::of_activation(activation) != group);
    let watched = (sources.lags.lock().get(&key).filter(|watch| watch.is_of(&service)))
        .map(|watch| (Some(watch.tracker.gauge.status.clone()), watch.dead_letters, watch.tracker.instances(&service)));
    let earlier = || service.status.as_ref().map(|status| (status.lag.clone(), status.dead_letters, None));
    let (lag, dead_letters, instances) = watched.or_else(earlier).unwrap_or_default();
    let room = match service.spec.activation_mode {
        ActivationMode::SharedProcess => nodes.eligible.iter().filter(|node| node.open).count().max(1) as u32,
        ActivationMode::ExclusiveProcess => u32::MAX,
    };
    let wished = |rules: &Autoscaling| instances.unwrap_or_else(|| first_instances(&service, rules));
    let scaled = |rules: &Autoscaling| rules.bound(wished(rules).min(room));
    let lacks_a_secret = inputs.problem.as_ref().is_some_and(|problem| problem.reason == Reason::SecretNotFound);
    let mut commands = sources.caches.commands.tagged(&Tag::Service(key));
    commands.retain(|command| !command.is_finished());
    Member {
        name: service.name_any(),
        resolved: references.map(|(resolved, _)| resolved),
        held,
        dead_letters,
        may_grant: !inputs.pending && !predecessor_reads,
        highest_epoch: survey.map_or(0, |survey| survey.highest_epoch),
        inputs,
        elsewhere,
        commands,
        lag: lag.filter(|_| !service.spec.inputs.is_empty()),
        scaled_to: service.spec.autoscaling.as_ref().map(scaled),
        wants_a_node: service.spec.autoscaling.as_ref().is_some_and(|it| scaled(it) == room && wished(it) > room),
        awaits_own_secret: lacks_a_secret && package.0.is_some_and(|package| package.pod_template.makes_secrets()),
        has_pods,
        service,
    }
}

fn still_reads(sources: &Sources<'_>, service: &Key, known: &[InputStatus]) -> bool {
    sources.caches.activations.tagged(&Tag::Service(service.clone())).iter().any(|host| {
        let theirs = host.spec.service(&service.name).and_then(|hosted| hosted.processing.as_ref()).map(|p| &p.sources);
        theirs.into_iter().flatten().any(|theirs| known.iter().any(|ours| ours.source == theirs.source))
            || host.spec.releasing.iter().any(|release| release.service == service.name)
    })
}

/// When a service is deleted, its Activations go before its workers have made their last checkpoints.
fn has_draining_orphan(sources: &Sources<'_>, service: &Key, timers: &Timers) -> bool {
    sources.caches.pods.tagged(&Tag::Label(service.beside(&names::service_label(&service.name)))).iter().any(|pod| {
        pod.metadata.deletion_timestamp.as_ref().is_some_and(|deadline| deadline.0 > timers.now)
            && PodView(Some(pod)).worker().is_some_and(is_running)
            && sources.caches.activations.get(&Key::of(&pod.metadata)).is_none()
    })
}

fn uncounted(sources: &Sources<'_>, activation: &Activation, timers: &mut Timers) -> Vec<(String, String)> {
    let key = Key::of(&activation.metadata);
    let waits = |service: &String| {
        let name = sources.caches.services.get(&key.beside(service))?.circuit_name()?;
        let (found, calls) =
            (sources.caches.circuits.get(&key.beside(&name))?, activation.report_on(service)?.calls.as_ref()?);
        let counted = circuit::has_counted(&found.spec, found.status.as_ref()?, &key.name, service, calls, timers.now);
        (!counted).then(|| (key.name.clone(), service.clone()))
    };
    let uncounted: Vec<_> = activation.spec.services.iter().map(|service| &service.name).filter_map(waits).collect();
    if !uncounted.is_empty() {
        timers.again_in(POLL);
    }
    uncounted
}
