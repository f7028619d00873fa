//! Hands dead letters to the handler again, and removes those that it takes.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::{
    api::{LetterResult, Problem, Processing, Replay},
    rules::{
        delivery::{Again, CallError, Outcome},
        event::Event,
        stored::Source,
    },
    worker::{
        call::{CallOptions, Caller, Subject},
        ports::{Batch, Connector, Envelope},
        storage::dead_letter::{DeadLetterStore, absent},
    },
};

const BATCH_BYTES: usize = 1 << 20;
const REMOVED_AT_ONCE: usize = 16;

#[derive(Clone, Debug, thiserror::Error)]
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

pub struct Run {
    pub order: Replay,
    pub processing: Processing,
    pub subject: Subject,
    pub caller: Arc<Caller>,
    pub connector: Arc<dyn Connector>,
    pub stop: CancellationToken,
}

/// By letter. Each is handled and removed, or stays for this reason.
type Results = BTreeMap<String, Result<(), Error>>;

struct Loaded {
    letter: String,
    source: Source,
    event: Arc<Event>,
}

impl Run {
    pub async fn all(&self) -> Vec<LetterResult> {
        let mut results = Results::new();
        let rest = self.replay(&mut results).await;
        let result = |letter: &String| {
            let error = results.get(letter).unwrap_or(&rest).as_ref().err().map(Error::to_string);
            info!(partition = self.order.hub_partition.id, letter, error, "replayed a dead letter");
            LetterResult { letter: letter.clone(), error }
        };
        self.order.letters.iter().map(result).collect()
    }

    async fn replay(&self, results: &mut Results) -> Result<(), Error> {
        let (place, letters) = (&self.order.hub_partition, &self.order.letters);
        let source = self.processing.sources.iter().find(|source| source.name == place.input).ok_or(Error::Stopping)?;
        let store = self.connector.store(&self.processing.checkpoints).await?;
        let dead_letters = DeadLetterStore::new(&*store, &source.source);
        let most = if self.caller.endpoint.dialect.is_batched() { self.processing.delivery.max_batch_size } else { 1 };

        let mut read = pin!(dead_letters.read_all(letters.iter().map(|it| (place.id.clone(), it.clone())).collect()));
        let mut batch: Vec<Loaded> = Vec::new();
        for letter in letters {
            let found = self.stop.run_until_cancelled(read.next()).await.flatten().ok_or(Error::Stopping)?;
            match found.and_then(|found| Ok((found.source(), Arc::new(found.into_event()?)))) {
                Ok((source, event)) => batch.push(Loaded { letter: letter.clone(), source, event }),
                // It was there when the replay began, so the worker that had the hub partition before has handled it.
                Err(problem) if problem == absent() => _ = results.insert(letter.clone(), Ok(())),
                Err(problem) => _ = results.insert(letter.clone(), Err(problem.into())),
            }
            let bytes: usize = batch.iter().map(|loaded| loaded.event.body.len()).sum();
            if batch.len() >= most as usize || bytes >= BATCH_BYTES {
                self.hand_over(&std::mem::take(&mut batch), &dead_letters, results).await;
            }
        }
        self.hand_over(&batch, &dead_letters, results).await;
        Ok(())
    }

    /// After a batch has failed, each of its events is tried alone.
    async fn hand_over(&self, batch: &[Loaded], dead_letters: &DeadLetterStore<'_>, results: &mut Results) {
        if batch.len() > 1 && self.call(batch).await.is_ok() {
            return self.remove(batch, dead_letters, results).await;
        }
        for one in batch.chunks(1) {
            match self.call(one).await {
                Ok(()) => self.remove(one, dead_letters, results).await,
                Err(error) => _ = results.insert(one[0].letter.clone(), Err(error)),
            }
        }
    }

    async fn call(&self, batch: &[Loaded]) -> Result<(), Error> {
        let again = Again { id: self.order.id.clone(), through: i64::MAX, until: None };
        let envelopes = [Envelope::new(&batch[0].source, &self.order.hub_partition, Some(again))];
        let events: Vec<_> = batch.iter().map(|loaded| loaded.event.clone()).collect();
        // It may be an event that kills the handler, and no other should take the blame.
        let options =
            CallOptions { timeout: self.processing.delivery.timeout, alone: true, probe: false, is_suspect: false };
        let (batch, subjects) = (Batch { events: &events, envelopes: &envelopes }, std::slice::from_ref(&self.subject));
        match self.caller.call(batch, options, subjects, &self.stop).await.ok_or(Error::Stopping)?.outcome {
            Outcome::Done => Ok(()),
            Outcome::NotListening => Err(Error::NotListening),
            Outcome::Rejected(error)
            | Outcome::Busy(error, _)
            | Outcome::Failed(error)
            | Outcome::TimedOut(error)
            | Outcome::Lost(error) => Err(Error::Call(error)),
        }
    }

    async fn remove(&self, handled: &[Loaded], dead_letters: &DeadLetterStore<'_>, results: &mut Results) {
        let remove = |letter: String| async move {
            let removed = dead_letters.remove(&self.order.hub_partition.id, &letter).await;
            (letter, removed.map_err(|problem| problem.within("handled, but not removed").into()))
        };
        let letters: Vec<_> = handled.iter().map(|loaded| loaded.letter.clone()).collect();
        results.extend(stream::iter(letters).map(remove).buffer_unordered(REMOVED_AT_ONCE).collect::<Vec<_>>().await);
    }
}
