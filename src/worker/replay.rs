//! Hands dead letters to the handler again, and removes those that it takes.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::info;

use super::{
    call::{CallOptions, Caller, Subject},
    ports::{Batch, Connector, Envelope, Ports},
    status::WorkerStatus,
    storage::dead_letter::DeadLetterStore,
};
use crate::{
    api::{Grant, HostedService, LetterResult, Problem, Processing, Replay, ReplayReport},
    rules::{
        delivery::{Again, CallError, Outcome},
        stored::dead_letter::DeadLetter,
    },
};

struct Running {
    /// Dropped when the replay is no longer ordered.
    guard: Option<DropGuard>,
    results: Arc<Mutex<Option<Vec<LetterResult>>>>,
    service: String,
    grant: Grant,
}

/// By the command's uid. One that is no longer ordered is kept until its call has ended.
#[derive(Default)]
pub struct Replays(BTreeMap<String, Running>);

impl Replays {
    pub fn follow(&mut self, hosted: &[(&HostedService, &Arc<Caller>)], ports: &Ports, status: &Arc<WorkerStatus>) {
        self.0.retain(|id, Running { guard, results, .. }| {
            guard.take_if(|_| !hosted.iter().any(|(service, _)| service.replays.iter().any(|order| order.id == *id)));
            guard.is_some() || results.lock().is_none()
        });
        for (service, caller) in hosted {
            for order in &service.replays {
                let holder = service.replicas.iter().find_map(|replica| {
                    Some((replica.grants.iter().find(|grant| grant.hub_partition == order.hub_partition)?, replica))
                });
                let (Some((grant, replica)), Some(processing), false) =
                    (holder, &service.processing, self.0.contains_key(&order.id))
                else {
                    continue;
                };
                let run = Run {
                    order: order.clone(),
                    processing: processing.clone(),
                    subject: Subject { grant: Some(grant.clone()), partition: replica.partition.clone() },
                    caller: Arc::clone(caller),
                    connector: ports.connector.clone(),
                    stop: CancellationToken::new(),
                };
                let (guard, results, status) = (Some(run.stop.clone().drop_guard()), Arc::default(), status.clone());
                let running = Running {
                    guard,
                    results: Arc::clone(&results),
                    service: service.name.clone(),
                    grant: grant.clone(),
                };
                self.0.insert(order.id.clone(), running);
                ports.machine.spawn(Box::pin(async move {
                    let ended = run.all().await;
                    *results.lock() = Some(ended);
                    status.changed.notify_one();
                }));
            }
        }
    }

    pub fn are_over(&self) -> bool {
        self.0.is_empty()
    }

    /// The hub partitions that are not let go until their replays have ended, by service.
    pub fn engaged(&self) -> impl Iterator<Item = (String, Grant)> {
        self.0.values().map(|running| (running.service.clone(), running.grant.clone()))
    }

    pub fn report(&self, service: &HostedService) -> Vec<ReplayReport> {
        let ended = |order: &Replay| {
            Some(ReplayReport { id: order.id.clone(), results: self.0.get(&order.id)?.results.lock().clone()? })
        };
        service.replays.iter().filter_map(ended).collect()
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the worker was stopping; try again")]
    Stopping,
    #[error("the handler is not listening")]
    NotListening,
    #[error("{0}")]
    Call(CallError),
    #[error("{}", .0.message)]
    Store(#[from] Problem),
}

struct Run {
    order: Replay,
    processing: Processing,
    subject: Subject,
    caller: Arc<Caller>,
    connector: Arc<dyn Connector>,
    stop: CancellationToken,
}

impl Run {
    async fn all(&self) -> Vec<LetterResult> {
        let mut results = Vec::new();
        for letter in &self.order.letters {
            let error = self.one(letter).await.err().map(|error| error.to_string());
            info!(partition = self.order.hub_partition.id, letter, error, "replayed a dead letter");
            results.push(LetterResult { letter: letter.clone(), error });
        }
        results
    }

    async fn one(&self, name: &str) -> Result<(), Error> {
        let place = &self.order.hub_partition;
        let source = self.processing.sources.iter().find(|source| source.name == place.input);
        let source = source.filter(|_| !self.stop.is_cancelled()).ok_or(Error::Stopping)?;
        let store = self.connector.store(&self.processing.checkpoints).await?;
        let dead_letters = DeadLetterStore::new(&*store, &source.source);
        let letter = DeadLetter::parse(&dead_letters.text(&place.id, name).await?)?;
        let again = Again { id: self.order.id.clone(), through: i64::MAX, until: None };
        let envelopes = [Envelope::new(&letter.source(), place, Some(again))];
        let batch = Batch { events: &[Arc::new(letter.into_event()?)], envelopes: &envelopes };
        // It may be an event that kills the handler, and no other should take the blame.
        let options =
            CallOptions { timeout: self.processing.delivery.timeout, alone: true, probe: false, is_suspect: false };
        let end = self.caller.call(batch, options, std::slice::from_ref(&self.subject), &self.stop).await;
        match end.ok_or(Error::Stopping)?.outcome {
            Outcome::Done => {
                let removed = dead_letters.remove(&place.id, name).await;
                removed.map_err(|problem| problem.within("handled, but not removed").into())
            }
            Outcome::NotListening => Err(Error::NotListening),
            Outcome::Rejected(error)
            | Outcome::Busy(error, _)
            | Outcome::Failed(error)
            | Outcome::TimedOut(error)
            | Outcome::Lost(error) => Err(Error::Call(error)),
        }
    }
}
