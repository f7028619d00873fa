//! Asks the hub and the store about each service's inputs, apart from the controllers, which never wait for Azure.
//!
//! Its own queue has only new and failing services, so that they never wait behind the routine polls of [`super::lag`],
//! which repeat the survey too.

use std::time::{Duration, Instant};

use kube::ResourceExt;

use super::{
    shared::{key::Key, queue::Outcome},
    world::World,
};
use crate::{
    api::{InputStatus, PartitionedService, Problem},
    worker::inspect::inspect,
};

const INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Survey {
    /// The uid and generation of the service that was surveyed.
    subject: (Option<String>, Option<i64>),
    /// One for each input.
    pub findings: Vec<Result<InputStatus, Problem>>,
    /// No checkpoint has a higher epoch, and none has been granted.
    pub highest_epoch: i64,
    failures: u32,
    due: Instant,
}

impl Survey {
    pub fn is_of(&self, service: &PartitionedService) -> bool {
        self.subject == (service.uid(), service.metadata.generation)
    }

    fn retry(&self) -> Option<Instant> {
        (self.failures > 0).then_some(self.due)
    }
}

pub async fn reconcile(world: &World, key: Key) -> Outcome {
    let service = world.services.get(&key);
    let Some((service, checkpoints)) = service.as_ref().and_then(|s| Some((s, s.spec.checkpoints.as_ref()?))) else {
        world.surveys.lock().remove(&key);
        world.credentials.lock().remove(&key);
        return Ok(None);
    };
    let last = world.surveys.lock().get(&key).filter(|last| last.is_of(service)).cloned();
    if let Some(last) = last.as_ref().filter(|last| last.due > Instant::now()) {
        return Ok(last.retry());
    }

    let credentials = world.credentials_of(service);
    let (mut findings, mut highest_epoch) = (Vec::new(), 0);
    for input in &service.spec.inputs {
        let found = inspect(&credentials, &service.owner(), input, checkpoints).await;
        highest_epoch = highest_epoch.max(found.as_ref().map_or(0, |(_, epoch)| *epoch));
        findings
            .push(found.map(|(status, _)| status).map_err(|problem| problem.within(format!("input {}", input.name))));
    }

    let failures =
        if findings.iter().all(Result::is_ok) { 0 } else { last.as_ref().map_or(0, |last| last.failures) + 1 };
    let wait = if failures == 0 { INTERVAL } else { Duration::from_millis(500 << failures.min(5)).min(LONGEST_RETRY) };
    if last.is_none_or(|last| last.findings != findings) {
        world.wake_group_of(&key);
        world.lag_queue.wake(key.clone());
    }
    let (surveys, due) = (&mut *world.surveys.lock(), Instant::now() + wait);
    let highest_epoch = surveys.get(&key).map_or(0, |last| last.highest_epoch).max(highest_epoch);
    let survey =
        Survey { subject: (service.uid(), service.metadata.generation), findings, highest_epoch, failures, due };
    let retry = survey.retry();
    // The other queue may have surveyed a newer spec meanwhile.
    if world.services.get(&key).is_some_and(|current| survey.is_of(&current)) {
        surveys.insert(key, survey);
    }
    Ok(retry)
}
