//! Delivery of one hub partition: its lanes, its pending dead letters, and its checkpoint.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Call, Condemned, Failure, Notes, Outcome,
    lane::{Context, Entry, Lane},
};
use crate::{
    api::{Delivery, KeySource, Ordering, Problem},
    event::{Event, Position},
};

const PROBE_REST: Duration = Duration::from_secs(60);
const DEFAULT_CONCURRENCY: usize = 16;
/// Body bytes held per hub partition. Rounds get more, because they must see past a run of poison.
const READ_AHEAD_BYTES: usize = 4 << 20;
const ROUND_BYTES: usize = 64 << 20;

/// How the probe of a half-open circuit ended on one hub partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeEnd {
    Failed,
    NoBacklog,
}

struct Unfinished {
    /// The position that a checkpoint takes while this is the oldest unfinished event.
    before: Position,
    key: Option<String>,
}

pub struct Dispatcher {
    rules: Delivery,
    key_source: Option<KeySource>,
    lanes: Vec<Lane>,
    /// For each key with unfinished events: its lane, and how many.
    keys: HashMap<String, (usize, usize)>,
    unfinished: BTreeMap<i64, Unfinished>,
    bytes: usize,
    condemned: VecDeque<Condemned>,
    last_read: Position,
    /// The hub's last sequence number, when last asked.
    tail: Option<i64>,
    restored: Notes,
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
    pub fn new(rules: &Delivery, key: Option<&KeySource>, from: Position, notes: Notes, probe: Option<u32>) -> Self {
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
            key_source: key.cloned(),
            lanes: std::iter::repeat_with(Lane::default).take(lanes).collect(),
            keys: HashMap::new(),
            unfinished: BTreeMap::new(),
            bytes: 0,
            condemned: VecDeque::new(),
            last_read: from,
            tail: None,
            restored: notes,
            probe: probe.map(|allowance| Probe { allowance, left: allowance, resumes: None }),
        }
    }

    pub fn set_tail(&mut self, sequence: i64) {
        self.tail = Some(sequence);
    }

    fn caught_up(&self) -> bool {
        self.tail.is_some_and(|tail| self.last_read.sequence >= tail)
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty() && self.caught_up()
    }

    /// It has nothing left but suspects, which only a later event could judge.
    pub fn holds_only_suspects(&self) -> bool {
        let stuck = |lane: &Lane| lane.queue.is_empty() || lane.wants_witness(&self.rules) && !lane.is_calling();
        self.condemned.is_empty() && self.lanes.iter().all(stuck)
    }

    /// For when it holds only suspects, no later event will come, and the hub no longer has them.
    pub fn abandon(&mut self) {
        self.condemned.extend(self.lanes.iter_mut().flat_map(Lane::abandon));
    }

    pub fn waiting(&self) -> usize {
        self.unfinished.len()
    }

    /// How many more events it would take now, bytes allowing.
    pub fn room(&self) -> usize {
        let reach: usize = self.lanes.iter().map(Lane::reach).sum();
        if self.bytes >= if reach > 0 { ROUND_BYTES } else { READ_AHEAD_BYTES } && self.waiting() > 1 {
            return 0;
        }
        let per_lane = (2 * self.rules.max_batch_size.unsigned_abs() as usize).max(32);
        (self.lanes.len() * per_lane + reach).saturating_sub(self.waiting())
    }

    pub fn push(&mut self, event: Event, now: Instant) {
        let sequence = event.sequence;
        if sequence <= self.last_read.sequence {
            return;
        }
        let mut before = std::mem::replace(&mut self.last_read, event.position());
        if before.is_start() {
            before.enqueued = Some(event.enqueued);
        }
        if self.restored.done.contains(sequence) {
            return;
        }
        let key = (self.lanes.len() > 1).then(|| event.key(self.key_source.as_ref()));
        let lane = key.as_ref().map_or(0, |key| self.lane_for(key));
        let attempts = self.restored.attempts.get(&sequence).copied().unwrap_or(0);
        let failed = self.restored.failed.contains(sequence);
        self.bytes += event.body.len();
        let entry = Entry {
            event: Arc::new(event),
            attempts,
            calls: self.restored.calls.take_if(|_| failed).unwrap_or(attempts),
            failed,
            fragile: self.restored.fragile.contains(sequence),
            error: self.restored.error.take_if(|_| failed),
        };
        self.unfinished.insert(sequence, Unfinished { before, key });
        self.lanes[lane].parts.extend(self.restored.part.take().filter(|size| *size > 0));
        self.lanes[lane].push(entry, &self.rules, now);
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
        effects.failure
    }

    pub fn next_dead_letter(&self) -> Option<&Condemned> {
        self.condemned.front()
    }

    /// The next dead letter is stored durably.
    pub fn buried(&mut self) {
        if let Some(condemned) = self.condemned.pop_front() {
            self.forget(&condemned.event);
        }
    }

    fn forget(&mut self, event: &Event) {
        self.bytes -= event.body.len();
        if let Some(key) = self.unfinished.remove(&event.sequence).and_then(|unfinished| unfinished.key)
            && let Some((_, count)) = self.keys.get_mut(&key)
        {
            *count -= 1;
            if *count == 0 {
                self.keys.remove(&key);
            }
        }
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let rest = self.probe.as_ref().and_then(|probe| probe.resumes).filter(|time| *time > now);
        self.lanes.iter().filter_map(|lane| lane.next_wake(now)).chain(rest).min()
    }

    /// The stall of the oldest event that has one.
    pub fn stall(&self, now: Instant) -> Option<Problem> {
        let stalled = |lane: &Lane| Some((lane.queue.front()?.event.sequence, lane.stall(&self.rules, now)?));
        self.lanes.iter().filter_map(stalled).min_by_key(|(sequence, _)| *sequence).map(|(_, problem)| problem)
    }

    pub fn probe_end(&self) -> Option<ProbeEnd> {
        match self.probe.as_ref()?.resumes {
            _ if self.is_idle() => Some(ProbeEnd::NoBacklog),
            Some(_) if self.condemned.is_empty() => Some(ProbeEnd::Failed),
            _ => None,
        }
    }

    /// The position just behind the oldest unfinished event, and what is known beyond it.
    pub fn checkpoint(&self) -> (Position, Notes) {
        let mut notes = self.restored.after(self.last_read.sequence);
        let Some((oldest, first)) = self.unfinished.first_key_value() else { return (self.last_read.clone(), notes) };
        let ends = self.unfinished.keys().skip(1).map(|next| next - 1).chain([self.last_read.sequence]);
        for (sequence, end) in self.unfinished.keys().zip(ends) {
            notes.done.insert(sequence.saturating_add(1)..=end);
        }
        for entry in self.lanes.iter().flat_map(|lane| &lane.queue) {
            let sequence = entry.event.sequence;
            if entry.failed {
                notes.failed.insert(sequence..=sequence);
                if sequence == *oldest {
                    (notes.error, notes.calls) = (entry.error.clone(), Some(entry.calls));
                }
            }
            if entry.fragile {
                notes.fragile.insert(sequence..=sequence);
            }
            if entry.attempts > 0 && (entry.fragile || sequence == *oldest) {
                notes.attempts.insert(sequence, entry.attempts);
            }
        }
        let holds_oldest = |lane: &&Lane| lane.queue.front().is_some_and(|head| head.event.sequence == *oldest);
        notes.part = self.lanes.iter().find(holds_oldest).and_then(|lane| lane.parts.last().copied());
        for condemned in &self.condemned {
            notes.failed.insert(condemned.event.sequence..=condemned.event.sequence);
        }
        (first.before.clone(), notes)
    }
}
