//! One ordered queue with one call at a time: splitting, retries, suspects and rounds.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{CallError, Cause, Condemned, Failure, Outcome};
use crate::{
    api::{Delivery, OnFailure, Problem, Reason},
    event::Event,
};

/// A batch stops growing at this many body bytes, which common HTTP servers still accept.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// The furthest that a round reaches past the oldest suspect, and so the longest run of poison that it gets through.
pub const MAX_REACH: usize = 1024;
const LONE_SUSPECT_LIMIT: Duration = Duration::from_secs(3600);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_CONNECT_WAIT: Duration = Duration::from_millis(500);
const SHORT_PAUSE: Duration = Duration::from_secs(2);
/// A shorter wait for the handler is ordinary back-pressure, not a stall.
const BUSY_IS_A_STALL_AFTER: Duration = Duration::from_secs(2);

pub struct Entry {
    pub event: Arc<Event>,
    /// Failed single calls since the lane last recovered.
    pub attempts: u32,
    /// Failed single calls in all.
    pub calls: u32,
    /// It has been counted as a failure.
    pub failed: bool,
    pub fragile: bool,
    pub error: Option<CallError>,
}

impl Entry {
    fn condemn(self, cause: Cause) -> Condemned {
        Condemned { event: self.event, cause, attempts: self.calls, error: self.error }
    }
}

/// One pass over the suspects and some way beyond, one call per event.
struct Round {
    /// The index of the event to call. All before it have failed in this round.
    cursor: usize,
    last: usize,
    /// Every event called so far had failed before this round.
    among_suspects: bool,
}

struct Wait {
    since: Instant,
    count: u32,
    /// `None` if the handler is not listening.
    answer: Option<CallError>,
}

/// What the end of a call changed.
#[derive(Default)]
pub struct Effects {
    pub done: Vec<Arc<Event>>,
    pub condemned: Vec<Condemned>,
    pub failure: Option<Failure>,
    /// Everything that could be tried has failed.
    pub exhausted: bool,
}

/// What a lane is told of its surroundings.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub rules: &'a Delivery,
    pub now: Instant,
    /// The hub has nothing that has not been read.
    pub caught_up: bool,
    /// No more events can be held.
    pub full: bool,
}

#[derive(Default)]
pub struct Lane {
    pub queue: VecDeque<Entry>,
    /// The sizes of the parts of a split batch, the next one last.
    pub parts: Vec<usize>,
    round: Option<Round>,
    /// The last round was given up because the handler asked for a pause.
    round_voided: bool,
    in_flight: Option<usize>,
    not_before: Option<Instant>,
    backoffs: u32,
    wait: Option<Wait>,
    lone_since: Option<Instant>,
    /// The handler died in the last call, and a new pod could go on from here: no round is under way.
    crashed: bool,
}

impl Lane {
    pub fn push(&mut self, entry: Entry, rules: &Delivery, now: Instant) {
        if self.lone_since.take().is_some() && self.wait.is_none() {
            // This event can tell poison from an outage; it need not sit out the longest back-off.
            self.not_before = self.not_before.min(Some(now + rules.retry.backoff.get()));
        }
        self.queue.push_back(entry);
    }

    pub fn is_calling(&self) -> bool {
        self.in_flight.is_some()
    }

    /// It holds only suspects, so that no round can come to a verdict.
    pub fn wants_witness(&self, rules: &Delivery) -> bool {
        let ends = [self.queue.front(), self.queue.back()];
        rules.on_failure == OnFailure::DeadLetter && ends.iter().all(|end| end.is_some_and(|entry| entry.failed))
    }

    fn head_is_suspect(&self, rules: &Delivery) -> bool {
        rules.on_failure == OnFailure::DeadLetter
            && self.queue.front().is_some_and(|head| head.attempts >= rules.retry.max_attempts.unsigned_abs())
    }

    /// How far past the oldest suspect the next round goes; 0 if nothing has failed.
    pub fn reach(&self) -> usize {
        match self.queue.iter().take_while(|entry| entry.failed).count() {
            0 => 0,
            suspects => (2 * (suspects - 1)).clamp(1, MAX_REACH),
        }
    }

    /// The events to send now, and whether the call must be alone.
    pub fn next_call(&mut self, rules: &Delivery, now: Instant) -> Option<(Vec<Arc<Event>>, bool)> {
        if self.is_calling() || self.queue.is_empty() || self.not_before.is_some_and(|time| now < time) {
            return None;
        }
        self.not_before = None;
        if self.round.is_none() && self.head_is_suspect(rules) {
            self.round = Some(Round { cursor: 0, last: self.reach().max(1), among_suspects: true });
            self.parts.clear();
        }
        let first = self.cursor();
        let entry = &self.queue[first];
        let size = if self.round.is_some() || entry.fragile || entry.attempts > 0 { 1 } else { self.batch_size(rules) };
        self.in_flight = Some(size);
        Some((self.queue.range(first..first + size).map(|entry| entry.event.clone()).collect(), entry.fragile))
    }

    fn cursor(&self) -> usize {
        self.round.as_ref().map_or(0, |round| round.cursor)
    }

    fn batch_size(&self, rules: &Delivery) -> usize {
        let limit = self.parts.last().copied().unwrap_or(rules.max_batch_size.unsigned_abs() as usize);
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            bytes += entry.event.body.len();
            bytes <= MAX_BATCH_BYTES && !entry.fragile
        };
        self.queue.iter().take(limit).take_while(fits).count().max(1)
    }

    /// Gives up the events of one part. The rest start afresh.
    pub fn abandon(&mut self, part: usize) -> Vec<Condemned> {
        let (given_up, kept): (VecDeque<_>, _) =
            std::mem::take(self).queue.into_iter().partition(|entry| entry.event.part == part);
        self.queue = kept;
        given_up.into_iter().map(|entry| entry.condemn(Cause::Abandoned)).collect()
    }

    /// The call was never made.
    pub fn withdraw(&mut self) {
        self.in_flight = None;
    }

    pub fn finish(&mut self, outcome: Outcome, context: Context<'_>) -> Effects {
        let mut effects = Effects::default();
        let Some(size) = self.in_flight.take() else { return effects };
        let first = self.cursor();
        if outcome.verdict().is_some() {
            self.wait = None;
            self.crashed = false;
        }
        match outcome {
            Outcome::Done => self.succeed(first, size, &mut effects),
            Outcome::Busy(answer, retry_after) => self.pause(Some(answer), retry_after, context),
            Outcome::NotListening => self.pause(None, None, context),
            Outcome::Lost(_) if !self.queue[first].fragile => {
                // Any call under way may have done it, so this one is no attempt.
                self.queue.range_mut(first..first + size).for_each(|entry| entry.fragile = true);
                self.crashed = self.round.is_none();
                self.parts.clear();
            }
            Outcome::Rejected(_) | Outcome::Failed(_) | Outcome::Lost(_) if size > 1 => {
                self.parts.pop();
                self.parts.extend([size - size / 2, size / 2]);
            }
            Outcome::Rejected(error) => self.fail(error, true, context, &mut effects),
            Outcome::Failed(error) => self.fail(error, false, context, &mut effects),
            Outcome::Lost(error) => {
                self.crashed = self.round.is_none() && !self.queue[first].failed;
                self.fail(error, false, context, &mut effects);
            }
        }
        effects
    }

    fn succeed(&mut self, first: usize, size: usize, effects: &mut Effects) {
        effects.condemned.extend(self.queue.drain(..first).map(|entry| entry.condemn(Cause::Convicted)));
        effects.done.extend(self.queue.drain(..size).map(|entry| entry.event));
        self.move_on();
    }

    /// The head has gone: what remains starts afresh.
    fn move_on(&mut self) {
        if self.round.take().is_some() {
            self.queue.iter_mut().for_each(|entry| entry.attempts = 0);
        }
        self.parts.pop();
        (self.backoffs, self.lone_since, self.round_voided) = (0, None, false);
    }

    fn pause(&mut self, answer: Option<CallError>, retry_after: Option<Duration>, context: Context<'_>) {
        let (since, count) = self.wait.take().map_or((context.now, 0), |wait| (wait.since, wait.count + 1));
        let backoff = backoff(context.rules, count);
        let delay = match (&answer, retry_after) {
            (None, _) => backoff.min(MAX_CONNECT_WAIT),
            (_, Some(asked)) if !asked.is_zero() => asked.min(MAX_RETRY_AFTER),
            _ => backoff,
        };
        // An outage may end during the pause, and the next success would convict this round's events wrongly.
        // A handler that is restarting after a fragile event is the exception, or a killer would never be convicted.
        // Every other round may go on through short pauses, so that a rate limit cannot prevent a verdict.
        let (cursor, long) = (self.cursor(), context.now + delay - since > SHORT_PAUSE);
        if cursor > 0 && (long || !self.round_voided) && (answer.is_some() || !self.queue[cursor - 1].fragile) {
            (self.round, self.round_voided) = (None, true);
        }
        self.not_before = Some(context.now + delay);
        self.wait = Some(Wait { since, count, answer });
    }

    /// A single event has failed.
    fn fail(&mut self, error: CallError, rejected: bool, context: Context<'_>, effects: &mut Effects) {
        let (rules, index) = (context.rules, self.cursor());
        let entry = &mut self.queue[index];
        (entry.attempts, entry.calls) = (entry.attempts.saturating_add(1), entry.calls.saturating_add(1));
        entry.error = Some(error.clone());
        let counts = rejected || self.round.is_some() || entry.attempts >= rules.retry.max_attempts.unsigned_abs();
        if let Some(round) = &mut self.round {
            // After a restart a round can begin before all the suspects have been read again.
            round.among_suspects &= entry.failed;
            if round.among_suspects {
                round.last = round.last.max((2 * index).min(MAX_REACH));
            }
        }
        if counts && !std::mem::replace(&mut entry.failed, true) {
            effects.failure = Some(Failure { part: entry.event.part, sequence: entry.event.sequence, error });
        }

        if rejected && rules.on_failure == OnFailure::DeadLetter {
            effects.condemned.extend(self.queue.remove(index).map(|entry| entry.condemn(Cause::Rejected)));
            if index == 0 {
                return self.move_on();
            }
        } else if let Some(round) = &mut self.round {
            round.cursor += 1;
        } else {
            effects.exhausted = counts && rules.on_failure == OnFailure::Block;
            return self.back_off(context);
        }
        if let Some(round) = self.round.take_if(|round| round.cursor > round.last || round.cursor == self.queue.len()) {
            effects.exhausted = round.cursor > round.last || context.caught_up || context.full;
            self.end_round(context, effects);
        }
    }

    fn end_round(&mut self, context: Context<'_>, effects: &mut Effects) {
        self.round_voided = false;
        if self.queue.len() == 1 {
            let since = *self.lone_since.get_or_insert(context.now);
            if context.caught_up && context.now - since >= LONE_SUSPECT_LIMIT {
                effects.condemned.extend(self.queue.pop_front().map(|entry| entry.condemn(Cause::Abandoned)));
                return self.move_on();
            }
        }
        self.back_off(context);
    }

    fn back_off(&mut self, context: Context<'_>) {
        self.not_before = Some(context.now + backoff(context.rules, self.backoffs));
        self.backoffs = self.backoffs.saturating_add(1);
    }

    /// The next time after `now` at which the lane has something new to do or say.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let named = self.wait.as_ref().map(|wait| wait.since + BUSY_IS_A_STALL_AFTER);
        self.not_before.into_iter().chain(named).filter(|time| *time > now).min()
    }

    pub fn stall(&self, rules: &Delivery, now: Instant) -> Option<Problem> {
        let head = self.queue.front()?;
        let sequence = head.event.sequence;
        if self.crashed {
            return Some(Reason::HandlerCrashed.because(format!(
                "the handler died on event {sequence}; it is retried alone; see the handler's previous log"
            )));
        }
        if let Some(wait) = self.wait.as_ref().filter(|wait| now - wait.since >= BUSY_IS_A_STALL_AFTER) {
            return Some(match &wait.answer {
                Some(answer) => Reason::HandlerBusy
                    .because(format!("the handler asks to wait ({answer}); delivery goes on when it stops asking")),
                None => Reason::HandlerNotListening
                    .because("the handler refuses connections; check its log, and the service type's port"),
            });
        }
        let error = head.error.as_ref().filter(|_| head.failed)?;
        Some(match rules.on_failure {
            OnFailure::Block => Reason::Blocked
                .because(format!("event {sequence} fails ({error}); fix the handler, or pass it with `penstock skip`")),
            OnFailure::DeadLetter => Reason::HandlerFailing.because(format!(
                "event {sequence} fails ({error}); it is retried until it succeeds, or a later event does and it is \
                 dead-lettered; check the handler's downstream"
            )),
        })
    }
}

fn backoff(rules: &Delivery, earlier: u32) -> Duration {
    rules.retry.backoff.get().saturating_mul(1 << earlier.min(30)).min(rules.retry.max_backoff.get())
}
