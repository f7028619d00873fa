//! Reads manifests, and holds them to the rules that the API server would.

mod error;
mod lines;
mod source;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf};

use base64::prelude::*;
pub use error::Error;
use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use source::Document;
pub use source::drop_nulls;
use tracing::debug;

use super::{Circuit, Fault, PartitionedService, Problem, Reason, SecretRef, ServicePackage, text};

const VERSION: &str = "penstock.dev/v1alpha1";
const OURS: [&str; 3] = ["ServicePackage", "PartitionedService", "Circuit"];
const METADATA: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "generateName",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "ownerReferences",
    "managedFields",
    "selfLink",
];

/// Each by its name.
#[derive(Default)]
pub struct Manifests {
    pub packages: BTreeMap<String, ServicePackage>,
    pub services: BTreeMap<String, PartitionedService>,
    pub circuits: BTreeMap<String, Circuit>,
    pub secrets: Maps,
    pub config_maps: Maps,
}

/// Secrets or ConfigMaps.
#[derive(Default)]
pub struct Maps(pub BTreeMap<String, BTreeMap<String, String>>);

impl Maps {
    /// `None` if there is no such object. One that lacks the key is an error.
    pub fn value(&self, SecretRef { name, key }: &SecretRef) -> Result<Option<String>, Problem> {
        let no_key = || Reason::SecretNotFound.because(format!("Secret {name} has no key {key}; add it"));
        self.0.get(name).map(|values| values.get(key).cloned().ok_or_else(no_key)).transpose()
    }
}

impl Manifests {
    /// As if all were in one namespace.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Error> {
        Self::together(source::read(paths)?)
    }

    /// Those that Penstock has made itself.
    pub fn of(objects: &[Value]) -> Result<Self, Error> {
        Self::together(objects.iter().cloned().map(Document::of).collect())
    }

    fn together(documents: Vec<Document>) -> Result<Self, Error> {
        Ok(Self::sort(documents, |_| "")?.into_values().next().unwrap_or_default())
    }

    pub fn load_by_namespace(paths: &[PathBuf], default: &str) -> Result<BTreeMap<String, Self>, Error> {
        let documents = source::read(paths)?;
        Self::sort(documents, |given| given.unwrap_or(default).to_owned())
    }

    fn sort<N: Into<String>>(
        documents: Vec<Document>,
        namespace: impl Fn(Option<&str>) -> N,
    ) -> Result<BTreeMap<String, Self>, Error> {
        let (mut sorted, mut messages) = (BTreeMap::<_, Self>::new(), Vec::new());
        for document in &documents {
            let text = |pointer| document.value.pointer(pointer).and_then(Value::as_str);
            let object: Vec<_> =
                [text("/kind"), text("/metadata/name")].into_iter().flatten().map(super::one_line).collect();
            let added = sorted.entry(namespace(text("/metadata/namespace")).into()).or_default().add(&document.value);
            for Fault { path, message } in added.err().into_iter().flatten() {
                let parts = [document.place(&path), object.join(" "), path, message];
                messages.push(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "));
            }
        }
        if messages.is_empty() { Ok(sorted) } else { Err(Error::Invalid(messages)) }
    }

    fn add(&mut self, document: &Value) -> Result<(), Vec<Fault>> {
        let (version, kind) =
            (document["apiVersion"].as_str().unwrap_or_default(), document["kind"].as_str().unwrap_or_default());
        let parts: &[&str] = match (version, kind) {
            ("v1", "Secret") => &["type", "immutable", "data", "stringData"],
            ("v1", "ConfigMap") => &["immutable", "data", "binaryData"],
            ("v1", _) if ["secret", "configmap"].contains(&kind.to_lowercase().as_str()) => {
                return Err(fault("kind", "write Secret or ConfigMap, with the capitals"));
            }
            // These act only on a cluster, and may be kept in Git or listed with the rest.
            (VERSION, "Command" | "Activation" | "PackageRollout") => return Ok(()),
            _ if version.is_empty() || kind.is_empty() || version.contains("penstock") || OURS.contains(&kind) => {
                &["spec", "status"]
            }
            _ => {
                debug!("a {kind} is not Penstock's concern, and is left out");
                return Ok(());
            }
        };
        let mut faults = strays(document, "", &[&["apiVersion", "kind", "metadata"], parts].concat());
        faults.extend(strays(&document["metadata"], "metadata", &METADATA));
        let name = document["metadata"]["name"].as_str().filter(|name| !name.is_empty());
        let Some(name) = name.filter(|_| faults.is_empty()) else {
            return Err(if faults.is_empty() {
                fault("metadata", "give it a name, in quotes if it is a number")
            } else {
                faults
            });
        };
        if !is_name(name) {
            return Err(fault(
                "metadata.name",
                "write up to 253 lower-case letters and digits, with hyphens or dots between",
            ));
        }
        match (version, kind) {
            (VERSION, "ServicePackage") => insert(&mut self.packages, name, typed(document)?),
            (VERSION, "PartitionedService") => insert(&mut self.services, name, service(document)?),
            (VERSION, "Circuit") => insert(&mut self.circuits, name, typed(document)?),
            ("v1", "Secret") => insert(&mut self.secrets.0, name, entries(document, "stringData", "data")?),
            ("v1", "ConfigMap") => insert(&mut self.config_maps.0, name, entries(document, "data", "binaryData")?),
            (VERSION, _) => Err(fault("kind", &format!("write one of {}", OURS.join(", ")))),
            (_, "") => Err(fault("", "there is no kind")),
            _ => Err(fault(
                "apiVersion",
                &format!("write {}", if OURS.contains(&kind) { VERSION } else { "that of its kind" }),
            )),
        }
    }
}

/// Of any kind, and unchecked.
pub fn objects(paths: &[PathBuf]) -> Result<Vec<Value>, Error> {
    Ok(source::read(paths)?.into_iter().map(|document| document.value).collect())
}

/// A DNS subdomain, as Kubernetes has it.
fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let fits = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty() && label.bytes().all(fits) && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn fault(path: &str, message: &str) -> Vec<Fault> {
    vec![Fault { path: path.to_owned(), message: message.to_owned() }]
}

fn strays(object: &Value, path: &str, known: &[&str]) -> Vec<Fault> {
    let names = object.as_object().into_iter().flat_map(|fields| fields.keys());
    names
        .filter(|name| !known.contains(&name.as_str()))
        .map(|name| super::stray(path, name, known.iter().copied()))
        .collect()
}

fn insert<T>(map: &mut BTreeMap<String, T>, name: &str, value: T) -> Result<(), Vec<Fault>> {
    map.insert(name.to_owned(), value).map_or(Ok(()), |_| Err(fault("", "it is given twice")))
}

fn typed<K: CustomResourceExt + DeserializeOwned + Serialize>(document: &Value) -> Result<K, Vec<Fault>> {
    // A misspelt field is often a missing one too, and that would only confuse.
    let (unknown, mut document) = (super::unknown_fields::<K>(document), document.clone());
    if !unknown.is_empty() {
        return Err(unknown);
    }
    document.as_object_mut().map(|fields| fields.remove("status"));
    let object = serde_path_to_error::deserialize(document).map_err(|error| {
        let why = ["u16", "i32", "u32", "i64", "u64"].iter().fold(error.inner().to_string(), |why, kind| {
            why.replace(&format!("expected {kind}"), "expected a whole number in its range, with no unit or quotes")
        });
        fault(error.path().to_string().trim_matches('.'), &super::one_line(&why))
    })?;
    let faults = super::violations::<K>(&object);
    if faults.is_empty() { Ok(object) } else { Err(faults) }
}

fn service(document: &Value) -> Result<PartitionedService, Vec<Fault>> {
    let service: PartitionedService = typed(document)?;
    let faults = service.spec.stage_faults();
    if faults.is_empty() { Ok(service) } else { Err(faults) }
}

fn entries(document: &Value, plain: &str, encoded: &str) -> Result<BTreeMap<String, String>, Vec<Fault>> {
    let mut entries = BTreeMap::new();
    for (key, value) in document[encoded].as_object().into_iter().flatten() {
        let bytes = value.as_str().and_then(|text| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok());
        let bytes = bytes.ok_or_else(|| {
            fault(&format!("{encoded}.{key}"), &format!("it is not base64; for plain text use {plain}"))
        })?;
        entries.insert(key.clone(), text::decode(&bytes).into_owned());
    }
    for (key, value) in document[plain].as_object().into_iter().flatten() {
        let value = value.as_str().ok_or_else(|| fault(&format!("{plain}.{key}"), "it is not a string; quote it"))?;
        entries.insert(key.clone(), value.to_owned());
    }
    Ok(entries)
}
