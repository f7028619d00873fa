//! The worker's container, and what it needs of the pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::json;

use super::{bridge, literal::literal, security::own_security};
use crate::{
    adapters::credentials::TOKEN_FILE,
    api::{Activation, ActivationSpec, FEDERATION_AUDIENCE, ServicePackageSpec, WORKER_CONTAINER, WORKER_PORT},
    operator::settings::Worker,
};

const ACCESS_VOLUME: &str = "penstock-api-access";
const ACCESS_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const SPILL_VOLUME: &str = "penstock-held-events";
/// An annotation needs no object in the pod's namespace, and the kubelet can make a file of it.
const CERTIFICATES: &str = "penstock.dev/trusted-certificates";

pub fn annotate(annotations: &mut BTreeMap<String, String>, worker: &Worker) {
    annotations.extend(worker.trusted_certificates.clone().map(|pem| (CERTIFICATES.to_owned(), pem)));
}

/// Nothing in them needs to outlive the pod.
fn local_volumes(spec: &ActivationSpec) -> impl Iterator<Item = &'static str> {
    spec.spills.then_some(SPILL_VOLUME).into_iter().chain(spec.has_functions().then_some(bridge::NAME))
}

/// The first is what Kubernetes would mount in every container, and a token for Entra. Every pod has that, so that a
/// service with a workload identity can join a shared one.
pub fn volumes(spec: &ActivationSpec, worker: &Worker) -> Vec<core::Volume> {
    let mut fields = vec![json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}})];
    if worker.trusted_certificates.is_some() {
        fields.push(json!({"path": "trusted.crt", "fieldRef": {"fieldPath": format!("metadata.annotations['{CERTIFICATES}']")}}));
    }
    let access = json!({"name": ACCESS_VOLUME, "projected": {"sources": [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"serviceAccountToken": {"path": "azure-token", "audience": FEDERATION_AUDIENCE, "expirationSeconds": 3600}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": fields}},
    ]}});
    std::iter::once(access)
        .chain(local_volumes(spec).map(|name| json!({"name": name, "emptyDir": {}})))
        .map(literal)
        .collect()
}

pub fn container(activation: &Activation, package: &ServicePackageSpec, worker: &Worker) -> core::Container {
    let requests = || literal(json!({"requests": {"cpu": "10m", "memory": "32Mi"}}));
    let mount = json!({"name": ACCESS_VOLUME, "mountPath": ACCESS_PATH, "readOnly": true});
    let spill = activation.spec.spills.then(|| json!({"name": SPILL_VOLUME, "mountPath": "/tmp"}));
    let mut env = vec![
        ("PENSTOCK_METRICS_LISTEN", format!("0.0.0.0:{WORKER_PORT}")),
        ("PENSTOCK_LOG", worker.log_level.clone()),
        ("PENSTOCK_LOG_FORMAT", worker.log_format.clone()),
        ("PENSTOCK_ACTIVATION_UID", activation.uid().unwrap_or_default()),
        (TOKEN_FILE, format!("{ACCESS_PATH}/azure-token")),
    ];
    if worker.trusted_certificates.is_some() {
        env.extend([
            ("SSL_CERT_FILE", format!("{ACCESS_PATH}/trusted.crt")),
            ("SSL_CERT_DIR", "/etc/ssl/certs".to_owned()),
        ]);
    }
    // An answer shows that none of the worker's threads hangs.
    let alive = json!({"httpGet": {"port": WORKER_PORT, "path": "/healthz"}, "periodSeconds": 10, "timeoutSeconds": 10, "initialDelaySeconds": 20, "terminationGracePeriodSeconds": 5});
    core::Container {
        name: WORKER_CONTAINER.to_owned(),
        image: Some(worker.image.clone()),
        image_pull_policy: worker.pull_policy.clone(),
        args: Some(vec!["worker".to_owned(), format!("--activation={}", activation.name_any())]),
        env: Some(env.into_iter().map(|(name, value)| literal(json!({"name": name, "value": value}))).collect()),
        ports: Some(vec![literal(json!({"name": "penstock", "containerPort": WORKER_PORT}))]),
        liveness_probe: Some(literal(alive)),
        resources: Some(package.pod_template.worker_resources.clone().unwrap_or_else(requests)),
        security_context: Some(own_security()),
        volume_mounts: Some(std::iter::once(mount).chain(spill).map(literal).collect()),
        ..core::Container::default()
    }
}
