//! One ordered queue with one call at a time: what it sends next, and what the end of a call does to it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    CallEnd, CallError, Cause, Failure, Outcome,
    entry::{Crash, Entry, SuspectFailure, Tick},
    pause::Pause,
    round::{End, Extent, Round},
    split::Split,
};
use crate::api::{Delivery, OnFailure};

/// A batch stops growing at this many body bytes, which common HTTP servers still accept.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// The longest back-off of an event that kills the handler, while no other event has come that could judge it.
const KILLER_BACKOFF: Duration = Duration::from_secs(300);

/// What a lane is told of its surroundings.
pub struct Context {
    pub rules: Delivery,
    pub now: Instant,
    pub tick: Tick,
    pub batch_limit: usize,
    pub strikes_needed: u32,
    /// The last call to end, in any lane, succeeded.
    pub last_succeeded: bool,
    /// The hub has nothing that has not been read.
    pub caught_up: bool,
    /// No more events can be held.
    pub full: bool,
    /// How many events wait, in all lanes, that no success has passed.
    pub unpassed: usize,
    /// Only one event waits, in all lanes.
    pub lone: bool,
    /// Some lane has events, and is not failing.
    pub others_flow: bool,
    pub failing_lanes: usize,
    /// Failing keys' events take most of the memory that they may.
    pub crowded: bool,
    pub probing: bool,
    /// Someone has asked for events to be dead-lettered until one succeeds.
    pub skipping: bool,
}

/// A call that succeeded.
#[derive(Clone, Copy)]
pub struct Success {
    pub began: Tick,
    /// The place of its last event.
    pub place: u64,
    /// Its events had failed, and so that was chance or an outage.
    pub had_failed: bool,
    /// A suspect has succeeded, and what went ahead of it comes again.
    pub was_suspect: bool,
}

/// What has changed in a lane.
#[derive(Default)]
pub struct Effects {
    pub done: Vec<Entry>,
    pub condemned: Vec<(Entry, Cause)>,
    pub failure: Option<Failure>,
    pub success: Option<Success>,
}

#[derive(Clone, Copy)]
struct InFlight {
    first: usize,
    size: usize,
    began: Tick,
    strikes_needed: u32,
}

/// Whose success has sent a lane back to its oldest suspect.
#[derive(Clone, Copy, PartialEq)]
enum Witness {
    Own,
    OtherKey,
}

#[derive(Default)]
pub struct Lane {
    pub queue: VecDeque<Entry>,
    /// Of the bodies in the queue.
    pub bytes: usize,
    /// It holds the events of one key, which has failed.
    pub isolated: bool,
    pub split: Split,
    pub pause: Pause,
    round: Option<Round>,
    /// How the last round ended, unless there has been a success since.
    pub last_round: Option<End>,
    witness: Option<Witness>,
    in_flight: Option<InFlight>,
    last_call_took: Duration,
    /// Some entry may have attempts, or be ahead.
    has_history: bool,
    /// The handler died in the last call.
    pub crashed: bool,
    /// What the handler's health check said against itself after the last failure.
    pub unhealthy: Option<String>,
    /// It has tried all that a probe would.
    pub exhausted: bool,
}

impl Lane {
    pub fn isolated() -> Self {
        Self { isolated: true, ..Self::default() }
    }

    pub fn push(&mut self, entry: Entry, rules: &Delivery, now: Instant) {
        if self.has_tried_all(rules) && self.unpassed(rules) <= 1 {
            // This event can tell poison from an outage; it need not sit out the longest back-off.
            self.pause.end_by(now + rules.retry.backoff.get());
        }
        self.has_history |= !entry.is_untried();
        self.bytes += entry.event.body.len();
        self.queue.push_back(entry);
    }

    fn remove(&mut self, index: usize) -> Option<Entry> {
        self.queue.remove(index).inspect(|entry| self.bytes -= entry.event.body.len())
    }

    /// Takes out the entries that pass the test. No call may be under way.
    pub fn extract(&mut self, test: impl Fn(&Entry) -> bool) -> VecDeque<Entry> {
        let (taken, kept): (VecDeque<_>, _) = std::mem::take(&mut self.queue).into_iter().partition(test);
        self.bytes -= taken.iter().map(|entry| entry.event.body.len()).sum::<usize>();
        (self.queue, self.split) = (kept, Split::default());
        self.leave_round();
        taken
    }

    pub fn is_calling(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Its oldest event has failed alone.
    pub fn is_failing(&self) -> bool {
        self.queue.front().is_some_and(|oldest| oldest.attempts > 0)
    }

    fn has_suspect(&self, rules: &Delivery) -> bool {
        self.queue.front().is_some_and(|oldest| oldest.is_suspect(rules))
    }

    /// The events at the front that have failed or gone ahead.
    pub fn tried(&self) -> impl Iterator<Item = &Entry> {
        self.queue.iter().take_while(|entry| !entry.is_untried())
    }

    /// It holds only suspects and what has gone ahead of them, so that no round can add a strike.
    pub fn has_tried_all(&self, rules: &Delivery) -> bool {
        self.has_suspect(rules) && self.queue.iter().rev().all(|entry| entry.ahead || entry.is_suspect(rules))
    }

    /// Only a success in another lane would set it going before its back-off ends.
    pub fn waits_for_a_success(&self, rules: &Delivery) -> bool {
        self.has_suspect(rules) && self.round.is_none() && self.witness.is_none()
    }

    /// How many of its events no success has passed. Only those may be waiting for an outage to end.
    pub fn unpassed(&self, rules: &Delivery) -> usize {
        if !self.queue.front().is_some_and(|oldest| oldest.evidence.passed && oldest.is_suspect(rules)) {
            return self.queue.len();
        }
        let last_ahead = self.tried().enumerate().filter(|(_, entry)| entry.ahead).last();
        // If none of its own has, another key's has, and then the key as a whole is what fails.
        last_ahead.map_or(0, |(index, _)| self.queue.len() - index - 1)
    }

    pub fn is_in_a_round(&self) -> bool {
        self.round.is_some()
    }

    pub fn may_call(&self, context: &Context) -> bool {
        let is_resting = context.probing && self.exhausted || !self.pause.is_over(context.now);
        !is_resting && !self.is_calling() && self.queue.front().is_some_and(|oldest| !oldest.ahead)
    }

    /// The entries to send, for a lane that [`Self::may_call`]. `None` if it finds that its round is over.
    pub fn next_call(&mut self, context: &Context) -> Option<impl Iterator<Item = &Entry> + Clone> {
        let (first, size) = match self.has_suspect(&context.rules) {
            true => (self.next_in_round(context)?, 1),
            false => (0, self.batch_size(context)),
        };
        self.in_flight = Some(InFlight { first, size, began: context.tick, strikes_needed: context.strikes_needed });
        Some(self.queue.range(first..first + size))
    }

    fn batch_size(&self, context: &Context) -> usize {
        let limit = context.batch_limit.min(self.split.next_size().unwrap_or(usize::MAX));
        let (crash, mut bytes) = (self.queue[0].crash, 0);
        let fits = |entry: &&Entry| {
            bytes += entry.event.body.len();
            bytes <= MAX_BATCH_BYTES && entry.is_untried() && entry.crash == crash && crash != Crash::Fragile
        };
        self.queue.iter().take(limit).take_while(fits).count().max(1)
    }

    fn next_in_round(&mut self, context: &Context) -> Option<usize> {
        let round = self.round.take().unwrap_or_else(|| self.begin_round(context));
        let next = round.next(&self.queue, &context.rules, context.now);
        self.round = Some(round);
        next.map_err(|end| self.end_round(end, context)).ok()
    }

    fn begin_round(&mut self, context: &Context) -> Round {
        let witness = self.witness.take();
        // In an outage every key fails. The more do, the longer each waits before it tries its later events.
        let has_waited = 1 << self.pause.backoffs.min(30) >= context.failing_lanes;
        let extent = match witness {
            _ if !self.isolated || context.probing => Extent::Further,
            _ if context.crowded && self.queue[0].evidence.passed => Extent::Bulk,
            _ if context.others_flow => Extent::OldestOnly,
            Some(Witness::Own) => Extent::Further,
            None if has_waited || self.tried().any(|entry| entry.ahead) => Extent::Further,
            _ => Extent::OldestOnly,
        };
        self.split = Split::default();
        let after_success = witness.is_some_and(|witness| witness == Witness::Own || context.last_succeeded);
        Round::new(extent, after_success, context.now)
    }

    fn leave_round(&mut self) {
        self.round = None;
        self.queue.iter_mut().take_while(|entry| !entry.is_untried()).for_each(|it| it.failed_in_this_round = false);
    }

    fn end_round(&mut self, end: End, context: &Context) {
        self.leave_round();
        let is_blind = end == End::OutOfEvents && context.full && !context.caught_up;
        self.last_round = Some(if is_blind { End::TooManySuspects } else { end });
        self.exhausted = end != End::OutOfEvents || context.caught_up || context.full;

        let (oldest, retry) = (&self.queue[0], &context.rules.retry);
        let mut longest = retry.max_backoff.get();
        if oldest.crash == Crash::Fragile && self.has_tried_all(&context.rules) {
            longest = longest.max(KILLER_BACKOFF);
        }
        // Another key's success starts a round only between calls, so a slow suspect leaves long gaps.
        let shortest = if self.isolated && oldest.evidence.passed { 3 * self.last_call_took } else { Duration::ZERO };
        self.pause.back_off_between(shortest, longest, retry, context.now);
    }

    /// The call was never made.
    pub fn withdraw(&mut self) {
        self.in_flight = None;
    }

    pub fn call_size(&self) -> usize {
        self.in_flight.map_or(0, |call| call.size)
    }

    /// The call under way has the handler to itself.
    pub fn call_is_alone(&self) -> bool {
        self.in_flight.is_some_and(|call| self.queue[call.first].crash != Crash::None)
    }

    pub fn finish(&mut self, end: CallEnd, context: &Context) -> Effects {
        let (mut effects, was_alone) = (Effects::default(), self.call_is_alone());
        let Some(call) = self.in_flight.take() else { return effects };
        let (retry, lost) = (&context.rules.retry, matches!(end.outcome, Outcome::Lost(_)));
        if end.outcome.verdict().is_some() {
            self.pause.handler_is_back();
            (self.crashed, self.last_call_took) = (lost, end.took);
            let crash = match (lost, was_alone) {
                (false, _) => Crash::None,
                (true, false) => Crash::Interrupted,
                (true, true) => Crash::Fragile,
            };
            self.queue.range_mut(call.first..call.first + call.size).for_each(|entry| entry.crash = crash);
        }
        match end.outcome {
            Outcome::Done => self.succeed(call, context, &mut effects),
            Outcome::Busy(answer, retry_after) => {
                self.queue[call.first].evidence.stop_the_clock();
                self.pause.wait_for_handler(Some(answer), retry_after, retry, context.now);
            }
            Outcome::NotListening => self.pause.wait_for_handler(None, None, retry, context.now),
            Outcome::Lost(_) if !was_alone || call.size > 1 => {}
            _ if call.size > 1 => self.split.batch_failed(call.size),
            Outcome::Rejected(error) => self.fail(call, error, true, context, &mut effects),
            Outcome::Failed(error) | Outcome::TimedOut(error) | Outcome::Lost(error) => {
                if lost {
                    self.clear_the_others_of_its_batch();
                }
                self.unhealthy = end.unhealthy;
                self.fail(call, error, false, context, &mut effects);
            }
        }
        effects
    }

    /// One event has killed the handler by itself, which explains what happened to its batch.
    fn clear_the_others_of_its_batch(&mut self) {
        let others = self.queue.iter_mut().skip(1).take_while(|entry| entry.crash != Crash::None);
        others.filter(|entry| entry.attempts == 0).for_each(|entry| entry.crash = Crash::None);
    }

    fn succeed(&mut self, InFlight { first, size, began, .. }: InFlight, context: &Context, effects: &mut Effects) {
        let entry = &self.queue[first];
        effects.success = Some(Success {
            began,
            place: self.queue[first + size - 1].place,
            had_failed: self.split.succeeded(size) || entry.attempts > 0,
            was_suspect: entry.is_suspect(&context.rules) || entry.counted,
        });
        self.last_round = None;
        if first > 0 {
            return self.go_ahead(first, began);
        }
        effects.done.extend(self.queue.drain(..size));
        self.bytes -= effects.done.iter().map(|entry| entry.event.body.len()).sum::<usize>();
        if std::mem::take(&mut self.has_history) {
            self.queue.iter_mut().for_each(Entry::start_afresh);
        }
        (self.round, self.witness, self.unhealthy, self.pause) = (None, None, None, Pause::default());
    }

    /// An event has succeeded ahead of the oldest suspect.
    fn go_ahead(&mut self, index: usize, began: Tick) {
        for earlier in self.queue.range_mut(..index).filter(|entry| !entry.ahead) {
            earlier.evidence.passed = true;
            // A slow round skips suspects, and those might have succeeded too.
            if earlier.failed_in_this_round {
                earlier.evidence.add_strike(began);
            }
        }
        self.leave_round();
        self.queue.range_mut(index..).filter(|entry| entry.ahead).for_each(Entry::start_afresh);
        self.queue[index].start_afresh();
        (self.queue[index].ahead, self.witness) = (true, Some(Witness::Own));
        if self.unhealthy.is_none() {
            self.pause = Pause::default();
        }
    }

    /// A call in another lane has succeeded.
    pub fn hear_of(&mut self, success: &Success, context: &Context) {
        (self.exhausted, self.crashed) = (false, false);
        if !self.is_failing() {
            self.pause.backoffs = 0;
            return self.pause.end_by(context.now);
        }
        let earlier = self.queue.iter_mut().take_while(|entry| !entry.is_untried() && entry.place < success.place);
        for (index, entry) in earlier.enumerate().filter(|(_, entry)| !entry.ahead) {
            entry.evidence.passed = true;
            // Only the oldest is called straight after the success. The rest wait their turn, if memory allows.
            if index == 0 || context.crowded {
                entry.evidence.add_strike(success.began);
            }
        }
        if !self.has_suspect(&context.rules) || self.unhealthy.is_some() {
            return;
        }
        match &mut self.round {
            Some(round) if round.extent == Extent::Bulk || round.after_success => {}
            Some(round) => round.cut_short(),
            None => {
                self.witness.get_or_insert(Witness::OtherKey);
                self.pause.backoffs = 0;
                self.pause.end_by(context.now);
            }
        }
    }

    /// A single event has failed.
    fn fail(&mut self, call: InFlight, error: CallError, rejected: bool, context: &Context, effects: &mut Effects) {
        let (rules, index) = (&context.rules, call.first);
        // While other keys succeed, a failing key counts by its oldest event, and cannot open the circuit with the rest.
        let is_excused = index > 0 && self.isolated && !context.crowded && self.unpassed(rules) == 0;
        let entry = &mut self.queue[index];
        let was_suspect = entry.is_suspect(rules);
        (entry.attempts, entry.calls) = (entry.attempts.saturating_add(1), entry.calls.saturating_add(1));
        entry.error = Some(error.clone());
        self.has_history = true;
        self.split.explained();

        let is_spent = rejected || entry.attempts >= rules.retry.max_attempts.unsigned_abs();
        if is_spent && !context.skipping && (rejected || !is_excused) && !std::mem::replace(&mut entry.counted, true) {
            effects.failure = Some(Failure { part: entry.event.part, sequence: entry.event.sequence, error });
        }
        if context.skipping || rejected && rules.on_failure == OnFailure::DeadLetter {
            return self.condemn(index, if context.skipping { Cause::Skipped } else { Cause::Rejected }, effects);
        }

        let Some(round) = &mut self.round else {
            self.exhausted = is_spent && rules.on_failure == OnFailure::Block;
            return self.pause.back_off(&rules.retry, context.now);
        };
        if was_suspect {
            let nothing_comes = (context.caught_up || context.full) && context.unpassed <= 1;
            entry.evidence.add_failure(&SuspectFailure {
                tick: context.tick,
                now: context.now,
                straight_after_success: round.after_success,
                healthy: self.unhealthy.is_none(),
                unjudged: nothing_comes && (entry.evidence.passed || context.lone),
                strikes_needed: call.strikes_needed,
            });
        }
        if is_spent {
            entry.failed_in_this_round = true;
            round.pass(index, !was_suspect);
        }
        if round.after_success && self.unhealthy.is_some() {
            // Events that need no downstream would otherwise keep the rounds going with no back-off.
            round.cut_short();
        }
    }

    fn condemn(&mut self, index: usize, cause: Cause, effects: &mut Effects) {
        effects.condemned.extend(self.remove(index).map(|entry| (entry, cause)));
        if index == 0 {
            self.leave_round();
            self.split.advance(1);
            (self.last_round, self.pause, self.crashed) = (None, Pause::default(), false);
        }
    }

    /// Lets go of what is decided at the front. What went ahead of a suspect is done only when the suspect's dead letter
    /// is stored: after a crash before that, the suspect might yet succeed.
    pub fn settle(&mut self, letters_are_stored: bool, context: &Context, effects: &mut Effects) {
        while let Some(oldest) = self.queue.front().filter(|_| !self.is_calling()) {
            if oldest.ahead && letters_are_stored && effects.condemned.is_empty() {
                effects.done.extend(self.remove(0));
            } else if let Some(cause) = oldest.evidence.verdict(context.strikes_needed) {
                self.condemn(0, cause, effects);
                if self.isolated && self.queue.front().is_some_and(Entry::is_untried) {
                    self.split = Split::starting_with(1);
                }
            } else {
                break;
            }
        }
        if !self.has_suspect(&context.rules) && !self.queue.front().is_some_and(|oldest| oldest.ahead) {
            self.witness = None;
        }
    }
}
