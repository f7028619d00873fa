//! Measures each service's lag, whether or not it has workers, and applies the rules of [`crate::rules::scaling`].

use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::sync::Semaphore;

use super::{
    shared::{
        events,
        events::News,
        key::{Key, Tag},
        queue::Outcome,
    },
    survey,
    world::World,
};
use crate::{
    api::{Action, Checkpoints, CircuitState, PartitionedService, Problem},
    rules::scaling::{Circumstances, Standing, Tracker},
    worker::inspect,
};

const INTERVAL: Duration = Duration::from_secs(15);
/// After a change that someone may be watching.
const SOON: Duration = Duration::from_secs(2);
/// More would only wait for their turn to ask the hub namespace, and keep surveys waiting too.
const POLLS_AT_ONCE: usize = 8;

pub struct Watch {
    uid: Option<String>,
    pub began: Timestamp,
    pub tracker: Tracker,
    /// When the last poll ended, and how the service stood when it began.
    polled: Option<(Instant, Situation)>,
}

/// The generation, the reason of `Ready`, and the commands that wait.
type Situation = (Option<i64>, Option<String>, usize);

impl Watch {
    pub fn is_of(&self, service: &PartitionedService) -> bool {
        self.uid == service.uid()
    }
}

pub async fn reconcile(world: &World, key: Key) -> Outcome {
    let Some(service) = world.services.get(&key).filter(|service| !service.spec.inputs.is_empty()) else {
        world.lags.lock().remove(&key);
        return Ok(None);
    };
    let polled =
        world.lags.lock().get(&key).filter(|watch| watch.is_of(&service)).and_then(|watch| watch.polled.clone());
    let (interval, situation) = (interval(&service), situation(world, &key, &service));
    let due = polled.map(|(time, then)| time + if then == situation { interval } else { SOON.min(interval) });
    if due.is_some_and(|due| due > Instant::now()) {
        return Ok(due);
    }
    let namespace = service.known_inputs().first().and_then(|input| input.source.split('/').next()).unwrap_or_default();
    let turns =
        world.polls.lock().entry(namespace.to_owned()).or_insert_with(|| Semaphore::new(POLLS_AT_ONCE).into()).clone();
    drop(service);
    let _turn = turns.acquire().await;
    // Boxed, so that those who wait are small.
    Box::pin(poll(world, key)).await
}

fn interval(service: &PartitionedService) -> Duration {
    service.spec.autoscaling.as_ref().map_or(INTERVAL, |rules| rules.poll_interval.get())
}

fn situation(world: &World, key: &Key, service: &PartitionedService) -> Situation {
    let commands = world.commands.tagged(&Tag::Service(key.clone()));
    let acting = commands.iter().filter(|it| matches!(it.spec.action, Action::Replay | Action::Rewind)).count();
    (service.metadata.generation, service.condition("Ready").map(|ready| ready.reason.clone()), acting)
}

async fn poll(world: &World, key: Key) -> Outcome {
    let service = world.services.get(&key);
    let Some((service, checkpoints)) = service.as_ref().and_then(|s| Some((s, s.spec.checkpoints.as_ref()?))) else {
        return Ok(None);
    };
    let situation = situation(world, &key, service);

    // The first survey wakes this.
    let surveyed = || world.surveys.lock().get(&key).filter(|survey| survey.is_of(service)).cloned();
    if surveyed().is_some_and(|survey| survey.findings.iter().all(Result::is_ok))
        && survey::reconcile(world, key.clone()).await?.is_some()
    {
        world.survey_queue.wake(key.clone());
    }
    let Some(survey) = surveyed() else { return Ok(None) };
    let measured = match survey.findings.into_iter().find_map(Result::err) {
        Some(problem) => Err(problem),
        None => measure(world, service, checkpoints).await,
    };

    let (now, circumstances) = (Timestamp::now(), circumstances(world, &key, service));
    let (scaled, lag) = {
        let mut all = world.lags.lock();
        let fresh = || Watch { uid: service.uid(), began: now, tracker: Tracker::new(service), polled: None };
        let mut watch = all.remove(&key).filter(|watch| watch.is_of(service)).unwrap_or_else(fresh);
        let earlier = watch.tracker.gauge.status.clone();
        let scaled = watch.tracker.record(service, measured, circumstances, now);
        if scaled.is_some() || earlier != watch.tracker.gauge.status {
            world.wake_group_of(&key);
        }
        watch.polled = Some((Instant::now(), situation));
        (scaled, all.entry(key).or_insert(watch).tracker.gauge.status.events)
    };
    if let Some((before, after)) = scaled {
        let note = format!("from {before} to {after} instances, with a lag of {lag} events");
        events::tell(world, service.object_ref(&()), &News { warning: false, reason: "Scaled".to_owned(), note }).await;
    }
    Ok(Some(Instant::now() + interval(service)))
}

async fn measure(
    world: &World,
    service: &PartitionedService,
    checkpoints: &Checkpoints,
) -> Result<Vec<Standing>, Problem> {
    let (credentials, mut all) = (world.credentials_of(service), Vec::new());
    for input in &service.spec.inputs {
        let standings = inspect::standings(&credentials, input, checkpoints).await;
        all.extend(standings.map_err(|problem| problem.within(format!("input {}", input.name)))?);
    }
    Ok(all)
}

fn circumstances(world: &World, key: &Key, service: &PartitionedService) -> Circumstances {
    let tag = Tag::Service(key.clone());
    let hosts = world.activations.tagged(&tag);
    let readers = hosts.iter().filter_map(|host| host.report_on(&key.name)).flat_map(|report| &report.readers);
    let circuit = service.circuit_name().and_then(|name| world.circuits.get(&key.beside(&name)));
    let closed =
        circuit.is_some_and(|circuit| circuit.status.as_ref().is_some_and(|it| it.state == CircuitState::Closed));
    Circumstances {
        stalled: readers
            .filter(|reader| reader.is_stalled())
            .map(|reader| reader.grant.hub_partition.clone())
            .collect(),
        restrained: service.is_stopped() || !closed || service.known_inputs().len() != service.spec.inputs.len(),
        replaying: world.commands.tagged(&tag).iter().any(|it| it.spec.action == Action::Replay && !it.is_finished()),
    }
}
