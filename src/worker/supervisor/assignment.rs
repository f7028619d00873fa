//! What a worker is to host.

use crate::api::{Activation, Endpoint, HostedService};

#[derive(Clone, Default, PartialEq)]
pub struct Assignment {
    pub generation: i64,
    /// Each service, with its handler if the package has one for it.
    pub services: Vec<(HostedService, Option<Endpoint>)>,
}

impl Assignment {
    pub fn of(activation: &Activation) -> Self {
        let spec = &activation.spec;
        let endpoint = |kind: &String| spec.endpoints.iter().find(|endpoint| endpoint.service_type == *kind).cloned();
        Self {
            generation: activation.metadata.generation.unwrap_or_default(),
            services: spec.services.iter().map(|s| (s.clone(), s.service_type.as_ref().and_then(endpoint))).collect(),
        }
    }
}
