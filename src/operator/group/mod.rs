//! The controller of one application and package. A pass reads the caches, plans, applies and reports; only the
//! first and third of these touch the outside.

mod apply;
mod grants;
mod nodes;
mod observe;
mod plan;
mod pod_view;
mod read;
mod refusal;
mod resolve;
mod status;
#[cfg(test)]
mod tests;
mod upgrade;

use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
pub use nodes::trim_node;
pub use refusal::Streaks;
pub use upgrade::Turns;

use super::{
    shared::{
        events,
        events::News,
        key::{GroupKey, Key},
        queue::Outcome,
    },
    world::World,
};
use crate::{
    adapters::kubernetes,
    api::{Conditions, PartitionedService, Reason},
    worker::clock,
};

/// The present, and the earliest future time that an answer has depended on.
pub struct Timers {
    pub now: Timestamp,
    next: Option<Timestamp>,
}

impl Timers {
    fn new(now: Timestamp) -> Self {
        Self { now, next: None }
    }

    fn passed(&mut self, since: Timestamp, wait: Duration) -> bool {
        let time = since.checked_add(wait).unwrap_or(Timestamp::MAX);
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    fn again_in(&mut self, wait: Duration) {
        self.passed(self.now, wait);
    }
}

pub async fn reconcile(world: &World, key: GroupKey) -> Outcome {
    let mut timers = Timers::new(Timestamp::now());
    let group = read::group(world, key, &mut timers);
    let plan = plan::plan(&group, &mut timers, &mut uuid::Uuid::new_v4);
    let mut streaks = world.refusals.lock().remove(&group.key).unwrap_or_default().of(group.edition());
    let outcome = carry_out(world, &group, &plan, &mut streaks, &mut timers).await;
    if !streaks.is_empty() {
        world.refusals.lock().insert(group.key.clone(), streaks);
    }
    outcome?;
    Ok(timers.next.map(clock::instant))
}

async fn carry_out(
    world: &World,
    group: &read::Group,
    plan: &plan::Plan<'_>,
    streaks: &mut Streaks,
    timers: &mut Timers,
) -> Result<(), kubernetes::Error> {
    let hosting = streaks.note(None, apply::apply(world, group, plan).await?, timers);
    for member in &group.members {
        let addresses = streaks.note(Some(member.name.clone()), apply::addresses(world, group, member).await?, timers);
        let (service, refused) = (&member.service, status::Refused { hosting: hosting.clone(), addresses });
        let status = status::status(group, member, plan, refused, timers.now);
        if service.status.as_ref() != Some(&status) {
            let news = status::news(service.status.as_ref(), &status);
            let updated = PartitionedService { status: Some(status), ..(**service).clone() };
            world.writer(&world.services).replace_status(&updated).await?;
            for news in news {
                events::tell(world, service.object_ref(&()), &news).await;
            }
        }
    }
    Ok(())
}

/// A service that cannot be read is in no group, so its condition is written here.
pub async fn report_invalid(world: &World, key: Key) -> Outcome {
    let Some((meta, why)) = world.services.invalid(&key) else { return Ok(None) };
    // A fixed time makes a second write change nothing.
    let now = meta.creation_timestamp.clone().map(|time| time.0).unwrap_or_default();
    let problem = Reason::InvalidSpec.because(format!("the operator cannot read this object ({why}); correct it"));
    let condition = Conditions { previous: &[], generation: meta.generation, now }.unless("Ready", Some(&problem));
    let api: kube::Api<kube::core::DeserializeGuard<PartitionedService>> =
        kube::Api::namespaced(world.client.clone(), &key.namespace);
    let patch = kube::api::Patch::Merge(serde_json::json!({"status": {"conditions": [condition], "ready": null}}));
    let written =
        kubernetes::call(format!("report on {key}"), api.patch_status(&key.name, &Default::default(), &patch)).await?;
    if written.resource_version() != meta.resource_version {
        let news = News { warning: true, reason: problem.reason.to_string(), note: problem.message };
        events::tell(world, written.object_ref(&()), &news).await;
    }
    Ok(None)
}
