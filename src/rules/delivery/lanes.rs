//! A dispatcher's lanes: which one an event joins, whose turn it is to call, and how much they may hold.
//!
//! Under `ordering: Key`, keys share a fixed number of lanes. A key that fails moves to a lane of its own, so that it
//! holds up no other.

use std::{collections::HashMap, time::Instant};

use super::{
    Call,
    entry::{Crash, Entry},
    lane::{Context, Lane},
    round::MAX_SUSPECTS,
};
use crate::api::{Delivery, OnFailure};

/// More than this would only take memory, unless batches are larger.
const READ_AHEAD_BYTES: usize = 4 << 20;
/// Roughly what an event takes in memory beside its body.
const EVENT_OVERHEAD: usize = 512;
/// A suspect and the four successes that convict it are held, however large they are.
const ALWAYS_HELD: usize = 5;

#[derive(Clone, Copy, Default)]
struct Load {
    events: usize,
    bytes: usize,
}

impl Load {
    fn add(&mut self, events: usize, bytes: usize) {
        (self.events, self.bytes) = (self.events + events, self.bytes + bytes);
    }

    fn memory(self) -> u64 {
        (self.bytes + self.events * EVENT_OVERHEAD) as u64
    }
}

/// What the lanes hold, in sum.
#[derive(Default)]
pub struct Census {
    /// On their way to the handler.
    flowing: Load,
    /// Suspects, and what has gone ahead of them.
    tried: Load,
    /// In the lanes of keys that have failed.
    isolated: Load,
    pub unpassed: usize,
    pub failing_lanes: usize,
    pub others_flow: bool,
}

impl Census {
    pub fn has_suspects(&self) -> bool {
        self.tried.events + self.isolated.events > 0
    }

    pub fn events(&self) -> usize {
        self.flowing.events + self.tried.events + self.isolated.events
    }

    pub fn memory(&self) -> u64 {
        self.flowing.memory() + self.tried.memory() + self.isolated.memory()
    }

    pub fn is_crowded(&self, rules: &Delivery) -> bool {
        rules.on_failure == OnFailure::DeadLetter && self.isolated.memory() >= rules.max_buffered_bytes.0 / 16 * 3
    }
}

/// Of bodies, while nothing fails.
pub fn read_ahead(rules: &Delivery) -> usize {
    READ_AHEAD_BYTES.max(rules.batch_bytes().saturating_mul(2)).min(rules.max_buffered_bytes.0 as usize / 8)
}

pub struct Lanes {
    /// The shared ones, and then the isolated ones. An index stays good for as long as its lane has events.
    pub all: Vec<Lane>,
    /// How many are shared, and so how many calls may be under way.
    shared: usize,
    /// For each key with events in a lane: that lane, and how many.
    keys: HashMap<String, (usize, usize)>,
    /// Where the search for a lane that flows goes on.
    turn: usize,
    failing_first: bool,
    /// Since the probe began.
    newly_isolated: usize,
}

impl Lanes {
    pub fn new(shared: usize) -> Self {
        let all = std::iter::repeat_with(Lane::default).take(shared).collect();
        Self { all, shared, keys: HashMap::new(), turn: 0, failing_first: true, newly_isolated: 0 }
    }

    pub fn census(&self, rules: &Delivery) -> Census {
        let mut census = Census::default();
        for lane in self.all.iter().filter(|lane| !lane.queue.is_empty()) {
            if lane.isolated {
                census.isolated.add(lane.queue.len(), lane.bytes);
            } else {
                let mut tried = Load::default();
                lane.tried().for_each(|entry| tried.add(1, entry.event.body.len()));
                census.tried.add(tried.events, tried.bytes);
                census.flowing.add(lane.queue.len() - tried.events, lane.bytes - tried.bytes);
            }
            census.tried.add(0, lane.emitted_bytes());
            census.unpassed += lane.unpassed(rules);
            census.failing_lanes += usize::from(lane.is_failing());
            census.others_flow |= !lane.is_failing();
        }
        census
    }

    /// Whether they would take another event, if a lane with small batches may hold `extra` more.
    pub fn have_room(&self, census: &Census, rules: &Delivery, extra: usize) -> bool {
        let flowing = census.flowing;
        let (budget, per_lane) =
            (rules.max_buffered_bytes.0, (2 * rules.max_batch_size.unsigned_abs() as usize).max(32 + extra));
        if flowing.events >= self.shared * per_lane || flowing.events > 1 && flowing.bytes >= read_ahead(rules) {
            return false;
        }
        if !census.has_suspects() {
            return true;
        }
        if census.memory() >= budget / 4 {
            return flowing.events == 0 && census.events() < ALWAYS_HELD;
        }
        if !census.is_crowded(rules) {
            return true;
        }
        // What memory is left goes to the events whose successes convict the largest backlog.
        let largest = self.all[self.shared..].iter().max_by_key(|lane| lane.bytes + lane.queue.len() * EVENT_OVERHEAD);
        flowing.events == 0 && largest.is_some_and(|lane| lane.waits_for_a_success(rules))
    }

    /// Returns the lane that it has joined. A key keeps its lane while it has events there.
    pub fn push(&mut self, entry: Entry, rules: &Delivery, now: Instant) -> usize {
        let index = match entry.key.as_ref().map(|key| (key, self.keys.get_mut(key))) {
            None => 0,
            Some((_, Some((index, count)))) => {
                *count += 1;
                *index
            }
            Some((key, None)) => {
                let own = if entry.is_untried() { None } else { self.open_isolated() };
                let index = own.unwrap_or_else(|| self.shortest_shared());
                self.keys.insert(key.clone(), (index, 1));
                index
            }
        };
        self.all[index].push(entry, rules, now);
        index
    }

    fn shortest_shared(&self) -> usize {
        (0..self.shared).min_by_key(|index| (self.all[*index].is_failing(), self.all[*index].queue.len())).unwrap_or(0)
    }

    /// `None` if too many keys fail. Further ones stay in the shared lanes.
    fn open_isolated(&mut self) -> Option<usize> {
        let index = (self.shared..self.all.len()).find(|index| self.all[*index].queue.is_empty());
        let index = index.or((self.all.len() < self.shared + MAX_SUSPECTS).then_some(self.all.len()))?;
        self.all.resize_with(self.all.len().max(index + 1), Lane::default);
        self.all[index] = Lane::isolated();
        Some(index)
    }

    /// If a shared lane's oldest event has failed, moves its key to a lane of its own. The shared lane keeps its
    /// back-off until something succeeds, so that an outage does not run through all the keys at once.
    pub fn isolate(&mut self, index: usize, context: &Context) {
        let lane = &self.all[index];
        let oldest = lane.queue.front().filter(|_| !lane.isolated && lane.is_failing());
        let Some(key) = oldest.and_then(|oldest| oldest.key.clone()) else { return };
        let Some(own) = self.open_isolated() else { return };
        let lane = &mut self.all[index];
        let entries = lane.extract(|entry| entry.key.as_ref() == Some(&key));
        let (crashed, unhealthy) = (std::mem::take(&mut lane.crashed), lane.unhealthy.take());
        let exhausted = std::mem::take(&mut lane.exhausted);
        if context.probing {
            // Like a round, a probe tries about as many new keys as had failed before.
            self.newly_isolated += 1;
            lane.exhausted = 2 * self.newly_isolated > context.failing_lanes;
            lane.pause.end_by(context.now);
        }

        self.keys.insert(key, (own, entries.len()));
        let lane = &mut self.all[own];
        entries.into_iter().for_each(|entry| lane.push(entry, &context.rules, context.now));
        (lane.crashed, lane.unhealthy, lane.exhausted) = (crashed, unhealthy, exhausted);
        lane.pause.back_off(&context.rules.retry, context.now);
    }

    /// The entry has left its lane.
    pub fn forget(&mut self, entry: &Entry) {
        let Some((key, (_, count))) = entry.key.as_ref().and_then(|key| Some((key, self.keys.get_mut(key)?))) else {
            return;
        };
        *count -= 1;
        if *count == 0 {
            self.keys.remove(key);
        }
    }

    /// Failing lanes get half of the calls at most, and take turns with the others where there is only one.
    pub fn next_calls(&mut self, context: &Context) -> Vec<Call> {
        while self.all.pop_if(|lane| lane.isolated && lane.queue.is_empty()).is_some() {}
        let calling = self.all.iter().filter(|lane| lane.is_calling());
        let mut free = self.shared.saturating_sub(calling.clone().count());
        let free_for_failing = self.shared.div_ceil(2).saturating_sub(calling.filter(|lane| lane.is_failing()).count());

        let mut calls = Vec::new();
        for failing in [self.failing_first, !self.failing_first] {
            let enough = calls.len() + if failing { free_for_failing.min(free) } else { free };
            for index in if calls.len() < enough { self.in_turn(failing, context) } else { Vec::new() } {
                let Some(entries) = self.all[index].next_call(context) else { continue };
                calls.push(Call {
                    lane: index,
                    states: None,
                    alone: entries.clone().take(1).any(|entry| entry.crash != Crash::None),
                    is_suspect: entries.clone().take(1).any(|entry| entry.is_suspect(&context.rules)),
                    retries: entries.clone().next().map_or(0, |entry| entry.calls),
                    events: entries.map(|entry| entry.event.clone()).collect(),
                });
                (free, self.failing_first) = (free - 1, !failing);
                self.turn = if failing { self.turn } else { index + 1 };
                if calls.len() == enough {
                    break;
                }
            }
        }
        calls
    }

    /// The lanes that may call, first the one whose turn it is. Among failing ones that is a round under way, and then
    /// the event with the fewest calls: the checkpoint keeps those, so short probes do not all try the same few keys.
    fn in_turn(&self, failing: bool, context: &Context) -> Vec<usize> {
        let count = self.all.len();
        let is_ready = |index: &usize| self.all[*index].is_failing() == failing && self.all[*index].may_call(context);
        let mut ready: Vec<_> = (self.turn..self.turn + count).map(|index| index % count).filter(is_ready).collect();
        if failing {
            ready.sort_by_key(|index| (!self.all[*index].is_in_a_round(), self.all[*index].queue[0].calls));
        }
        ready
    }

    /// Whether a probe has tried all that it would. `more_may_come` if there is room for events that the hub has.
    pub fn are_exhausted(&self, more_may_come: bool) -> bool {
        let first = &self.all[0];
        let has_tried_enough_keys = first.exhausted || first.queue.is_empty() && !more_may_come;
        let mut busy = self.all.iter().filter(|lane| !lane.queue.is_empty()).peekable();
        has_tried_enough_keys && busy.peek().is_some() && busy.all(|lane| lane.exhausted)
    }

    pub fn begin_probe_again(&mut self) {
        self.newly_isolated = 0;
        self.all.iter_mut().for_each(|lane| lane.exhausted = false);
    }
}
