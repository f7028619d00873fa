//! Asks the hub and the store about each service's inputs, so that the group controller never waits for Azure.
//!
//! Its own queue has services that have changed or are failing, so that they never wait behind the routine polls of
//! [`super::lag`], which repeat the survey too.

mod plan;

use std::time::Instant;

pub use plan::{Survey, Surveys};

use super::shared::{caches::Caches, credentials::ServiceCredentials, key::Key, queue::Outcome, queues::Queues};
use crate::{
    api::{Checkpoints, InputStatus, PartitionedService, Problem},
    worker::{inspect::inspect, ports::Connector},
};

pub struct Context<'a> {
    pub caches: &'a Caches,
    pub queues: &'a Queues,
    pub credentials: &'a ServiceCredentials,
    pub surveys: &'a Surveys,
}

pub async fn reconcile(context: &Context<'_>, key: Key) -> Outcome {
    let service = context.caches.services.get(&key);
    let Some((service, checkpoints)) = service.as_ref().and_then(|s| Some((s, s.spec.checkpoints.as_ref()?))) else {
        context.surveys.lock().remove(&key);
        context.credentials.forget(&key);
        return Ok(None);
    };
    if let Some(last) = context.surveys.lock().get(&key).filter(|last| last.is_of(service) && last.due > Instant::now())
    {
        return Ok(last.retry());
    }
    let inspected = read(&*context.credentials.of(service), service, checkpoints).await;
    let survey = Survey::new(service, inspected, context.surveys.lock().get(&key), Instant::now());
    let retry = survey.retry();
    apply(context, key, survey);
    Ok(retry)
}

pub async fn read(
    connector: &dyn Connector,
    service: &PartitionedService,
    checkpoints: &Checkpoints,
) -> Vec<Result<(InputStatus, i64), Problem>> {
    let mut inspected = Vec::new();
    for input in &service.spec.inputs {
        let found = inspect(connector, &service.owner(), input, checkpoints).await;
        inspected.push(found.map_err(|problem| problem.within(format!("input {}", input.name))));
    }
    inspected
}

/// Keeps the survey, and wakes the controllers that report what it has found.
fn apply(context: &Context<'_>, key: Key, survey: Survey) {
    // The other queue may have surveyed a newer spec meanwhile.
    let Some(service) = context.caches.services.get(&key).filter(|service| survey.is_of(service)) else { return };
    let last = context.surveys.lock().insert(key.clone(), survey.clone());
    if !last.is_some_and(|last| last.is_of(&service) && last.findings == survey.findings) {
        context.queues.wake_group_of(&key, context.caches);
        context.queues.lag.wake(key);
    }
}
