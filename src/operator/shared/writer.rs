//! Writes that keep a cache current.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tracing::debug;

use super::{cache::Cache, key::Key};
use crate::{
    adapters::{kubernetes, kubernetes::Error},
    api::{Activation, PartitionedService, ServiceStatus, WrittenService, names},
};

pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

pub struct Writer<'a, K> {
    client: &'a Client,
    cache: &'a Cache<K>,
}

impl<'a, K> Writer<'a, K> {
    pub fn new(client: &'a Client, cache: &'a Cache<K>) -> Self {
        Self { client, cache }
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(names::MANAGER.to_owned()), ..PostParams::default() }
}

impl<K: Kind> Writer<'_, K> {
    fn api(&self, object: &K) -> Api<K> {
        Api::namespaced(self.client.clone(), &object.namespace().unwrap_or_default())
    }

    async fn write(
        &self,
        verb: &str,
        object: &K,
        call: impl Future<Output = kube::Result<K>>,
    ) -> Result<Arc<K>, Error> {
        let what = format!("{verb} {} {}", K::kind(&()), object.name_any());
        debug!("{what}");
        Ok(self.cache.written(kubernetes::call(what, call).await?))
    }

    pub async fn create(&self, object: &K) -> Result<Arc<K>, Error> {
        self.write("create", object, self.api(object).create(&post(), object)).await
    }

    /// Fails if the object has changed since it was read.
    pub async fn replace(&self, object: &K) -> Result<Arc<K>, Error> {
        self.write("update", object, self.api(object).replace(&object.name_any(), &post(), object)).await
    }

    /// Fails if the object has changed since it was read.
    pub async fn replace_status(&self, object: &K) -> Result<Arc<K>, Error> {
        self.write("report on", object, self.api(object).replace_status(&object.name_any(), &post(), object)).await
    }

    pub async fn patch(&self, object: &K, patch: Value) -> Result<Arc<K>, Error> {
        let (name, params) = (object.name_any(), PatchParams::default());
        self.write("update", object, self.api(object).patch(&name, &params, &Patch::Merge(patch))).await
    }

    pub async fn patch_status(&self, object: &K, status: Value) -> Result<Arc<K>, Error> {
        let (name, patch) = (object.name_any(), Patch::Merge(json!({"status": status})));
        self.write("report on", object, self.api(object).patch_status(&name, &PatchParams::default(), &patch)).await
    }

    pub async fn delete(&self, object: &K, grace_period_seconds: Option<u32>) -> Result<(), Error> {
        let preconditions = Some(Preconditions { uid: object.uid(), resource_version: None });
        let params = DeleteParams { grace_period_seconds, preconditions, ..DeleteParams::default() };
        let (name, api) = (object.name_any(), self.api(object));
        match kubernetes::call(format!("delete {} {name}", K::kind(&())), api.delete(&name, &params)).await {
            Ok(answer) => drop(
                answer
                    .left()
                    .filter(|left| left.meta().deletion_timestamp.is_some())
                    .map(|left| self.cache.written(left)),
            ),
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes or mends an object. One of that name which is not the operator's own is left alone, with an error.
    pub async fn ensure(&self, wanted: &K) -> Result<(), Error> {
        match self.cache.get(&Key::of(wanted.meta())) {
            None => self.create(wanted).await.map(drop),
            Some(live) if covers(&json!(live), &json!(wanted)) => Ok(()),
            Some(_) => self.patch(wanted, json!(wanted)).await.map(drop),
        }
    }

    pub async fn ensure_absent(&self, key: &Key) -> Result<(), Error> {
        match self.cache.get(key) {
            Some(live) => self.delete(&live, None).await,
            None => Ok(()),
        }
    }
}

impl Writer<'_, Activation> {
    /// Writes the spec and the owners. Fails if the spec has changed since it was read, but not if only the status has:
    /// a worker whose calls fail may report more often than a slow API server can show it.
    pub async fn replace_spec(&self, activation: &Activation) -> Result<Arc<Activation>, Error> {
        // A worker is retired if it does not follow its spec, and the newer status may show that it does.
        let rests_on_status = activation.spec.retiring && !activation.is_followed();
        let conflict = match self.replace(activation).await {
            Err(error) if error.is_conflict() && !rests_on_status => error,
            result => return result,
        };
        let steps = json!([
            {"op": "test", "path": "/metadata/uid", "value": activation.metadata.uid},
            {"op": "test", "path": "/metadata/generation", "value": activation.metadata.generation},
            {"op": "add", "path": "/metadata/ownerReferences", "value": activation.owner_references()},
            {"op": "replace", "path": "/spec", "value": activation.spec},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(steps).expect("the steps are a JSON patch"));
        let (api, name, params) = (self.api(activation), activation.name_any(), PatchParams::default());
        // The API server answers a failed test as it does a spec that it refuses, which is why this comes second.
        let patched = self.write("update", activation, api.patch(&name, &params, &patch)).await;
        patched.map_err(|error| if error.is_invalid() { conflict } else { error })
    }
}

impl Writer<'_, PartitionedService> {
    /// Fails if the service has changed since it was read. The cache gets it as it is then in effect.
    pub async fn report(&self, service: &PartitionedService, status: ServiceStatus) -> Result<(), Error> {
        let api: Api<WrittenService> = Api::namespaced(self.client.clone(), &service.namespace().unwrap_or_default());
        let (name, updated) = (service.name_any(), PartitionedService { status: Some(status), ..service.clone() });
        let (what, params) = (format!("report on PartitionedService {name}"), post());
        debug!("{what}");
        let written = kubernetes::call(what, api.replace_subresource("status", &name, &params, &updated)).await?;
        if let Ok(service) = written.in_effect() {
            self.cache.written(service);
        }
        Ok(())
    }
}

/// Whether `live` has all that is `wanted`. Defaults and other controllers add more.
fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, field)| covers(&live[name], field)),
        Value::Array(items) => {
            let others = live.as_array().map_or(&[][..], Vec::as_slice);
            others.len() == items.len() && others.iter().zip(items).all(|(other, item)| covers(other, item))
        }
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use axum::{Json, Router, http::StatusCode, routing::put};

    use super::*;

    #[tokio::test]
    async fn a_newer_report_stops_only_the_retirement_of_a_worker_that_seemed_deaf() {
        for (retiring, observed, is_written) in [(false, 1, true), (true, 2, true), (true, 1, false)] {
            let activation = json!({
                "metadata": {"name": "a", "namespace": "shop", "generation": 2},
                "spec": crate::api::ActivationSpec { retiring, ..Default::default() },
                "status": {"report": {"observedGeneration": observed, "stopped": false, "services": []}},
            });
            let conflict = (StatusCode::CONFLICT, Json(json!({"code": 409, "reason": "Conflict"})));
            let server = Router::new().fallback(put(conflict).patch(Json(activation.clone())));
            let (client, cache) = (Client::new(server, "shop"), Cache::new(|_| Vec::new()));
            let result = Writer::new(&client, &cache).replace_spec(&serde_json::from_value(activation).unwrap()).await;
            assert_eq!(result.map(drop).map_err(|error| error.is_conflict()), is_written.then_some(()).ok_or(true));
        }
    }

    #[test]
    fn added_fields_are_no_difference_but_added_items_are() {
        let wanted = json!({"ports": [{"port": 80}], "rules": []});
        assert!(covers(&json!({"ports": [{"port": 80, "protocol": "TCP"}], "clusterIP": "x"}), &wanted));
        assert!(!covers(&json!({"ports": [{"port": 81}]}), &wanted));
        assert!(!covers(&json!({"ports": [{"port": 80}], "rules": [{}]}), &wanted));
    }
}
