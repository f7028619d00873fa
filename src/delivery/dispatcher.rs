//! Delivery of one hub partition, or of several that are merged: the lanes, the pending dead letters, the checkpoints.
//!
//! An event's `part` says which of them it is from.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Call, CallError, Cause, Condemned, Failure, Notes, Outcome,
    lane::{Context, Lane},
    ledger::{Ledger, Resume},
};
use crate::{
    api::{Delivery, EventTime, Ordering, Problem},
    event::{Event, Position},
    eventtime::{Fate, Orderer, Rule, Spill},
};

const PROBE_REST: Duration = Duration::from_secs(60);
const DEFAULT_CONCURRENCY: usize = 16;
/// More than this would only take memory. A round gets more, because it must see past a run of poison.
const READ_AHEAD_BYTES: u64 = 4 << 20;

/// How the probe of a half-open circuit ended on one hub partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeEnd {
    Failed,
    NoBacklog,
}

pub struct Dispatcher {
    rules: Delivery,
    ledgers: Vec<Ledger>,
    /// With event time, it holds events on their way to the lanes.
    pub orderer: Option<Orderer>,
    lanes: Vec<Lane>,
    /// For each key with events in a lane: that lane, and how many.
    keys: HashMap<String, (usize, usize)>,
    /// The key of each of those events, by part and sequence number.
    key_of: HashMap<(usize, i64), String>,
    condemned: VecDeque<Condemned>,
    /// The events in the lanes and among the condemned, and the bytes of their bodies.
    waiting: usize,
    bytes: usize,
    probe: Option<Probe>,
}

struct Probe {
    allowance: u32,
    /// How many more dead letters it may make.
    left: u32,
    /// It has failed, and calls again at this time: the circuit may be waiting for a hub partition that never reports.
    resumes: Option<Instant>,
}

impl Dispatcher {
    /// Resumes from a checkpoint. A probe sends single events, and stops once a round has failed or `probe` events
    /// have been rejected.
    pub fn new(rules: &Delivery, parts: Vec<Resume>, probe: Option<u32>) -> Self {
        let mut rules = rules.clone();
        if probe.is_some() {
            (rules.max_batch_size, rules.ordering) = (1, Ordering::Partition);
        }
        let lanes = match rules.ordering {
            Ordering::Partition => 1,
            Ordering::Key => rules.max_concurrency.map_or(DEFAULT_CONCURRENCY, |count| count.max(1) as usize),
        };
        Self {
            rules,
            ledgers: parts.into_iter().map(Ledger::new).collect(),
            orderer: None,
            lanes: std::iter::repeat_with(Lane::default).take(lanes).collect(),
            keys: HashMap::new(),
            key_of: HashMap::new(),
            condemned: VecDeque::new(),
            waiting: 0,
            bytes: 0,
            probe: probe.map(|allowance| Probe { allowance, left: allowance, resumes: None }),
        }
    }

    pub fn order_by(&mut self, rules: &EventTime, spill: Box<dyn Spill>) {
        let parts = self.ledgers.iter_mut().map(|ledger| (ledger.last_read.sequence, ledger.restored.time.take()));
        self.orderer = Some(Orderer::new(rules, parts, spill));
    }

    /// Every event that arrived before `as_of` has a sequence number up to `tail`.
    pub fn set_tail(&mut self, part: usize, tail: i64, as_of: Timestamp, now: Instant) {
        (self.ledgers[part].tail, self.ledgers[part].tail_as_of) = (Some(tail), Some(as_of));
        self.reach_tail(part);
        self.release(now);
    }

    fn reach_tail(&mut self, part: usize) {
        let ledger = &mut self.ledgers[part];
        if let Some(orderer) = self.orderer.as_mut().filter(|_| ledger.caught_up())
            && let Some(as_of) = ledger.tail_as_of.take()
        {
            orderer.advance(part, as_of);
            orderer.tidy();
        }
    }

    fn caught_up(&self) -> bool {
        self.ledgers.iter().all(Ledger::caught_up)
    }

    /// Nothing can be delivered now. Held events wait for the watermark, not for the handler.
    pub fn is_idle(&self) -> bool {
        self.waiting == 0 && self.caught_up()
    }

    /// It has nothing left but suspects, which only a later event could judge.
    pub fn holds_only_suspects(&self) -> bool {
        let stuck = |lane: &Lane| lane.queue.is_empty() || lane.wants_witness(&self.rules) && !lane.is_calling();
        self.condemned.is_empty() && self.lanes.iter().all(stuck)
    }

    /// For when it holds only suspects, no later event will come, and the hub no longer has them.
    pub fn abandon(&mut self, part: usize) {
        self.condemned.extend(self.lanes.iter_mut().flat_map(|lane| lane.abandon(part)));
    }

    /// For when the hub has lost what came next in that part. Returns whether any of its events are still held.
    pub fn cut_off(&mut self, part: usize, now: Instant) -> bool {
        self.orderer.iter_mut().for_each(|orderer| orderer.cut_off(part));
        self.release(now);
        self.orderer.as_ref().is_some_and(|orderer| orderer.holds(part))
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Whether it would take another event of that part now.
    pub fn wants(&self, part: usize) -> bool {
        self.room() > 0 && self.orderer.as_ref().is_none_or(|orderer| orderer.wants(part))
    }

    /// How many more events the lanes would take, bytes allowing.
    fn room(&self) -> usize {
        let reach: usize = self.lanes.iter().map(Lane::reach).sum();
        let budget = self.rules.max_buffered_bytes;
        let limit = if reach > 0 { budget / 4 } else { READ_AHEAD_BYTES.min(budget / 8) };
        if self.bytes as u64 >= limit && self.waiting() > 1 {
            return 0;
        }
        let per_lane = (2 * self.rules.max_batch_size.unsigned_abs() as usize).max(32);
        (self.lanes.len() * per_lane + reach).saturating_sub(self.waiting())
    }

    pub fn push(&mut self, event: impl Into<Box<Event>>, now: Instant) {
        let mut event = event.into();
        let ledger = &mut self.ledgers[event.part];
        if event.sequence <= ledger.last_read.sequence {
            return;
        }
        let (wanted, part) = (ledger.read(&event), event.part);
        match (event.fault.take(), &mut self.orderer) {
            (Some(fault), orderer) => {
                orderer.iter_mut().for_each(|orderer| orderer.pass_over(&event));
                wanted.then(|| self.refuse(event, Cause::Malformed, fault));
            }
            (None, None) => _ = wanted.then(|| self.enqueue(event, now)),
            (None, Some(orderer)) => {
                let key = if orderer.by_key() { event.key(ledger.key.as_ref()) } else { String::new() };
                let judged = orderer.push(event, &key, !wanted);
                match (judged.refused.filter(|_| wanted), judged.fate) {
                    (Some(event), Fate::DeadLettered(rule, why)) => self.refuse(event, cause(rule), why),
                    (Some(event), _) => self.close(&event),
                    (None, _) => {}
                }
            }
        }
        self.reach_tail(part);
        self.release(now);
    }

    /// The event never reaches the handler.
    fn refuse(&mut self, event: Box<Event>, cause: Cause, message: String) {
        (self.waiting, self.bytes) = (self.waiting + 1, self.bytes + event.body.len());
        let error = Some(CallError { status: None, message });
        self.condemned.push_back(Condemned { event: event.into(), cause, attempts: 0, error });
    }

    /// Moves the events whose turn has come into the lanes, as far as there is room.
    fn release(&mut self, now: Instant) {
        while self.orderer.is_some()
            && self.room() > 0
            && let Some(event) = self.orderer.as_mut().and_then(Orderer::pop)
        {
            self.enqueue(event, now);
        }
    }

    fn enqueue(&mut self, event: Box<Event>, now: Instant) {
        let (part, mut lane) = (event.part, 0);
        if self.lanes.len() > 1 {
            let key = event.key(self.ledgers[part].key.as_ref());
            lane = self.lane_for(&key);
            self.key_of.insert((part, event.sequence), key);
        }
        (self.waiting, self.bytes) = (self.waiting + 1, self.bytes + event.body.len());
        let (ledger, lane) = (&mut self.ledgers[part], &mut self.lanes[lane]);
        lane.parts.extend(ledger.restored.part.take().filter(|size| *size > 0 && lane.queue.is_empty()));
        lane.push(ledger.entry(event), &self.rules, now);
    }

    /// A key keeps its lane while it has unfinished events. A new one goes where it waits least, unless a lane needs
    /// an untried event to judge its suspects.
    fn lane_for(&mut self, key: &str) -> usize {
        if let Some((lane, count)) = self.keys.get_mut(key) {
            *count += 1;
            return *lane;
        }
        let cost = |lane: &Lane| {
            let stuck = lane.queue.front().is_some_and(|head| head.failed);
            (!lane.wants_witness(&self.rules), stuck, lane.queue.len())
        };
        let lane = (0..self.lanes.len()).min_by_key(|index| cost(&self.lanes[*index])).unwrap_or(0);
        self.keys.insert(key.to_owned(), (lane, 1));
        lane
    }

    /// The calls to make now. There are none while a dead letter waits to be written.
    pub fn next_calls(&mut self, now: Instant) -> Vec<Call> {
        if !self.condemned.is_empty() || self.probe.as_ref().and_then(|probe| probe.resumes) > Some(now) {
            return Vec::new();
        }
        let call = |(lane, state): (usize, &mut Lane)| {
            state.next_call(&self.rules, now).map(|(events, alone)| Call { lane, events, alone })
        };
        self.lanes.iter_mut().enumerate().filter_map(call).collect()
    }

    /// The lane's call was never made.
    pub fn withdraw(&mut self, lane: usize) {
        self.lanes[lane].withdraw();
    }

    pub fn finish(&mut self, lane: usize, outcome: Outcome, now: Instant) -> Option<Failure> {
        let context = Context { rules: &self.rules, now, caught_up: self.caught_up(), full: self.room() == 0 };
        let effects = self.lanes[lane].finish(outcome, context);
        if let Some(probe) = self.probe.as_mut().filter(|_| effects.done.is_empty()) {
            probe.left = probe.left.saturating_sub(effects.condemned.len() as u32);
            if effects.exhausted || probe.left == 0 {
                (probe.left, probe.resumes) = (probe.allowance, Some(now + PROBE_REST));
            }
        }
        effects.done.iter().for_each(|event| self.forget(event));
        self.condemned.extend(effects.condemned);
        self.release(now);
        effects.failure
    }

    pub fn next_dead_letter(&self) -> Option<&Condemned> {
        self.condemned.front()
    }

    /// The next dead letter is stored durably.
    pub fn buried(&mut self, now: Instant) {
        if let Some(condemned) = self.condemned.pop_front() {
            self.forget(&condemned.event);
        }
        self.release(now);
    }

    fn forget(&mut self, event: &Event) {
        (self.waiting, self.bytes) = (self.waiting - 1, self.bytes - event.body.len());
        self.close(event);
        if let Some(key) = self.key_of.remove(&(event.part, event.sequence))
            && let Some((_, count)) = self.keys.get_mut(&key)
        {
            *count -= 1;
            if *count == 0 {
                self.keys.remove(&key);
            }
        }
    }

    /// The checkpoint may pass the event.
    fn close(&mut self, event: &Event) {
        self.ledgers[event.part].finish(event.sequence);
        self.orderer.iter_mut().for_each(|orderer| orderer.finished(event.part, event.sequence));
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let rest = self.probe.as_ref().and_then(|probe| probe.resumes).filter(|time| *time > now);
        self.lanes.iter().filter_map(|lane| lane.next_wake(now)).chain(rest).min()
    }

    /// The stall of the oldest event that has one, and that event's part.
    pub fn stall(&self, now: Instant) -> Option<(usize, Problem)> {
        let stalled = |lane: &Lane| {
            let head = &lane.queue.front()?.event;
            Some((head.sequence, (head.part, lane.stall(&self.rules, now)?)))
        };
        let oldest = self.lanes.iter().filter_map(stalled).min_by_key(|(sequence, _)| *sequence);
        oldest.map(|(_, stall)| stall).or_else(|| Some((0, self.orderer.as_ref()?.stall()?)))
    }

    pub fn probe_end(&self) -> Option<ProbeEnd> {
        match self.probe.as_ref()?.resumes {
            _ if self.is_idle() => Some(ProbeEnd::NoBacklog),
            Some(_) if self.condemned.is_empty() => Some(ProbeEnd::Failed),
            _ => None,
        }
    }

    pub fn checkpoint(&self, part: usize) -> (Position, Notes) {
        let entries =
            self.lanes.iter().flat_map(|lane| lane.queue.iter().enumerate().map(|(at, entry)| (entry, at == 0)));
        let (position, mut notes) =
            self.ledgers[part].checkpoint(entries.filter(|(entry, _)| entry.event.part == part));
        let splitting = self.lanes.iter().filter_map(|lane| Some((&lane.queue.front()?.event, *lane.parts.last()?)));
        let oldest = splitting.filter(|(head, _)| head.part == part).min_by_key(|(head, _)| head.sequence);
        notes.part = oldest.map(|(_, size)| size).or(notes.part);
        for Condemned { event, .. } in self.condemned.iter().filter(|c| c.event.part == part && c.attempts > 0) {
            notes.failed.insert(event.sequence..=event.sequence);
        }
        notes.time = self.orderer.as_ref().map(|orderer| orderer.save(part, position.sequence));
        (position, notes)
    }
}

fn cause(rule: Rule) -> Cause {
    match rule {
        Rule::Missing => Cause::NoTime,
        Rule::Early => Cause::Early,
        Rule::Late => Cause::Late,
        Rule::OutOfOrder => Cause::OutOfOrder,
    }
}
