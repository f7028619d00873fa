//! A service as it is in effect: on its accepted settings, while a later edit is checked or held.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Edit, Held, MAX_REPLICAS, PartitionedService, PartitionedServiceSpec, ServiceStatus, one_line};

/// A service whose spec has yet to be read.
#[derive(Resource, Clone, Debug, Serialize, Deserialize)]
#[resource(inherit = PartitionedService)]
pub struct WrittenService {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    status: Option<ServiceStatus>,
}

impl WrittenService {
    /// Fails only if there are no accepted settings to go on with.
    pub fn in_effect(self) -> Result<PartitionedService, String> {
        let Self { mut metadata, spec, status } = self;
        let why = match serde_path_to_error::deserialize(spec) {
            Ok(spec) => return Ok(PartitionedService { metadata, spec, status }.in_effect()),
            Err(error) => one_line(&error.to_string()),
        };
        let Some((accepted, mut status)) = status.and_then(|status| Some((status.accepted.clone()?, status))) else {
            return Err(why);
        };
        let generation = metadata.generation.replace(accepted.generation).unwrap_or_default();
        status.edit = Some(Edit { generation, spec: Err(why) });
        Ok(PartitionedService { metadata, spec: *accepted.spec, status: Some(status) })
    }
}

impl PartitionedService {
    /// With the accepted settings in place of a later edit. Stopping and scaling wait for nothing.
    pub fn in_effect(mut self) -> Self {
        let (Some(status), Some(generation)) = (&mut self.status, self.metadata.generation) else { return self };
        let Some(accepted) = status.accepted.as_ref().filter(|it| it.generation != generation || *it.spec != self.spec)
        else {
            return self;
        };
        let written = Box::new(self.spec);
        self.spec = PartitionedServiceSpec { suspend: written.suspend, ..(*accepted.spec).clone() };
        let scaled = PartitionedServiceSpec {
            instance_count: written.instance_count,
            every_node: written.every_node,
            autoscaling: written.autoscaling.clone(),
            ..self.spec.clone()
        };
        if scaled.most_replicas() <= MAX_REPLICAS {
            self.spec = scaled;
        }
        self.metadata.generation = Some(accepted.generation);
        status.edit = Some(Edit { generation, spec: Ok(written) });
        self
    }

    pub fn edit(&self) -> Option<&Edit> {
        self.status.as_ref()?.edit.as_ref()
    }

    /// The service as it would be with its edit in effect.
    pub fn edited(&self) -> Option<Self> {
        let Edit { generation, spec } = self.edit()?;
        let metadata = ObjectMeta { generation: Some(*generation), ..self.metadata.clone() };
        Some(Self { metadata, spec: *spec.clone().ok()?, status: None })
    }

    /// The verdict on the last edit, if that is not in effect.
    pub fn held(&self) -> Option<&Held> {
        let generation = self.edit()?.generation;
        self.status.as_ref()?.held.as_ref().filter(|held| held.generation == generation)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn read(spec: Value, status: Value) -> Result<PartitionedService, String> {
        let written = json!({"metadata": {"generation": 5}, "spec": spec, "status": status});
        from_value::<WrittenService>(written).unwrap().in_effect()
    }

    fn accepted() -> Value {
        json!({"accepted": {"generation": 3, "spec": {"packageName": "good", "instanceCount": 2}}})
    }

    #[test]
    fn an_edit_waits_but_for_stopping_and_scaling() {
        let service = read(json!({"packageName": "typo", "instanceCount": 7, "suspend": true}), accepted()).unwrap();
        let PartitionedServiceSpec { package_name, instance_count, suspend, .. } = &service.spec;
        assert_eq!((package_name.as_str(), *instance_count, *suspend), ("good", 7, true));
        assert_eq!(service.metadata.generation, Some(3));
        assert_eq!(service.edited().unwrap().spec.package_name, "typo");
    }

    #[test]
    fn a_spec_that_cannot_be_read_leaves_the_accepted_one() {
        let unreadable = json!({"packageName": "good", "activationMode": "OfANewerRelease"});
        let service = read(unreadable.clone(), accepted()).unwrap();
        assert_eq!(service.spec.instance_count, 2);
        assert!(service.edit().unwrap().spec.as_ref().unwrap_err().starts_with("activationMode: unknown variant"));
        assert!(read(unreadable, Value::Null).is_err());
    }
}
