//! Measures each service's lag, whether or not it has workers, and applies the rules of [`crate::scaling`].

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::sync::Semaphore;

use super::{
    cache::{Key, Tag},
    events::{self, News},
    queue::Outcome,
    survey,
    world::World,
};
use crate::{
    api::{Action, Autoscaling, Checkpoints, CircuitState, HubPartition, PartitionedService, Problem, Reason},
    inspect, placement,
    scaling::{self, Gauge, Load, Scaler, Standing},
};

const INTERVAL: Duration = Duration::from_secs(15);
/// After a change that someone may be watching.
const SOON: Duration = Duration::from_secs(2);
/// More would only wait for their turn to ask the hub namespace, and keep surveys waiting too.
const POLLS_AT_ONCE: usize = 8;

pub struct Watch {
    uid: Option<String>,
    pub began: Timestamp,
    pub gauge: Gauge,
    pub scaler: Option<Scaler>,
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
    let (interval, (situation, _)) = (interval(&service), situation(world, &key, &service));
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

/// With whether a replay waits for a worker.
fn situation(world: &World, key: &Key, service: &PartitionedService) -> (Situation, bool) {
    let commands = world.commands.tagged(&Tag::Service(key.clone()));
    let replays = commands.iter().any(|it| it.spec.action == Action::Replay && !it.is_finished());
    let acting = commands.iter().filter(|it| matches!(it.spec.action, Action::Replay | Action::Rewind)).count();
    ((service.metadata.generation, service.condition("Ready").map(|ready| ready.reason.clone()), acting), replays)
}

async fn poll(world: &World, key: Key) -> Outcome {
    let service = world.services.get(&key);
    let Some((service, checkpoints)) = service.as_ref().and_then(|s| Some((s, s.spec.checkpoints.as_ref()?))) else {
        return Ok(None);
    };
    let (situation, replays) = situation(world, &key, service);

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

    let (now, slack) = (Timestamp::now(), checkpoints.interval.get() + Duration::from_secs(1));
    let (stalled, restrained) = (stalled(world, service), is_restrained(world, service));
    let scaled = {
        let (mut all, status) = (world.lags.lock(), service.status.as_ref());
        let fresh = || Watch {
            uid: service.uid(),
            began: now,
            gauge: Gauge::new(status.and_then(|status| status.lag.clone()).unwrap_or_default()),
            scaler: None,
            polled: None,
        };
        let mut watch = all.remove(&key).filter(|watch| watch.is_of(service)).unwrap_or_else(fresh);
        let (earlier, is_current) = (watch.gauge.status.clone(), measured.is_ok());
        match measured {
            Ok(standings) => watch.gauge.record(standings, slack, now),
            Err(problem) => watch.gauge.status.problem = Some(problem),
        }
        watch.scaler.take_if(|_| service.spec.autoscaling.is_none());
        let scaled = service.spec.autoscaling.as_ref().map(|rules| {
            let scaler = watch.scaler.get_or_insert_with(|| Scaler::new(first_instances(service, rules), now));
            let before = scaler.instances(rules);
            if is_current && !restrained {
                let mut loads = watch.gauge.loads(before > 0, slack);
                loads.extend(stalled.into_iter().map(|place| (place, Load { overdue: 0, active: true })));
                let wish = wish(service, rules, |place| loads.get(place).copied());
                scaler.step(rules, wish.max(replays.into()), now);
            } else {
                scaler.hold(now);
            }
            (before, scaler.instances(rules))
        });
        let scaled = scaled.filter(|(before, after)| before != after).map(|counts| (counts, watch.gauge.status.events));
        if scaled.is_some() || earlier != watch.gauge.status {
            world.wake_group_of(&key);
        }
        watch.polled = Some((Instant::now(), situation));
        all.insert(key, watch);
        scaled
    };
    if let Some(((before, after), lag)) = scaled {
        let note = format!("from {before} to {after} instances, with a lag of {lag} events");
        events::tell(world, service.object_ref(&()), &News { warning: false, reason: "Scaled".to_owned(), note }).await;
    }
    Ok(Some(Instant::now() + interval(service)))
}

/// Until lag is known: what an earlier operator chose, or what ran before autoscaling was turned on.
pub fn first_instances(service: &PartitionedService, rules: &Autoscaling) -> u32 {
    let earlier =
        service.status.as_ref().map(|status| status.scaled_to.unwrap_or(status.instances.unsigned_abs().max(1)));
    rules.bound(earlier.unwrap_or(1))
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

/// All of a service's partitions have the same count, so the neediest sets it.
fn wish(service: &PartitionedService, rules: &Autoscaling, load: impl Fn(&HubPartition) -> Option<Load>) -> u32 {
    let count = service.spec.partitions.list().len();
    let of_partition = |index| {
        let loads: Vec<_> = placement::range(service.known_inputs(), count, index).iter().filter_map(&load).collect();
        scaling::wish(rules, &loads, service.merges())
    };
    (0..count).map(of_partition).max().unwrap_or(0)
}

/// Another worker would stall on these too, and without any the stall would have no name.
fn stalled(world: &World, service: &PartitionedService) -> BTreeSet<HubPartition> {
    let (hosts, name) = (world.activations.tagged(&Tag::Service(Key::of(&service.metadata))), service.name_any());
    let readers = hosts.iter().filter_map(|host| host.report_on(&name)).flat_map(|report| &report.readers);
    let stalled = readers.filter(|reader| reader.stall.as_ref().is_some_and(|stall| stall.reason != Reason::Starting));
    stalled.map(|reader| reader.grant.hub_partition.clone()).collect()
}

/// Whether something other than its count keeps workers from running, so that lag says nothing of their number.
fn is_restrained(world: &World, service: &PartitionedService) -> bool {
    let circuit = service.circuit_name().and_then(|name| world.circuits.get(&Key::of(&service.metadata).beside(&name)));
    let closed =
        circuit.is_some_and(|circuit| circuit.status.as_ref().is_some_and(|it| it.state == CircuitState::Closed));
    service.is_stopped() || !closed || service.known_inputs().len() != service.spec.inputs.len()
}
