//! What a lane sends next: a batch, or the next event of a round.

use std::time::Duration;

use super::{Context, InFlight, Lane, Witness};
use crate::rules::delivery::{
    entry::{Crash, Entry},
    round::{End, Extent, Round},
    split::Split,
};

/// The longest back-off of an event that kills the handler, while no other event has come that could judge it.
const KILLER_BACKOFF: Duration = Duration::from_secs(300);

impl Lane {
    /// The entries to send, for a lane that [`Self::may_call`]. `None` if it finds that its round is over, or waits
    /// for its batch to fill.
    pub fn next_call(&mut self, context: &Context) -> Option<impl Iterator<Item = &Entry> + Clone> {
        self.fill.until = None;
        let (first, size) = match self.has_suspect(&context.rules) {
            true => (self.next_in_round(context)?, 1),
            false => (0, self.batch_size(context)?),
        };
        let (strikes_needed, was_cut_off) = (context.strikes_needed, self.queue[first].crash == Crash::Interrupted);
        self.in_flight = Some(InFlight { first, size, began: context.tick, strikes_needed, was_cut_off });
        Some(self.queue.range(first..first + size))
    }

    fn batch_size(&mut self, context: &Context) -> Option<usize> {
        if context.skipping || self.skipping {
            return Some(1);
        }
        let limit = context.batch_limit.min(self.split.next_size().unwrap_or(usize::MAX));
        let (crash, most_bytes, mut bytes) = (self.queue[0].crash, context.rules.batch_bytes(), 0);
        let fits = |entry: &&Entry| {
            bytes += entry.event.body.len();
            let is_fresh = entry.is_untried() && !entry.has_expired(context.time);
            bytes <= most_bytes && is_fresh && entry.crash == crash && crash != Crash::Fragile
        };
        let size = self.queue.iter().take(limit).take_while(fits).count();
        let has_room = size == self.queue.len() && size < limit && bytes < most_bytes && crash == Crash::None;
        let may_grow = has_room && !context.full && !context.has_ended;
        let life =
            self.queue[0].expires.map(|expires| context.time.duration_until(expires).try_into().unwrap_or_default());
        (!may_grow || !self.fill.waits(size, life, context.has_backlog, &context.rules, context.now))
            .then_some(size.max(1))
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

    fn end_round(&mut self, end: End, context: &Context) {
        self.leave_round();
        let is_blind = end == End::OutOfEvents && context.full && !context.caught_up;
        self.last_round = Some(if is_blind { End::TooManySuspects } else { end });
        self.exhausted = end != End::OutOfEvents || context.caught_up || context.full;

        let (oldest, retry) = (&self.queue[0], &context.rules.retry);
        let mut longest = retry.longest().get();
        if oldest.crash == Crash::Fragile && self.has_tried_all(&context.rules) {
            longest = longest.max(KILLER_BACKOFF);
        }
        // Another key's success starts a round only between calls, so a slow suspect leaves long gaps.
        let shortest = if self.isolated && oldest.evidence.passed { 3 * self.last_call_took } else { Duration::ZERO };
        self.pause.back_off_between(shortest, longest, retry, context.now);
    }
}
