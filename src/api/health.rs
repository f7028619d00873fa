//! Where a handler says whether its downstream is well.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ContainerPort, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// A GET on 127.0.0.1.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    pub port: u16,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// It is the container's readiness probe, for which a redirect is a pass too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_readiness_probe: bool,
}

impl HealthCheck {
    /// The service type's `healthPath`, or else the readiness probe if that is plain HTTP to the pod itself.
    pub fn of(
        port: u16,
        health_path: Option<&String>,
        readiness_probe: Option<&Probe>,
        ports: &[ContainerPort],
    ) -> Option<Self> {
        if let Some(path) = health_path {
            return (!path.is_empty()).then(|| Self { port, path: path.clone(), ..Self::default() });
        }
        let probe = readiness_probe?.http_get.as_ref();
        let probe = probe.filter(|probe| probe.host.is_none() && probe.scheme.as_deref() != Some("HTTPS"))?;
        let port = match &probe.port {
            IntOrString::Int(port) => *port,
            IntOrString::String(name) => ports.iter().find(|port| port.name.as_ref() == Some(name))?.container_port,
        };
        Some(Self {
            port: port.try_into().ok()?,
            path: format!("/{}", probe.path.as_deref().unwrap_or_default().trim_start_matches('/')),
            headers: probe.http_headers.iter().flatten().map(|it| (it.name.clone(), it.value.clone())).collect(),
            is_readiness_probe: true,
        })
    }

    pub fn passes(&self, status: u16) -> bool {
        (200..if self.is_readiness_probe { 400 } else { 300 }).contains(&status)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use crate::api::CodePackage;

    fn check(health_path: Value, probe: Value) -> Option<(u16, String)> {
        let code: CodePackage = from_value(json!({
            "name": "c", "image": "i", "readinessProbe": probe, "ports": [{"name": "admin", "containerPort": 9000}],
            "serviceTypes": [{"name": "t", "port": 8080, "healthPath": health_path}],
        }))
        .unwrap();
        code.health_check(&code.service_types[0]).map(|check| (check.port, check.path))
    }

    #[test]
    fn it_is_the_health_path_or_else_a_plain_http_readiness_probe() {
        let probe = json!({"httpGet": {"port": "admin", "path": "ready"}});
        assert_eq!(check(json!("/health"), probe.clone()), Some((8080, "/health".into())));
        assert_eq!(check(json!(null), probe.clone()), Some((9000, "/ready".into())));
        assert_eq!(check(json!(null), json!({"httpGet": {"port": 81}})), Some((81, "/".into())));
        assert_eq!(check(json!(""), probe), None);
        assert_eq!(check(json!(null), json!({"httpGet": {"port": 81, "scheme": "HTTPS"}})), None);
        assert_eq!(check(json!(null), json!({"httpGet": {"port": 81, "host": "example.com"}})), None);
        assert_eq!(check(json!(null), json!({"tcpSocket": {"port": 81}})), None);
    }
}
