//! Hands dead letters to the handler again, and removes those that it takes.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::info;

use super::{
    board::Board,
    handler::{Handler, Manner},
    presence::Subject,
    storage::dead_letter::{DeadLetter, Shelf},
};
use crate::{
    adapters::{credentials::Credentials, protocol, protocol::Envelope},
    api::{Grant, HostedService, LetterResult, Problem, Processing, Reason, Replay, ReplayReport},
    rules::delivery::{Again, Outcome},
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
    pub fn follow(
        &mut self,
        hosted: &[(&HostedService, &Arc<Handler>)],
        credentials: &Arc<Credentials>,
        board: &Arc<Board>,
    ) {
        self.0.retain(|id, Running { guard, results, .. }| {
            guard.take_if(|_| !hosted.iter().any(|(service, _)| service.replays.iter().any(|order| order.id == *id)));
            guard.is_some() || results.lock().is_none()
        });
        for (service, handler) in hosted {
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
                    handler: Arc::clone(handler),
                    credentials: credentials.clone(),
                    stop: CancellationToken::new(),
                };
                let (guard, results, board) = (Some(run.stop.clone().drop_guard()), Arc::default(), board.clone());
                let running = Running {
                    guard,
                    results: Arc::clone(&results),
                    service: service.name.clone(),
                    grant: grant.clone(),
                };
                self.0.insert(order.id.clone(), running);
                tokio::spawn(async move {
                    let ended = run.all().await;
                    *results.lock() = Some(ended);
                    board.changed.notify_one();
                });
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

struct Run {
    order: Replay,
    processing: Processing,
    subject: Subject,
    handler: Arc<Handler>,
    credentials: Arc<Credentials>,
    stop: CancellationToken,
}

impl Run {
    async fn all(&self) -> Vec<LetterResult> {
        let mut results = Vec::new();
        for letter in &self.order.letters {
            let error = self.one(letter).await.err().map(|problem| problem.message);
            info!(partition = self.order.hub_partition.id, letter, error, "replayed a dead letter");
            results.push(LetterResult { letter: letter.clone(), error });
        }
        results
    }

    async fn one(&self, name: &str) -> Result<(), Problem> {
        let (place, stopping) =
            (&self.order.hub_partition, || Reason::Starting.because("the worker was stopping; try again"));
        let source = self.processing.sources.iter().find(|source| source.name == place.input);
        let source = source.filter(|_| !self.stop.is_cancelled()).ok_or_else(stopping)?;
        let store = self.credentials.store(&self.processing.checkpoints).await?;
        let shelf = Shelf::new(&store, &source.source);
        let letter = DeadLetter::parse(&shelf.text(&place.id, name).await?)?;
        let again = Again { id: self.order.id.clone(), through: i64::MAX, until: None };
        let envelope = Envelope::new(&letter.source(), place, Some(again));
        let request = protocol::request(&self.handler.endpoint, &[envelope], &[letter.into_event()?]);
        // It may be an event that kills the handler, and no other should take the blame.
        let manner = Manner { timeout: self.processing.delivery.timeout, alone: true, probe: false, is_suspect: false };
        match self
            .handler
            .call(request, manner, std::slice::from_ref(&self.subject), &self.stop)
            .await
            .ok_or_else(stopping)?
            .outcome
        {
            Outcome::Done => {
                shelf.remove(&place.id, name).await.map_err(|problem| problem.within("handled, but not removed"))
            }
            Outcome::NotListening => Err(Reason::HandlerNotListening.because("the handler is not listening")),
            Outcome::Rejected(error)
            | Outcome::Busy(error, _)
            | Outcome::Failed(error)
            | Outcome::TimedOut(error)
            | Outcome::Lost(error) => Err(Reason::HandlerFailing.because(error.to_string())),
        }
    }
}
