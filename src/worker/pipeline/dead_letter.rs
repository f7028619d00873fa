//! The step that stores dead letters, one at a time. The checkpoint passes an event only after that.

use std::time::Instant;

use futures::{FutureExt, future::BoxFuture};
use tracing::warn;

use super::{checkpoint::Change, retrying::Retrying};
use crate::{
    api::{Problem, Reason},
    rules::{delivery::Dispatcher, stored::dead_letter::DeadLetter},
    worker::{context::ReaderContext, ports::Envelope, storage::dead_letter::DeadLetterStore},
};

pub struct DeadLetters<'a> {
    context: &'a ReaderContext,
    envelopes: &'a [Envelope],
    write: Option<BoxFuture<'a, Result<(), Problem>>>,
    tries: Retrying,
}

impl<'a> DeadLetters<'a> {
    pub fn new(context: &'a ReaderContext, envelopes: &'a [Envelope]) -> Self {
        Self { context, envelopes, write: None, tries: Retrying::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.write.is_none()
    }

    pub fn start(&mut self, dispatcher: &Dispatcher, now: Instant) {
        let Some(condemned) = dispatcher.next_dead_letter().filter(|_| self.is_idle() && self.tries.may_try(now))
        else {
            return;
        };
        let (context, Envelope { source, place, .. }) = (self.context, &self.envelopes[condemned.event.partition]);
        let letter = DeadLetter::new(&context.job.owner, source, place, condemned, context.ports.clock.now());
        let write = context.with_store(move |store| async move {
            DeadLetterStore::new(&*store, &source.path()).write(&letter).await?;
            context.caller.meter.dead_letter(letter.cause);
            warn!(sequence = letter.sequence_number, cause = ?letter.cause, "dead-lettered an event");
            Ok(())
        });
        self.write = Some(write.boxed());
    }

    pub async fn next_end(&mut self) -> Option<Result<(), Problem>> {
        let result = self.write.as_mut()?.await;
        self.write = None;
        Some(result)
    }

    pub fn finish(&mut self, result: Result<(), Problem>, dispatcher: &mut Dispatcher, now: Instant) -> Change {
        if let Err(problem) = result {
            let waits =
                Reason::DeadLetterFailed.because(format!("a dead letter waits to be written: {}", problem.message));
            self.tries.failed(waits, &*self.context.ports.clock, now);
            return Change::None;
        }
        self.tries.succeeded();
        dispatcher.dead_letter_stored(now);
        Change::Ordinary
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.tries.not_before
    }

    /// With the partition that it holds up.
    pub fn problem(&self, dispatcher: &Dispatcher) -> Option<(usize, Problem)> {
        Some((dispatcher.next_dead_letter()?.event.partition, self.tries.problem.clone()?))
    }
}
