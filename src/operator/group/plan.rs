//! The Activations as they should be after this pass. Pure.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use uuid::Uuid;

use super::{
    draft::{Draft, Plan},
    grants,
    observe::Seen,
    snapshot::Group,
    timers::Timers,
};
use crate::{
    api::{Activation, ActivationMode, ActivationSpec, HostedService, names},
    operator::{build, shared::key::Key},
    rules::{
        placement,
        placement::{Host, NewHost, Phase, Slot},
    },
};

/// A pass makes no more than this, so that status keeps up with a large service.
const NEW_PER_PASS: usize = 50;

pub fn plan<'a>(group: &'a Group, timers: &mut Timers, random: &mut impl FnMut() -> Uuid) -> Plan<'a> {
    let demands: Vec<_> = group.members.iter().filter_map(|member| member.demand()).collect();
    let hosts = hosts(group);
    let placement = placement::place(&demands, &group.nodes.eligible, &hosts);
    let catalogue = Catalogue::new(group);

    let draft = |seen: &'a Seen| {
        let kept = placement.keep.get(&seen.name);
        let services = kept.map(|slots| catalogue.services(slots)).unwrap_or_default();
        let spec = ActivationSpec {
            node: seen.node.clone(),
            retiring: kept.is_none(),
            services,
            ..seen.activation.spec.clone()
        };
        Draft { seen, spec }
    };
    let create = placement.create.iter().take(NEW_PER_PASS).map(|new| activation(group, &catalogue, new, random()));
    let mut plan = Plan { drafts: group.seen.iter().map(draft).collect(), create: create.collect(), ..Plan::default() };
    grants::regrant(group, &mut plan, timers);
    for draft in &mut plan.drafts {
        keep_leavers(group, draft);
        let old = &draft.seen.activation;
        if draft.spec != old.spec && old.is_followed() {
            draft.spec.changed = Some(timers.now);
        }
    }
    plan
}

fn hosts(group: &Group) -> Vec<Host> {
    let live = || group.seen.iter().filter(|seen| !seen.ended);
    let mut hosts: Vec<_> = live().map(|seen| host(group, seen)).collect();
    let halted = live().zip(&hosts).any(|(seen, host)| !host.outdated && group.trouble(seen).is_some());
    let handing_over = live().any(|seen| !seen.activation.spec.releasing.is_empty());
    for (seen, host) in live().zip(&mut hosts) {
        if host.outdated && seen.has_served() && (seen.tolerated || halted) {
            // It would be rebuilt at once, from a revision that may be worse.
            host.phase = host.phase.max(Phase::Ready);
        } else if !host.outdated
            && handing_over
            && seen.activation.spec.services.iter().all(|s| s.grants().next().is_none())
        {
            // It has yet to be given the events by which to judge it.
            host.phase = host.phase.min(Phase::Ready);
        }
    }
    hosts
}

fn host(group: &Group, seen: &Seen) -> Host {
    let spec = &seen.activation.spec;
    let slots = |service: &'_ HostedService| -> Vec<Slot> {
        service
            .replicas
            .iter()
            .map(|r| Slot { service: service.name.clone(), partition: r.partition.name.clone() })
            .collect()
    };
    Host {
        name: seen.name.clone(),
        mode: spec.mode(),
        node: seen.node.clone().or_else(|| spec.pinned_to.clone()),
        phase: seen.phase,
        outdated: group.has_outgrown(spec)
            || group.has_old_worker(seen)
                && (group.upgrade_after.is_none() || seen.pod.is_none() || seen.worker_failing),
        replicas: spec.services.iter().flat_map(slots).collect(),
    }
}

/// Each service as it is hosted, with one replica of every partition.
struct Catalogue(BTreeMap<String, HostedService>);

impl Catalogue {
    fn new(group: &Group) -> Self {
        let entry = |member: &super::resolve::Member| {
            let hosted = HostedService {
                name: member.name.clone(),
                service_type: member.resolved.as_ref().ok()?.endpoint.as_ref().map(|e| e.service_type.clone()),
                replicas: placement::replicas(&member.service, &member.inputs.known),
                processing: member.processing(),
                replays: Vec::new(),
            };
            Some((member.name.clone(), hosted))
        };
        Self(group.members.iter().filter_map(entry).collect())
    }

    fn services(&self, slots: &BTreeSet<Slot>) -> Vec<HostedService> {
        let mut partitions: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
        slots.iter().for_each(|slot| _ = partitions.entry(&slot.service).or_default().insert(&slot.partition));
        let narrow = |(name, partitions): (&String, BTreeSet<&String>)| {
            let mut hosted = self.0.get(name)?.clone();
            hosted.replicas.retain(|replica| partitions.contains(&replica.partition.name));
            Some(hosted)
        };
        partitions.into_iter().filter_map(narrow).collect()
    }
}

fn activation(group: &Group, catalogue: &Catalogue, new: &NewHost, id: Uuid) -> Activation {
    let (services, id) = (catalogue.services(&new.replicas), id.to_string());
    let (stem, activation_id) = match (new.mode, services.first()) {
        (ActivationMode::ExclusiveProcess, Some(service)) => (service.name.clone(), id.clone()),
        _ if group.key.application == group.key.package => (group.key.package.clone(), String::new()),
        _ => (format!("{}-{}", group.key.application.to_lowercase(), group.key.package), String::new()),
    };
    let spec = ActivationSpec {
        application: group.key.application.clone(),
        package_name: group.key.package.clone(),
        activation_id,
        revision: group.revision.clone(),
        worker_revision: group.worker_revision.clone(),
        endpoints: group.package.as_ref().map(|package| package.spec.endpoints()).unwrap_or_default(),
        spills: group.spills(),
        pinned_to: new.pinned_to.clone(),
        services,
        ..ActivationSpec::default()
    };
    let key = Key::new(&group.key.namespace, &format!("{}-{}", names::fit(&stem, 54), &id[..8]));
    let mut activation = Activation { metadata: build::metadata(&key, &[]), spec, status: None };
    activation.labels_mut().extend(group.key.labels());
    adopt(group, &mut activation);
    activation
}

/// An Activation belongs to the services that it hosts, so it goes with the last of them even without an operator.
pub fn adopt(group: &Group, activation: &mut Activation) {
    let hosted = activation.spec.services.iter().filter(|service| !service.replicas.is_empty());
    let owners: Vec<_> = hosted.filter_map(|service| Some(&group.member(&service.name)?.service)).collect();
    if !owners.is_empty() {
        activation.metadata.owner_references = build::metadata(&Key::default(), &owners).owner_references;
    }
}

/// A service stays in the spec, without replicas, while its readers stop and until its failures have been counted.
fn keep_leavers(group: &Group, Draft { seen, spec }: &mut Draft<'_>) {
    for old in &seen.activation.spec.services {
        let needed = spec.releasing.iter().any(|release| release.service == old.name)
            || group.uncounted.contains(&(seen.name.clone(), old.name.clone()));
        if needed && spec.service(&old.name).is_none() {
            spec.services.push(HostedService { replicas: Vec::new(), replays: Vec::new(), ..old.clone() });
        }
    }
    spec.services.sort_by(|a, b| a.name.cmp(&b.name));
}
