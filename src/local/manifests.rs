//! Reads manifests, and holds them to the rules that the API server would.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use base64::prelude::*;
use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::info;

use super::Error;
use crate::{
    api::{self, Circuit, PartitionedService, Problem, Reason, SecretRef, ServicePackage},
    text,
};

/// Each by its name. Namespaces play no part.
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
    pub fn load(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut manifests = Self::default();
        for path in paths {
            for file in files(path).map_err(|error| Error::Read(path.clone(), error))? {
                let bytes = std::fs::read(&file).map_err(|error| Error::Read(file.clone(), error))?;
                manifests
                    .add_text(&text::decode(&bytes))
                    .map_err(|why| Error::Manifest(file.display().to_string(), why))?;
            }
        }
        Ok(manifests)
    }

    fn add_text(&mut self, text: &str) -> Result<(), String> {
        // A snippet of the file could show a Secret.
        let options = serde_saphyr::options! { with_snippet: false };
        let documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(text, options).map_err(|e| api::one_line(&e.to_string()))?;
        documents.into_iter().filter(|document| !document.is_null()).try_for_each(|document| self.add(document))
    }

    fn add(&mut self, mut document: Value) -> Result<(), String> {
        drop_nulls(&mut document);
        let text = |pointer| document.pointer(pointer).and_then(Value::as_str).map(api::one_line);
        let (version, kind) =
            text("/apiVersion").zip(text("/kind")).ok_or("a document has no apiVersion or no kind")?;
        if kind == "List" {
            return document["items"].as_array().into_iter().flatten().try_for_each(|item| self.add(item.clone()));
        }
        let name = text("/metadata/name").ok_or_else(|| format!("a {kind} has no metadata.name"))?;
        let added = match (version.as_str(), kind.as_str()) {
            ("penstock.dev/v1alpha1", "ServicePackage") => {
                typed(document).and_then(|it| insert(&mut self.packages, &name, it))
            }
            ("penstock.dev/v1alpha1", "PartitionedService") => {
                typed(document).and_then(|it| insert(&mut self.services, &name, it))
            }
            ("penstock.dev/v1alpha1", "Circuit") => {
                typed(document).and_then(|it| insert(&mut self.circuits, &name, it))
            }
            ("v1", "Secret") => {
                entries(&document, "stringData", "data").and_then(|it| insert(&mut self.secrets.0, &name, it))
            }
            ("v1", "ConfigMap") => {
                entries(&document, "data", "binaryData").and_then(|it| insert(&mut self.config_maps.0, &name, it))
            }
            _ if version.starts_with("penstock") => {
                Err("write apiVersion: penstock.dev/v1alpha1, and kind: ServicePackage, PartitionedService or Circuit"
                    .to_owned())
            }
            _ => {
                info!("{kind} {name} means nothing without a cluster, and is left out");
                Ok(())
            }
        };
        added.map_err(|why| format!("{kind} {name}: {why}"))
    }
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    Ok(files)
}

/// To the API server, `field:` with nothing after it is no field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn insert<T>(map: &mut BTreeMap<String, T>, name: &str, value: T) -> Result<(), String> {
    map.insert(name.to_owned(), value).map_or(Ok(()), |_| Err("it is given twice".to_owned()))
}

fn typed<K: CustomResourceExt + DeserializeOwned + Serialize>(mut document: Value) -> Result<K, String> {
    document.as_object_mut().map(|fields| fields.remove("status"));
    let mut faults = api::unknown_fields::<K>(&document);
    match serde_path_to_error::deserialize(document) {
        Ok(object) => {
            faults.extend(api::violations::<K>(&object));
            if faults.is_empty() {
                return Ok(object);
            }
        }
        Err(error) => faults.push(error.to_string()),
    }
    Err(faults.join("; "))
}

fn entries(document: &Value, plain: &str, encoded: &str) -> Result<BTreeMap<String, String>, String> {
    let mut entries = BTreeMap::new();
    for (key, value) in document[encoded].as_object().into_iter().flatten() {
        let bytes = value.as_str().and_then(|text| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok());
        let bytes = bytes.ok_or_else(|| format!("{encoded}.{key} is not base64; for plain text use {plain}"))?;
        entries.insert(key.clone(), text::decode(&bytes).into_owned());
    }
    for (key, value) in document[plain].as_object().into_iter().flatten() {
        entries.insert(
            key.clone(),
            value.as_str().ok_or_else(|| format!("{plain}.{key} is not a string; quote it"))?.to_owned(),
        );
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Manifests::default().add_text(text).unwrap_err()
    }

    #[test]
    fn a_fault_is_named_with_its_field() {
        let service = |spec| {
            refusal(&format!(
                "{{apiVersion: penstock.dev/v1alpha1, kind: PartitionedService, metadata: {{name: a}}, spec: {spec}}}"
            ))
        };
        assert_eq!(
            service("{packageName: p, instances: 2}"),
            "PartitionedService a: spec.instances: there is no such field"
        );
        assert!(service("{packageName: p, instanceCount: -1}").contains("spec.instanceCount: write 0 or more"));
        assert!(service("{packageName: p, delivery: {timeout: 30}}").contains("spec.delivery.timeout: invalid type"));
        assert!(service("{}").contains("missing field `packageName`"));
    }

    #[test]
    fn no_error_quotes_a_secret() {
        for rest in [
            "data: {k: hunter2!}",
            "stringData: {k: [hunter2]}",
            "stringData: {k: \"hunter2}",
            "stringData: {k: hunter2, k: hunter2}",
        ] {
            let why = refusal(&format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{rest}\n"));
            assert!(!why.contains("hunter2"), "{why}");
        }
    }
}
