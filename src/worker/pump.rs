//! Carries out a dispatcher's decisions: calls, dead letters, and checkpoints, which never hold up a call.

use std::{
    future::poll_fn,
    task::Poll,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    task::{Id, JoinError, JoinSet},
};
use tracing::{info, warn};

use super::{
    backoff::Retrying,
    board::Progress,
    feed::Item,
    handler::Manner,
    reader::{Fault, Reader, is_superseded},
    saver::{Saver, Snapshot},
    storage::{
        Source,
        checkpoint::Holder,
        dead_letter::{DeadLetter, Shelf},
    },
};
use crate::{
    adapters::{protocol, protocol::Envelope},
    api::{OnFailure, Problem, Reason},
    rules::{
        circuit::Mode,
        delivery::{CallEnd, Dispatcher, Outcome},
    },
};

/// How long a stop waits for the store after the last call has ended. It is within the grace period.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

/// The pump's end of one part's feed.
pub struct Tap {
    pub source: Source,
    pub holder: Holder,
    pub items: mpsc::Receiver<Item>,
    pub due: watch::Sender<Option<Timestamp>>,
    pub task: Id,
}

enum Ended {
    Call { lane: usize, events: usize, end: Option<CallEnd> },
    DeadLetter(Result<(), Problem>),
    Checkpoint(usize, Box<(Holder, Snapshot)>, Result<(), Problem>),
}

pub struct Pump<'a> {
    reader: &'a Reader,
    /// These three have one for each part.
    taps: Vec<Tap>,
    envelopes: Vec<Envelope>,
    savers: Vec<Saver>,
    dispatcher: Dispatcher,
    work: FuturesUnordered<BoxFuture<'a, Ended>>,
    calls: usize,
    burying: bool,
    burial: Retrying,
    /// Parts are read in turn, from this one.
    turn: usize,
}

impl<'a> Pump<'a> {
    pub fn new(reader: &'a Reader, taps: Vec<Tap>, dispatcher: Dispatcher) -> Self {
        let (job, interval) = (&reader.job, reader.job.checkpoints.interval.get());
        let saver = |(part, tap): (usize, &Tap)| Saver::new(tap.holder.clone(), dispatcher.checkpoint(part), interval);
        let savers: Vec<_> = taps.iter().enumerate().map(saver).collect();
        let envelope = |(part, tap): (usize, &Tap)| {
            Envelope::new(&tap.source, &job.parts[part].grant.hub_partition, savers[part].saved.1.rewound.clone())
        };
        Self {
            reader,
            envelopes: taps.iter().enumerate().map(envelope).collect(),
            savers,
            taps,
            dispatcher,
            work: FuturesUnordered::new(),
            calls: 0,
            burying: false,
            burial: Retrying::default(),
            turn: 0,
        }
    }

    /// Returns `Ok` after a stop, and otherwise the problem that ended a feed or a claim.
    pub async fn run(mut self, feeds: &mut JoinSet<Option<Problem>>) -> Result<(), Fault> {
        let result = self.pump(feeds).await;
        self.reader.seat.progress(Progress::default());
        result
    }

    async fn pump(&mut self, feeds: &mut JoinSet<Option<Problem>>) -> Result<(), Fault> {
        let (mut feed_end, mut give_up, mut drained) = (None::<Fault>, None, false);
        loop {
            let now = Instant::now();
            drained |= feed_end.as_ref().is_some_and(|end| self.has_drained(end));
            let stopping = self.reader.stop.is_cancelled() || drained;
            if !stopping {
                self.start_calls(now);
            }
            self.start_dead_letter(now);
            let settled = stopping && self.calls == 0;
            self.start_checkpoints(now, settled && !self.burying);
            self.report(now);

            if settled {
                let saved = self.work.is_empty() && self.savers.iter().all(|saver| saver.save_by.is_none());
                let after = self.savers[0].saved.0.sequence;
                if saved && self.dispatcher.next_dead_letter().is_none() {
                    info!(after, "stopped at a checkpoint");
                    return feed_end.filter(|_| drained).map_or(Ok(()), Err);
                }
                if now >= *give_up.get_or_insert(now + STOP_PATIENCE) {
                    warn!(after, "stopped before all was stored; later events will come again");
                    return feed_end.filter(|_| drained).map_or(Ok(()), Err);
                }
            }

            let saving = self.savers.iter().flat_map(|saver| [saver.saving.not_before, saver.due()]);
            let timers = saving.chain([self.dispatcher.next_wake(now), self.burial.not_before, give_up]);
            let wake = timers.flatten().filter(|time| *time > now).min();
            tokio::select! {
                Some(ended) = self.work.next() => self.on_ended(ended)?,
                (part, item) = next_item(&mut self.taps, &self.dispatcher, self.turn), if !stopping => self.take(part, item),
                Some(ended) = feeds.join_next_with_id() => feed_end = feed_end.or(Some(self.on_feed_ended(ended)?)),
                () = self.reader.stop.cancelled(), if !stopping => {}
                () = super::clock::sleep_until(wake) => {}
            }
        }
    }

    /// What was read before a feed ended is still delivered: the hub may no longer have it.
    fn has_drained(&mut self, (part, problem): &Fault) -> bool {
        let (lost, dispatcher) = (problem.reason == Reason::PositionLost, &mut self.dispatcher);
        if !self.taps[*part].items.is_empty() {
            return false;
        }
        let holds = lost && dispatcher.cut_off(*part, Instant::now());
        let spent = dispatcher.holds_only_suspects();
        if spent && lost {
            dispatcher.abandon(*part);
        }
        spent && !holds && dispatcher.next_dead_letter().is_none()
    }

    fn on_feed_ended(&self, ended: Result<(Id, Option<Problem>), JoinError>) -> Result<Fault, Fault> {
        let (task, problem) = ended.unwrap_or_else(|failure| (failure.id(), None));
        let part = self.taps.iter().position(|tap| tap.task == task).unwrap_or(0);
        let problem = problem.unwrap_or_else(|| Reason::HubUnreachable.because("the client failed; reconnecting"));
        if is_superseded(&problem) {
            return Err((part, problem));
        }
        self.reader.seat.intake(part, Some(problem.clone()));
        Ok((part, problem))
    }

    fn report(&mut self, now: Instant) {
        let dispatcher = &mut self.dispatcher;
        let burial = self
            .burial
            .problem
            .clone()
            .zip(dispatcher.next_dead_letter())
            .map(|(problem, next)| (next.event.part, problem));
        let saving =
            self.savers.iter().enumerate().find_map(|(part, saver)| Some((part, saver.saving.problem.clone()?)));
        let mut progress = Progress {
            stall: burial.or_else(|| dispatcher.stall(now)),
            saving,
            waiting: dispatcher.waiting(),
            probe_end: dispatcher.probe_end(),
            idle: dispatcher.is_idle(),
            ..Progress::default()
        };
        if let Some(orderer) = &mut dispatcher.orderer {
            (progress.counts, progress.held) = (Some(orderer.take_counts()), orderer.held());
            progress.watermark = Some(orderer.watermark()).filter(|time| *time > Timestamp::MIN);
            for (part, tap) in self.taps.iter().enumerate() {
                super::send_if_new(&tap.due, orderer.due(part));
            }
        }
        self.reader.seat.progress(progress);
    }

    fn take(&mut self, part: usize, first: Item) {
        let (now, mut next) = (Instant::now(), Some(first));
        while let Some(item) = next {
            match item {
                Item::Event(event, _room) => {
                    self.dispatcher.push(event, now);
                    self.savers[part].changed(now);
                }
                Item::Tail(sequence, as_of) => self.dispatcher.set_tail(part, sequence, as_of, now),
            }
            next = if self.dispatcher.wants(part) { self.taps[part].items.try_recv().ok() } else { None };
        }
        self.turn = part + 1;
    }

    fn changed(&mut self, now: Instant) {
        self.savers.iter_mut().for_each(|saver| saver.changed(now));
    }

    fn start_calls(&mut self, now: Instant) {
        let reader = self.reader;
        for call in self.dispatcher.next_calls(now) {
            let request = protocol::request(&reader.handler.endpoint, &self.envelopes, &call.events);
            let probe = reader.job.mode != Mode::Run;
            let manner =
                Manner { timeout: reader.job.delivery.timeout, alone: call.alone, probe, is_suspect: call.is_suspect };
            let (lane, events) = (call.lane, call.events.len());
            let end = reader.handler.call(request, manner, &reader.job.subjects, &reader.stop);
            self.work.push(end.map(move |end| Ended::Call { lane, events, end }).boxed());
            self.calls += 1;
        }
    }

    fn start_dead_letter(&mut self, now: Instant) {
        let Some(condemned) = self.dispatcher.next_dead_letter().filter(|_| !self.burying && self.burial.may_try(now))
        else {
            return;
        };
        let (reader, part) = (self.reader, condemned.event.part);
        let (source, place) = (&self.taps[part].source, &reader.job.parts[part].grant.hub_partition);
        let (letter, path) =
            (DeadLetter::new(&reader.job.owner, source, place, condemned, Timestamp::now()), source.path());
        let write = async move {
            Shelf::new(&reader.store().await?, &path).put(&letter).await?;
            reader.handler.meter.dead_letter(letter.cause);
            warn!(sequence = letter.sequence_number, cause = ?letter.cause, "dead-lettered an event");
            Ok(())
        };
        self.work.push(write.map(|result| Ended::DeadLetter(reader.noting_failure(result))).boxed());
        self.burying = true;
    }

    fn start_checkpoints(&mut self, now: Instant, at_once: bool) {
        let reader = self.reader;
        for (part, saver) in self.savers.iter_mut().enumerate() {
            let Some((mut holder, snapshot)) = saver.begin(now, at_once, || self.dispatcher.checkpoint(part)) else {
                continue;
            };
            let write = async move {
                let result = async { holder.write(&reader.store().await?, &snapshot.0, &snapshot.1).await }.await;
                Ended::Checkpoint(part, Box::new((holder, snapshot)), reader.noting_failure(result))
            };
            self.work.push(write.boxed());
        }
    }

    fn on_ended(&mut self, ended: Ended) -> Result<(), Fault> {
        let now = Instant::now();
        match ended {
            Ended::Call { lane, events, end } => {
                self.calls -= 1;
                match end {
                    Some(end) => self.on_call_ended(lane, events, end, now),
                    None => self.dispatcher.withdraw(lane),
                }
            }
            Ended::DeadLetter(result) => {
                self.burying = false;
                if result.is_ok() {
                    self.dispatcher.buried(now);
                    self.changed(now);
                }
                let waits = |problem: Problem| {
                    Reason::DeadLetterFailed.because(format!("a dead letter waits to be written: {}", problem.message))
                };
                self.burial.ended(result.err().map(waits));
            }
            Ended::Checkpoint(part, _, Err(problem)) if is_superseded(&problem) => return Err((part, problem)),
            Ended::Checkpoint(part, written, result) => self.savers[part].ended(*written, result, now),
        }
        Ok(())
    }

    fn on_call_ended(&mut self, lane: usize, events: usize, end: CallEnd, now: Instant) {
        let outcome = end.outcome.clone();
        let failure = self.dispatcher.finish(lane, end, now);
        let blocks = failure.is_some() && self.reader.job.delivery.on_failure == OnFailure::Block;
        self.reader.seat.call_ended(&outcome, events, failure);
        if outcome.verdict().is_some() {
            self.changed(now);
        }
        if matches!(outcome, Outcome::Lost(_)) || blocks {
            // Whatever killed the handler may take the pod next, and `penstock skip` looks in the checkpoint.
            self.savers.iter_mut().for_each(|saver| saver.save_by = Some(now));
        }
    }
}

/// From the first part, counting from `turn`, that has something and is wanted.
async fn next_item(taps: &mut [Tap], dispatcher: &Dispatcher, turn: usize) -> (usize, Item) {
    let count = taps.len();
    poll_fn(|context| {
        let mut wanted = (turn..turn + count).map(|index| index % count).filter(|part| dispatcher.wants(*part));
        let ready = wanted.find_map(|part| match taps[part].items.poll_recv(context) {
            Poll::Ready(Some(item)) => Some((part, item)),
            Poll::Ready(None) | Poll::Pending => None,
        });
        ready.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
