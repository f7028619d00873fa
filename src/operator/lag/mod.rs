//! Measures each service's lag, whether or not it has workers, and applies the rules of [`crate::rules::scaling`].

mod plan;
mod read;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use jiff::Timestamp;
use kube::Resource;
use parking_lot::Mutex;
pub use plan::Lags;
use plan::{Rest, Watch};
use read::Situation;
use tokio::sync::Semaphore;

use super::{
    shared::{
        caches::Caches,
        credentials::ServiceCredentials,
        events::{Events, News},
        key::Key,
        queue::Outcome,
        queues::Queues,
    },
    survey,
};
use crate::{
    api::{PartitionedService, Problem},
    rules::scaling::{Standing, poll_interval},
};

/// More would only wait for their turn to ask the hub namespace, and keep surveys waiting too.
const POLLS_AT_ONCE: usize = 8;

pub struct Context<'a> {
    pub caches: &'a Caches,
    pub queues: &'a Queues,
    pub credentials: &'a ServiceCredentials,
    pub events: &'a Events,
    pub survey: &'a survey::Context<'a>,
    pub lags: &'a Lags,
    /// By hub namespace: the measurements that may be under way.
    pub polls: &'a Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

pub async fn reconcile(context: &Context<'_>, key: Key) -> Outcome {
    let Some(service) = context.caches.services.get(&key).filter(|service| !service.spec.inputs.is_empty()) else {
        context.lags.lock().remove(&key);
        return Ok(None);
    };
    let situation = read::situation(context.caches, &key, &service);
    let due = context.lags.lock().get_mut(&key).filter(|watch| watch.is_of(&service)).and_then(|watch| {
        watch.end_rest_on_a_command(&situation);
        watch.next_poll(&service, &situation, context.queues.group.delay())
    });
    if let Some(due) = due.filter(|due| *due > Instant::now()) {
        // The operator may have caught up before then.
        return Ok(Some(due.min(Instant::now() + poll_interval(&service))));
    }
    let namespace = service.known_inputs().first().and_then(|input| input.source.split('/').next()).unwrap_or_default();
    let turns = context
        .polls
        .lock()
        .entry(namespace.to_owned())
        .or_insert_with(|| Semaphore::new(POLLS_AT_ONCE).into())
        .clone();
    drop(service);
    let _turn = turns.acquire().await;
    // Boxed, so that those who wait are small.
    Box::pin(poll(context, key)).await
}

async fn poll(context: &Context<'_>, key: Key) -> Outcome {
    let service = context.caches.services.get(&key);
    let Some((service, checkpoints)) = service.as_ref().and_then(|s| Some((s, s.spec.checkpoints.as_ref()?))) else {
        return Ok(None);
    };
    let situation = read::situation(context.caches, &key, service);

    // The first survey wakes this.
    let surveyed = || context.survey.surveys.lock().get(&key).filter(|survey| survey.is_of(service)).cloned();
    if surveyed().is_some_and(|survey| survey.findings.iter().all(Result::is_ok))
        && survey::reconcile(context.survey, key.clone()).await?.is_some()
    {
        context.queues.survey.wake(key.clone());
    }
    let Some(survey) = surveyed() else { return Ok(None) };
    let credentials = context.credentials.of(service);
    let measured = match survey.findings.into_iter().find_map(Result::err) {
        Some(problem) => Err(problem),
        None => read::measure(&*credentials, service, checkpoints).await,
    };
    let rests = |standings: &[Standing]| {
        let all = context.lags.lock();
        let rest = all.get(&key).filter(|watch| watch.is_of(service)).and_then(|watch| watch.rest.as_ref());
        rest.is_some_and(|rest| rest.lasts(standings, Instant::now()))
    };
    let dead_letters = match &measured {
        Ok(standings) if !rests(standings) => read::count_dead_letters(&*credentials, service, checkpoints).await,
        _ => None,
    };
    if let Some(news) = apply(context, service, measured, dead_letters, situation) {
        context.events.tell(service.object_ref(&()), &news).await;
    }
    Ok(Some(Instant::now() + poll_interval(service)))
}

/// Records the measurement for the group controller, which scales the service and writes its status.
fn apply(
    context: &Context<'_>,
    service: &PartitionedService,
    measured: Result<Vec<Standing>, Problem>,
    dead_letters: Option<u32>,
    situation: Situation,
) -> Option<News> {
    let (key, now, mut all) = (Key::of(&service.metadata), Timestamp::now(), context.lags.lock());
    let mut watch = all.remove(&key).filter(|watch| watch.is_of(service)).unwrap_or_else(|| Watch::new(service, now));
    let earlier = (watch.tracker.gauge.status.clone(), watch.dead_letters);
    if let (Ok(standings), Some(count)) = (&measured, dead_letters) {
        (watch.dead_letters, watch.rest) = (count, Rest::found(standings, count, Instant::now()));
    }
    let scaled = watch.tracker.record(service, measured, read::circumstances(context.caches, &key, service), now);
    if scaled.is_some() || earlier.0 != watch.tracker.gauge.status || earlier.1 != watch.dead_letters {
        context.queues.wake_group_of(&key, context.caches);
    }
    watch.interval = poll_interval(service);
    watch.polled = Some((Instant::now(), situation));
    let lag = watch.tracker.gauge.status.events;
    all.insert(key, watch);
    let (before, after) = scaled?;
    let note = format!("from {before} to {after} instances, with a lag of {lag} events");
    Some(News { warning: false, reason: "Scaled".to_owned(), note })
}
