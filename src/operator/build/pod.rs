//! The pod of an Activation.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::json;

use super::{
    bridge,
    hints::hints,
    literal::literal,
    security::{container_security, pod_security},
    spread::spread,
};
use crate::{
    api::{Activation, ActivationMode, ActivationSpec, CodePackage, ServicePackageSpec, names},
    operator::{Worker, shared::key::GroupKey},
};

/// The kubelet then puts the end of a crashed container's log in the pod's status.
const LAST_WORDS: &str = "FallbackToLogsOnError";

/// The labels that follow the replicas, and that Services select.
pub fn hosting_labels(spec: &ActivationSpec) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    for service in &spec.services {
        for replica in &service.replicas {
            labels.insert(names::service_label(&service.name), names::HOSTED.to_owned());
            labels.insert(names::partition_label(&service.name, &replica.partition.name), names::HOSTED.to_owned());
        }
    }
    labels
}

pub fn pod(activation: &Activation, package: &ServicePackageSpec, worker: &Worker) -> core::Pod {
    let (spec, template, group) = (&activation.spec, &package.pod_template, GroupKey::of_activation(activation));
    let mut kin = group.labels();
    // A trial's pod may share a node with one of the others, whose rule against that goes by this label.
    let is_apart = spec.beside && spec.mode() == ActivationMode::SharedProcess;
    kin.insert(names::MODE.to_owned(), if is_apart { "Beside".to_owned() } else { format!("{:?}", spec.mode()) });
    let mut labels = template.labels.clone();
    labels.extend(kin.clone().into_iter().chain(hosting_labels(spec)));
    labels.insert(names::REVISION.to_owned(), spec.revision.clone());
    let mut annotations: BTreeMap<_, _> = hints(spec, template).chain(template.annotations.clone()).collect();

    let code =
        package.code_packages.iter().map(|code| bridge::take_over(container(code, spec), &spec.endpoints, worker));
    let (mut volumes, mut pull_secrets) = (template.volumes.clone(), template.image_pull_secrets.clone());
    let (sidecars, containers) = if spec.has_worker() {
        volumes.extend(super::worker::volumes(spec, worker));
        super::worker::annotate(&mut annotations, worker);
        let ours = worker.pull_secrets.iter().map(|name| core::LocalObjectReference { name: name.clone() });
        pull_secrets.extend(ours.filter(|secret| !template.image_pull_secrets.contains(secret)));
        // The kubelet stops sidecars last, so the worker drains while its handlers are alive.
        let sidecars = code.map(|code| core::Container { restart_policy: Some("Always".to_owned()), ..code });
        let own = super::worker::container(activation, package, worker);
        let installer = spec.has_functions().then(|| init_container(bridge::installer(worker, own.resources.clone())));
        (installer.into_iter().chain(sidecars).collect(), vec![own])
    } else {
        (Vec::new(), code.collect())
    };

    let inits: Vec<_> = template.init_containers.iter().cloned().map(init_container).chain(sidecars).collect();
    annotations.insert(names::CONTAINERS.to_owned(), inits.iter().chain(&containers).map(|it| &it.name).join(","));

    let grace = template.termination_grace_period_seconds.unwrap_or_default().max(spec.grace().as_secs() as u32);
    let mut pod = core::PodSpec {
        init_containers: Some(inits),
        containers,
        volumes: Some(volumes),
        service_account_name: Some(group.account_name(Some(package))),
        automount_service_account_token: template.automount_service_account_token.or(Some(false)),
        enable_service_links: template.enable_service_links.or(Some(false)),
        termination_grace_period_seconds: Some(grace.into()),
        security_context: Some(pod_security(template.security_context.clone())),
        image_pull_secrets: Some(pull_secrets),
        tolerations: Some(template.tolerations.clone()),
        node_selector: Some(template.node_selector.clone()),
        affinity: template.affinity.clone(),
        priority_class_name: template.priority_class_name.clone(),
        runtime_class_name: template.runtime_class_name.clone(),
        topology_spread_constraints: Some(template.topology_spread_constraints.clone()),
        scheduler_name: template.scheduler_name.clone(),
        host_aliases: Some(template.host_aliases.clone()),
        dns_policy: template.dns_policy.clone(),
        dns_config: template.dns_config.clone(),
        share_process_namespace: template.share_process_namespace,
        host_users: template.host_users,
        readiness_gates: Some(template.readiness_gates.clone()),
        ..core::PodSpec::default()
    };
    for container in pod.init_containers.iter_mut().flatten().chain(&mut pod.containers) {
        container.termination_message_policy.get_or_insert_with(|| LAST_WORDS.to_owned());
    }
    if spec.mode() == ActivationMode::ExclusiveProcess {
        kin.extend(hosting_labels(spec).into_iter().chain([(names::REVISION.to_owned(), spec.revision.clone())]));
    }
    spread(&mut pod, spec, kin);
    let metadata = ObjectMeta {
        namespace: activation.namespace(),
        name: Some(activation.name_any()),
        labels: Some(labels),
        annotations: Some(annotations),
        owner_references: Some(activation.controller_owner_ref(&()).into_iter().map(without_blocking).collect()),
        ..ObjectMeta::default()
    };
    core::Pod { metadata, spec: Some(pod), status: None }
}

/// Blocking an owner's deletion takes rights to its finalizers, which the operator does without.
fn without_blocking(owner: OwnerReference) -> OwnerReference {
    OwnerReference { block_owner_deletion: None, ..owner }
}

fn init_container(mut init: core::Container) -> core::Container {
    init.security_context = Some(container_security(init.security_context));
    init
}

fn container(code: &CodePackage, spec: &ActivationSpec) -> core::Container {
    let given = spec.variables(code).into_iter().map(|(name, value)| core::EnvVar {
        name: name.to_owned(),
        // The kubelet would expand `$(NAME)` in a partition's name.
        value: Some(value.replace('$', "$$")),
        value_from: None,
    });
    let node = literal(json!({"name": "Fabric_NodeName", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}));
    let code = code.clone();
    core::Container {
        name: code.name,
        image: Some(code.image),
        command: Some(code.command),
        args: Some(code.args),
        working_dir: code.working_dir,
        env: Some(given.chain([node]).chain(code.env).collect()),
        env_from: Some(code.env_from),
        ports: Some(code.ports),
        volume_mounts: Some(code.volume_mounts),
        image_pull_policy: code.image_pull_policy,
        resources: code.resources,
        liveness_probe: code.liveness_probe,
        readiness_probe: code.readiness_probe,
        startup_probe: code.startup_probe,
        lifecycle: code.lifecycle,
        security_context: Some(container_security(code.security_context)),
        ..core::Container::default()
    }
}
