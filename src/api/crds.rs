//! The CustomResourceDefinitions, and checking an object against one without an API server.

use kube::{CustomResourceExt, core::cel::Validator};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Activation, Circuit, Command, PartitionedService, ServicePackage, one_line};

/// Kubernetes' own types, whose nested descriptions would take the CRD past the size that client-side apply allows.
const DESCRIBED_ELSEWHERE: [&str; 3] = ["volumes", "affinity", "securityContext"];

pub fn crds() -> Vec<Value> {
    vec![crd::<ServicePackage>(), crd::<PartitionedService>(), crd::<Circuit>(), crd::<Activation>(), crd::<Command>()]
}

fn crd<K: CustomResourceExt>() -> Value {
    let mut crd = json!(K::crd());
    tidy(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], false);
    crd
}

fn tidy(schema: &mut Value, strip: bool) {
    let Some(node) = schema.as_object_mut() else { return };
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

/// What is wrong with one field of an object.
#[derive(Debug)]
pub struct Fault {
    /// Such as `spec.inputs[0].name`.
    pub path: String,
    pub message: String,
}

/// For a field that is none of `known`.
pub fn stray<'a>(parent: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Fault {
    let likeness = |other: &&str| (strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase()) * 1000.0) as u32;
    let hint = known.into_iter().max_by_key(likeness).map(|nearest| format!("; the nearest is {nearest}"));
    Fault {
        path: join(parent, &one_line(name)),
        message: format!("there is no such field{}", hint.unwrap_or_default()),
    }
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

/// The fields of a spec that the schema does not have.
pub fn unknown_fields<K: CustomResourceExt>(object: &Value) -> Vec<Fault> {
    fn walk(schema: &Value, value: &Value, path: &str, found: &mut Vec<Fault>) {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            walk(&schema["items"], item, &format!("{path}[{index}]"), found);
        }
        let Some((known, given)) = schema["properties"].as_object().zip(value.as_object()) else { return };
        for (name, field) in given {
            match known.get(name) {
                Some(schema) => walk(schema, field, &join(path, name), found),
                None => found.push(stray(path, name, known.keys().map(String::as_str))),
            }
        }
    }
    let (crd, mut found) = (crd::<K>(), Vec::new());
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    walk(schema, &object["spec"], "spec", &mut found);
    found
}

/// What the API server would object to.
pub fn violations<K: CustomResourceExt + Serialize>(object: &K) -> Vec<Fault> {
    let (crd, object) = (crd::<K>(), json!(object));
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let mut found = Vec::new();
    check_bounds(schema, &object, "", &mut found);
    if let Err(errors) = Validator::new().validate(schema, &object, None) {
        found.extend(
            errors.into_vec().into_iter().map(|error| Fault { path: error.field_path, message: error.message }),
        );
    }
    found
}

/// The schema keywords that our types use and that deserializing does not enforce.
fn check_bounds(schema: &Value, value: &Value, path: &str, found: &mut Vec<Fault>) {
    let fault = |message| Fault { path: path.to_owned(), message };
    let size = match value {
        Value::String(text) => Some((text.chars().count() as f64, "minLength", "maxLength", " characters")),
        Value::Array(items) => Some((items.len() as f64, "minItems", "maxItems", " items")),
        Value::Number(number) => number.as_f64().map(|number| (number, "minimum", "maximum", "")),
        _ => None,
    };
    if let Some((size, min, max, unit)) = size {
        if let Some(min) = schema[min].as_f64().filter(|min| size < *min) {
            found.push(fault(format!("write at least {min}{unit}")));
        }
        if let Some(max) = schema[max].as_f64().filter(|max| size > *max) {
            found.push(fault(format!("write at most {max}{unit}")));
        }
    }
    if let (Some(text), Some(pattern)) = (value.as_str(), schema["pattern"].as_str())
        && regex::Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
    {
        found.push(fault(format!("{text:?} does not match {pattern}")));
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        check_bounds(&schema["items"], item, &format!("{path}[{index}]"), found);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        check_bounds(&schema["properties"][name], field, &join(path, name), found);
    }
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
