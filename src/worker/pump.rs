//! Carries out a dispatcher's decisions: calls, dead letters, and checkpoints, which never hold up a call.

use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    cloudevents::Envelope,
    feed::Item,
    handler::Manner,
    reader::{Backoff, Reader, is_superseded},
};
use crate::{
    api::{OnFailure, Problem, Reason},
    circuit::Mode,
    delivery::{Dispatcher, Notes, Outcome},
    event::Position,
    store::{
        Source,
        checkpoint::Holder,
        dead_letter::{DeadLetter, Shelf},
    },
};

/// A reader that has had nothing to do for this long checkpoints without waiting for the interval.
const IDLE: Duration = Duration::from_secs(1);
/// How long a stop waits for the store after the last call has ended. It is within the grace period.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

type Snapshot = (Position, Notes);

/// A write that is tried until it works.
#[derive(Default)]
struct Retrying {
    problem: Option<Problem>,
    backoff: Backoff,
    not_before: Option<Instant>,
}

impl Retrying {
    fn ended(&mut self, problem: Option<Problem>) {
        match problem {
            Some(problem) => {
                (self.problem, self.not_before) = (Some(problem), Some(Instant::now() + self.backoff.next()));
            }
            None => *self = Self::default(),
        }
    }
}

enum Ended {
    Call(usize, Option<Outcome>),
    DeadLetter(Result<(), Problem>),
    Checkpoint(Box<(Holder, Snapshot)>, Result<(), Problem>),
}

pub struct Pump<'a> {
    reader: &'a Reader,
    source: &'a Source,
    envelope: Envelope,
    dispatcher: Dispatcher,
    work: FuturesUnordered<BoxFuture<'a, Ended>>,
    calls: usize,
    burying: bool,
    burial: Retrying,
    /// Away while a checkpoint is being written.
    holder: Option<Holder>,
    saved: Snapshot,
    saving: Retrying,
    /// When the next checkpoint is due at the latest, if anything may have changed.
    save_by: Option<Instant>,
    last_change: Instant,
}

impl<'a> Pump<'a> {
    pub fn new(reader: &'a Reader, source: &'a Source, holder: Holder, dispatcher: Dispatcher) -> Self {
        Self {
            reader,
            source,
            envelope: Envelope::new(source, &reader.job.grant.hub_partition),
            saved: dispatcher.checkpoint(),
            dispatcher,
            work: FuturesUnordered::new(),
            calls: 0,
            burying: false,
            burial: Retrying::default(),
            holder: Some(holder),
            saving: Retrying::default(),
            save_by: None,
            last_change: Instant::now(),
        }
    }

    /// Returns `Ok` after a stop, and otherwise the problem that ended the feed or the claim.
    pub async fn run(
        mut self,
        items: mpsc::Receiver<Item>,
        feed: &mut AbortOnDropHandle<Option<Problem>>,
    ) -> Result<(), Problem> {
        let result = self.pump(items, feed).await;
        self.reader.seat.delivery(None, 0, None, false);
        result
    }

    async fn pump(
        &mut self,
        mut items: mpsc::Receiver<Item>,
        feed: &mut AbortOnDropHandle<Option<Problem>>,
    ) -> Result<(), Problem> {
        let (mut feed_end, mut give_up, mut drained) = (None, None, false);
        loop {
            let now = Instant::now();
            // What was read before the feed ended is still delivered: the hub may no longer have it.
            let spent = feed_end.as_ref().filter(|_| items.is_empty() && self.dispatcher.holds_only_suspects());
            if spent.is_some_and(|problem: &Problem| problem.reason == Reason::PositionLost) {
                self.dispatcher.abandon();
            }
            drained |= spent.is_some() && self.dispatcher.next_dead_letter().is_none();
            let stopping = self.reader.stop.is_cancelled() || drained;
            if !stopping {
                self.start_calls(now);
            }
            self.start_dead_letter(now);
            let settled = stopping && self.calls == 0;
            self.start_checkpoint(now, settled && !self.burying);
            let stall = self.burial.problem.clone().or_else(|| self.dispatcher.stall(now));
            let stall = stall.or_else(|| self.saving.problem.clone());
            self.reader.seat.delivery(
                stall,
                self.dispatcher.waiting(),
                self.dispatcher.probe_end(),
                self.dispatcher.is_idle(),
            );

            if settled {
                if self.work.is_empty() && self.save_by.is_none() && self.dispatcher.next_dead_letter().is_none() {
                    info!(after = self.saved.0.sequence, "stopped at a checkpoint");
                    return feed_end.filter(|_| drained).map_or(Ok(()), Err);
                }
                if now >= *give_up.get_or_insert(now + STOP_PATIENCE) {
                    warn!(after = self.saved.0.sequence, "stopped with the store away; later events will come again");
                    return feed_end.filter(|_| drained).map_or(Ok(()), Err);
                }
            }

            let timers = [self.dispatcher.next_wake(now), self.burial.not_before, self.saving.not_before, give_up];
            let wake = timers.into_iter().chain([self.checkpoint_due()]).flatten().filter(|time| *time > now).min();
            tokio::select! {
                Some(ended) = self.work.next() => self.on_ended(ended)?,
                Some(item) = items.recv(), if !stopping && self.dispatcher.room() > 0 => self.take(item, &mut items),
                ended = &mut *feed, if feed_end.is_none() => {
                    let failed = || Reason::HubUnreachable.because("the hub's client failed; reconnecting");
                    let problem = ended.ok().flatten().unwrap_or_else(failed);
                    if is_superseded(&problem) {
                        return Err(problem);
                    }
                    self.reader.seat.intake(Some(problem.clone()));
                    feed_end = Some(problem);
                }
                () = self.reader.stop.cancelled(), if !stopping => {}
                () = crate::clock::sleep_until(wake) => {}
            }
        }
    }

    fn take(&mut self, first: Item, items: &mut mpsc::Receiver<Item>) {
        let (now, mut next) = (Instant::now(), Some(first));
        while let Some(item) = next {
            match item {
                Item::Event(event, _room) => {
                    self.dispatcher.push(event, now);
                    self.changed(now);
                }
                Item::Tail(sequence) => self.dispatcher.set_tail(sequence),
            }
            next = if self.dispatcher.room() > 0 { items.try_recv().ok() } else { None };
        }
    }

    fn changed(&mut self, now: Instant) {
        self.last_change = now;
        self.save_by.get_or_insert(now + self.reader.job.checkpoints.interval.get());
    }

    fn start_calls(&mut self, now: Instant) {
        let reader = self.reader;
        for call in self.dispatcher.next_calls(now) {
            let body = self.envelope.batch(&call.events, None);
            let probe = reader.job.mode != Mode::Run;
            let manner = Manner { timeout: reader.job.delivery.timeout, alone: call.alone, probe };
            let outcome = reader.handler.call(body, manner, &reader.job.subject, &reader.stop);
            self.work.push(outcome.map(move |outcome| Ended::Call(call.lane, outcome)).boxed());
            self.calls += 1;
        }
    }

    fn start_dead_letter(&mut self, now: Instant) {
        let free = !self.burying && self.burial.not_before.is_none_or(|time| now >= time);
        let Some(condemned) = self.dispatcher.next_dead_letter().filter(|_| free) else { return };
        let (reader, source, job) = (self.reader, self.source, &self.reader.job);
        let letter = DeadLetter::new(&job.owner, source, &job.grant.hub_partition, condemned, Timestamp::now());
        let write = async move {
            Shelf::new(&reader.store().await?, &source.path()).put(&letter).await?;
            warn!(sequence = letter.sequence_number, cause = ?letter.cause, "dead-lettered an event");
            Ok(())
        };
        self.work.push(write.map(|result| Ended::DeadLetter(reader.noting_failure(result))).boxed());
        self.burying = true;
    }

    fn checkpoint_due(&self) -> Option<Instant> {
        self.save_by.map(|time| time.min(self.last_change + IDLE))
    }

    fn start_checkpoint(&mut self, now: Instant, at_once: bool) {
        let due = self.checkpoint_due().is_some_and(|time| at_once || now >= time);
        let free = self.saving.not_before.is_none_or(|time| now >= time);
        let Some(mut holder) = self.holder.take_if(|_| due && free) else { return };
        self.save_by = None;
        let snapshot = self.dispatcher.checkpoint();
        if snapshot == self.saved && self.saving.problem.is_none() {
            self.holder = Some(holder);
            return;
        }
        let reader = self.reader;
        let write = async move {
            let result = async { holder.write(&reader.store().await?, &snapshot.0, &snapshot.1).await }.await;
            Ended::Checkpoint(Box::new((holder, snapshot)), reader.noting_failure(result))
        };
        self.work.push(write.boxed());
    }

    fn on_ended(&mut self, ended: Ended) -> Result<(), Problem> {
        let now = Instant::now();
        match ended {
            Ended::Call(lane, outcome) => {
                self.calls -= 1;
                match outcome {
                    Some(outcome) => self.on_outcome(lane, outcome, now),
                    None => self.dispatcher.withdraw(lane),
                }
            }
            Ended::DeadLetter(result) => {
                self.burying = false;
                if result.is_ok() {
                    self.dispatcher.buried();
                    self.changed(now);
                }
                let waits = |problem: Problem| {
                    Reason::DeadLetterFailed.because(format!("a dead letter waits to be written: {}", problem.message))
                };
                self.burial.ended(result.err().map(waits));
            }
            Ended::Checkpoint(written, result) => {
                let (holder, snapshot) = *written;
                self.holder = Some(holder);
                match &result {
                    Ok(()) => self.saved = snapshot,
                    Err(problem) if is_superseded(problem) => return result,
                    Err(_) => self.save_by = Some(now),
                }
                self.saving.ended(result.err());
            }
        }
        Ok(())
    }

    fn on_outcome(&mut self, lane: usize, outcome: Outcome, now: Instant) {
        let (verdict, lost) = (outcome.verdict(), matches!(outcome, Outcome::Lost(_)));
        let failure = self.dispatcher.finish(lane, outcome, now);
        let blocks = failure.is_some() && self.reader.job.delivery.on_failure == OnFailure::Block;
        if let Some(succeeded) = verdict {
            self.reader.seat.call_ended(succeeded, failure);
            self.changed(now);
        }
        if lost || blocks {
            // Whatever killed the handler may take the pod next, and `penstock skip` looks in the checkpoint.
            self.save_by = Some(now);
        }
    }
}
