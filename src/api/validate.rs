//! Checking an object against its definition without an API server.

use kube::{CustomResourceExt, core::cel::Validator};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    crds::{QUANTITY, crd},
    one_line,
};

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
    let known: Vec<_> = known.into_iter().collect();
    let hint = match known.iter().copied().max_by_key(likeness) {
        _ if name == "replicas" && known.contains(&"instanceCount") => "write instanceCount".to_owned(),
        Some(nearest) if likeness(&nearest) >= 800 => format!("the nearest is {nearest}"),
        Some(nearest) => format!("the nearest is {nearest}, but check the indentation: here go {}", known.join(", ")),
        None => "none go here".to_owned(),
    };
    Fault { path: join(parent, &one_line(name)), message: format!("there is no such field; {hint}") }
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
        found.push(fault(match pattern {
            QUANTITY => format!("{text:?} is no quantity; write one such as 500m, 0.5 or 128Mi"),
            _ => format!("{text:?} does not match {pattern}"),
        }));
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        check_bounds(&schema["items"], item, &format!("{path}[{index}]"), found);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let schema = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
        check_bounds(schema, field, &join(path, name), found);
    }
}
