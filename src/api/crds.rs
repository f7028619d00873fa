//! The CustomResourceDefinitions.

use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{Activation, Circuit, Command, PartitionedService, ServicePackage};

/// Kubernetes' own types, whose nested descriptions would take the CRD past the size that client-side apply allows.
const DESCRIBED_ELSEWHERE: [&str; 3] = ["volumes", "affinity", "securityContext"];

pub(super) const QUANTITY: &str = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$";

pub fn crds() -> Vec<Value> {
    vec![crd::<ServicePackage>(), crd::<PartitionedService>(), crd::<Circuit>(), crd::<Activation>(), crd::<Command>()]
}

pub(super) fn crd<K: CustomResourceExt>() -> Value {
    let mut crd = json!(K::crd());
    tidy(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], false);
    crd
}

fn tidy(schema: &mut Value, strip: bool) {
    let Some(node) = schema.as_object_mut() else { return };
    // Without a pattern, a mistake would show only when a pod is refused. Int-or-string would refuse `cpu: 0.5`.
    if node.get("description").and_then(Value::as_str).is_some_and(|text| text.starts_with("Quantity is")) {
        node.remove("x-kubernetes-int-or-string");
        node.insert("x-kubernetes-preserve-unknown-fields".into(), json!(true));
        node.insert("pattern".into(), json!(QUANTITY));
        node.insert("description".into(), json!("A quantity, such as 500m or 128Mi."));
    }
    if strip {
        node.remove("description");
    }
    // The API server knows only these integer formats, and warns about others.
    if node.get("type") == Some(&json!("integer")) && node.get("format") != Some(&json!("int32")) {
        node.insert("format".into(), json!("int64"));
    }
    for key in ["items", "additionalProperties"] {
        if let Some(child) = node.get_mut(key) {
            tidy(child, strip);
        }
    }
    for (name, child) in node.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        tidy(child, strip || DESCRIBED_ELSEWHERE.contains(&name.as_str()));
    }
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_crd_fits_the_annotation_of_client_side_apply() {
        for crd in crds() {
            assert!(crd.to_string().len() < 200_000, "{}", crd["metadata"]["name"]);
        }
    }
}
