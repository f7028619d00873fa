//! `ServicePackage`: what runs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Dialect, HealthCheck, Problem, Protocol, Reason, Span, is_default};

/// The name of the container that Penstock adds to a pod.
pub const WORKER_CONTAINER: &str = "penstock";
/// Where it serves its metrics.
pub const WORKER_PORT: u16 = 19464;
/// That of a Functions app's bridge, if it is the first code package and names none.
const FIRST_BRIDGE_PORT: u16 = 19465;

#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "penstock.dev", version = "v1alpha1", kind = "ServicePackage", namespaced, status = "PackageStatus")]
#[kube(category = "penstock", shortname = "spkg")]
#[kube(doc = "The containers that run together in a pod, and the service types that they host.")]
#[kube(printcolumn(name = "Image", type_ = "string", json_path = ".spec.codePackages[0].image"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct ServicePackageSpec {
    /// The containers. Every activation starts all of them.
    #[schemars(length(min = 1, max = 16))]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, a.name == b.name))")
        .message("give each code package a different name"))]
    #[x_kube(validation = Rule::new("self.all(a, !has(a.serviceTypes) || a.serviceTypes.all(t, \
        self.exists_one(b, has(b.serviceTypes) && b.serviceTypes.exists(u, u.name == t.name))))")
        .message("register each service type in one code package only"))]
    pub code_packages: Vec<CodePackage>,
    /// Settings of the pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_template: PodTemplate,
    /// How long a new revision may take to start before its roll-out halts; by default 10m. Changing it replaces no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Span::between("1s", "1d"))]
    pub start_deadline: Option<Span>,
}

/// A container. Apart from `serviceTypes`, the fields are those of a Kubernetes container.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.serviceTypes) || !self.serviceTypes.exists(t, has(t.__function__)) || \
    !has(self.command) && !has(self.args) && self.serviceTypes.all(t, has(t.__function__))")
    .message("Penstock starts a Functions app itself; remove command, args and service types of other protocols"))]
pub struct CodePackage {
    /// The container's name.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[x_kube(validation = Rule::new("self != 'penstock'").message("penstock is the worker's name; choose another"))]
    pub name: String,
    /// The container's image.
    #[schemars(length(min = 1))]
    pub image: String,
    /// The handlers in this container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, a.name == b.name))")
        .message("give each service type a different name"))]
    pub service_types: Vec<ServiceType>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<core::EnvVar>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<core::EnvFromSource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<core::ContainerPort>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<core::VolumeMount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<core::ResourceRequirements>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub liveness_probe: Option<core::Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readiness_probe: Option<core::Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_probe: Option<core::Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<core::Lifecycle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<core::SecurityContext>,
}

impl CodePackage {
    pub fn health_check(&self, kind: &ServiceType) -> Option<HealthCheck> {
        HealthCheck::of(
            kind.port.unwrap_or_default(),
            kind.health_path.as_ref(),
            self.readiness_probe.as_ref(),
            &self.ports,
        )
    }

    /// What the Functions host tells a custom handler.
    pub fn functions_variable(&self) -> Option<(&'static str, String)> {
        let function = self.service_types.iter().find(|kind| kind.dialect.protocol == Protocol::AzureFunctions)?;
        Some(("FUNCTIONS_CUSTOMHANDLER_PORT", function.port?.to_string()))
    }

    /// Those that its service types name, if it is a Functions app.
    pub fn functions(&self) -> Vec<String> {
        self.service_types.iter().filter_map(|kind| kind.dialect.function.clone()).collect()
    }

    /// The functions of an app share one port. `place` is the code package's index in its package.
    fn port(&self, kind: &ServiceType, place: u16) -> u16 {
        let own = kind.port.filter(|_| kind.dialect.function.is_none());
        own.or_else(|| self.service_types.iter().find_map(|kind| kind.port)).unwrap_or(FIRST_BRIDGE_PORT + place)
    }
}

/// An HTTP handler, or a function of a Functions app, that services can name.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("(self.protocol == 'AzureFunctions') == has(self.bindingName)")
    .message("bindingName and protocol: AzureFunctions go together; write both or neither"))]
#[x_kube(validation = Rule::new("self.protocol == 'Dapr' || !has(self.pubsubName)").message("pubsubName needs protocol: Dapr"))]
#[x_kube(validation = Rule::new("(self.protocol == 'AzureFunctionsApp') == has(self.__function__)")
    .message("function and protocol: AzureFunctionsApp go together; write both or neither"))]
#[x_kube(validation = Rule::new("self.protocol == 'AzureFunctionsApp' || has(self.port)")
    .message("write the port on which the handler listens"))]
#[x_kube(validation = Rule::new("self.protocol != 'AzureFunctionsApp' || \
    self.path == '/' && !has(self.lifecyclePath) && !has(self.healthPath) && !(has(self.rawPayload) && self.rawPayload)")
    .message("a function is not called over HTTP; remove path, lifecyclePath, healthPath and rawPayload"))]
pub struct ServiceType {
    /// What a service's `serviceType` refers to.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The port on which the handler listens. The worker calls it on 127.0.0.1. A Functions app needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    #[x_kube(validation = Rule::new(format!("self != {WORKER_PORT}")).message("the worker's metrics are on that port; choose another"))]
    pub port: Option<u16>,
    /// Where events are posted: a function's name, or a Dapr subscription's route.
    #[serde(default = "root_path")]
    #[schemars(length(max = 1024))]
    #[x_kube(validation = url_path())]
    pub path: String,
    #[serde(flatten)]
    pub dialect: Dialect,
    /// If set, an `open` is posted here before a replica or hub partition is used, and a `close` after.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    #[x_kube(validation = url_path())]
    pub lifecycle_path: Option<String>,
    /// Asked with a GET after an event has failed. While it does not answer 2xx, the failure is taken for an outage and
    /// leads to no dead letter. By default it is the container's HTTP readiness probe; `""` asks nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    #[x_kube(validation = Rule::new(format!("self == '' || self.matches('{URL_PATH}')"))
        .message("write a URL path that starts with a slash, such as /health"))]
    pub health_path: Option<String>,
}

const URL_PATH: &str = "^/[-A-Za-z0-9._~!$&()*+,;=:@%/?]*$";

fn url_path() -> kube::core::Rule {
    kube::core::Rule::new(format!("self.matches('{URL_PATH}')"))
        .message("write a URL path that starts with a slash, such as /events")
}

fn root_path() -> String {
    "/".to_owned()
}

/// Apart from `labels`, `annotations` and `workerResources`, the fields are those of a Kubernetes pod spec.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodTemplate {
    /// Labels to add to each pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add to each pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// An existing ServiceAccount to run under. By default Penstock makes one per application and package.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// Requests and limits of the worker container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_resources: Option<core::ResourceRequirements>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub init_containers: Vec<core::Container>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<core::Volume>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<core::Toleration>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<core::Affinity>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<core::LocalObjectReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<core::PodSecurityContext>,
    /// A rule without a `labelSelector` spreads the pods of one partition, or the shared ones of one application.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_spread_constraints: Vec<core::TopologySpreadConstraint>,
    /// A pod gets at least what its last calls and checkpoints need.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 86400))]
    pub termination_grace_period_seconds: Option<u32>,
    /// By default false. The token lets a container do what the worker may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub automount_service_account_token: Option<bool>,
    /// By default false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_service_links: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler_name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_aliases: Vec<core::HostAlias>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_config: Option<core::PodDNSConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_process_namespace: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_users: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readiness_gates: Vec<core::PodReadinessGate>,
}

impl PodTemplate {
    /// Whether it has a volume of the Secrets Store CSI driver, whose Secrets exist only while a pod mounts it.
    pub fn makes_secrets(&self) -> bool {
        self.volumes.iter().flat_map(|volume| &volume.csi).any(|csi| csi.driver == "secrets-store.csi.k8s.io")
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageStatus {
    /// The generation that the status of each of its services has taken in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// A service type, with the code package that registers it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub service_type: String,
    pub code_package: String,
    pub port: u16,
    pub path: String,
    #[serde(flatten)]
    pub dialect: Dialect,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthCheck>,
}

impl ServicePackageSpec {
    pub fn revision(&self) -> String {
        super::names::digest(&serde_json::json!(Self { start_deadline: None, ..self.clone() }).to_string())
    }

    pub fn start_deadline(&self) -> Span {
        self.start_deadline.unwrap_or(Span::millis(600_000))
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let of = |code: &CodePackage, kind: &ServiceType, place| Endpoint {
            service_type: kind.name.clone(),
            code_package: code.name.clone(),
            port: code.port(kind, place),
            path: kind.path.clone(),
            dialect: kind.dialect.clone(),
            lifecycle_path: kind.lifecycle_path.clone(),
            health: code.health_check(kind),
        };
        let placed = self.code_packages.iter().zip(0..);
        placed.flat_map(|(code, place)| code.service_types.iter().map(move |kind| of(code, kind, place))).collect()
    }

    /// The endpoint of a service that names `service_type`. A guest, which registers no type, has none.
    pub fn endpoint(&self, service_type: Option<&str>, has_inputs: bool) -> Result<Option<Endpoint>, Problem> {
        let all = self.endpoints();
        let names = all.iter().map(|endpoint| endpoint.service_type.as_str()).collect::<Vec<_>>().join(", ");
        let message = match (service_type, all.as_slice()) {
            (None, []) if !has_inputs => return Ok(None),
            (_, []) => "the package registers no service type; add serviceTypes to the handler's code package".into(),
            (None, [only]) => return Ok(Some(only.clone())),
            (None, _) => format!("the package has several service types; set serviceType to one of: {names}"),
            (Some(name), _) => match all.iter().find(|endpoint| endpoint.service_type == name) {
                Some(endpoint) => return Ok(Some(endpoint.clone())),
                None => format!("the package has no service type {name}; set serviceType to one of: {names}"),
            },
        };
        Err(Reason::ServiceTypeNotFound.because(message))
    }
}
