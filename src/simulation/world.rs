//! The simulated parts. Time is in milliseconds, and jumps to the next thing that happens.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::history::Fact;
use crate::{
    api::{CircuitSpec, CircuitState, CircuitStatus, CircuitView, Delivery, FailureRecord, HubPartition, Ordering},
    circuit::{self, Breaker, Evidence, Mode},
    delivery::{Call, CallError, Cause, Dispatcher, Notes, Outcome, Resume},
    event::{Event, Position},
    store::checkpoint::{Checkpoint, Claim},
};

const SERVICE: &str = "service";
const CALL_TIME: u64 = 5;
const CHECKPOINT_INTERVAL: u64 = 5000;
const RESTART_TIME: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Good,
    Rejected,
    Failing,
    Hanging,
    Killing,
}

#[derive(Clone, Copy, Debug)]
pub struct Planned {
    pub arrives: u64,
    pub key: u8,
    pub nature: Nature,
}

#[derive(Clone, Copy, Debug)]
pub enum Upset {
    /// The worker is lost, with what it has not checkpointed.
    Crash(usize),
    /// A hub partition is handed to the next worker.
    Handover(usize),
    /// It is given to the next worker at once, while its reader works on.
    Seize(usize),
    ByHand(crate::api::CircuitAction),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub delivery: Delivery,
    pub circuit: CircuitSpec,
    pub workers: usize,
    /// By hub partition, in order of arrival.
    pub events: Vec<Vec<Planned>>,
    /// When every call gets this status.
    pub outages: Vec<(Range<u64>, u16)>,
    pub upsets: Vec<(u64, Upset)>,
}

pub struct Partition {
    stored: Checkpoint,
    worker: usize,
    epoch: i64,
    pub history: Vec<Fact>,
    /// With the time at which each was written.
    pub dead: BTreeMap<i64, (Cause, u64)>,
}

struct Reader {
    partition: usize,
    worker: usize,
    epoch: i64,
    mode: Mode,
    dispatcher: Dispatcher,
    next: usize,
    /// When each ends, and how.
    calls: Vec<(u64, Call, Outcome)>,
    /// Calls that wait for their turn at the handler.
    queued: Vec<Call>,
    stopping: bool,
    save_at: u64,
}

pub struct World {
    scenario: Scenario,
    origin: Instant,
    pub now: u64,
    pub partitions: Vec<Partition>,
    readers: Vec<Reader>,
    breakers: Vec<Breaker>,
    /// When each worker's handler listens again.
    down_until: Vec<u64>,
    pub status: CircuitStatus,
    pub openings: usize,
}

fn place(partition: usize) -> HubPartition {
    HubPartition { input: String::new(), id: partition.to_string() }
}

fn time(millis: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_millis(millis)
}

impl World {
    pub fn new(mut scenario: Scenario) -> Self {
        scenario.upsets.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        let status = circuit::step(&scenario.circuit, &CircuitStatus::default(), &[], time(0));
        let view = CircuitView::new("", &scenario.circuit, &status);
        let partition = |index: usize| Partition {
            stored: Checkpoint { read: None, position: Some(Position::start()), notes: Notes::default(), claim: None },
            worker: index % scenario.workers,
            epoch: 1,
            history: Vec::new(),
            dead: BTreeMap::new(),
        };
        Self {
            origin: Instant::now(),
            now: 0,
            partitions: (0..scenario.events.len()).map(partition).collect(),
            readers: Vec::new(),
            breakers: (0..scenario.workers).map(|_| Breaker::new(view.clone(), false, time(0))).collect(),
            down_until: vec![0; scenario.workers],
            status,
            openings: 0,
            scenario,
        }
    }

    /// Returns whether every event was checkpointed by `limit`.
    pub fn run(&mut self, limit: u64) -> bool {
        while self.now <= limit {
            while self.step() {}
            let done = |(partition, events): (&Partition, &Vec<Planned>)| {
                partition.stored.position.as_ref().map(|p| p.sequence + 1) == Some(events.len() as i64)
            };
            if self.partitions.iter().zip(&self.scenario.events).all(done) {
                return true;
            }
            self.now = self.next_time();
        }
        false
    }

    fn instant(&self) -> Instant {
        self.origin + Duration::from_millis(self.now)
    }

    fn next_time(&self) -> u64 {
        let stamps = self.breakers.iter().filter_map(|breaker| breaker.next_wake(time(self.now)));
        let stamps = stamps
            .chain(circuit::next_wake(&self.scenario.circuit, &self.status))
            .map(|stamp| stamp.as_millisecond() as u64);
        let of_reader = |reader: &Reader| {
            let wake = reader
                .dispatcher
                .next_wake(self.instant())
                .map(|wake| (wake - self.origin).as_micros().div_ceil(1000) as u64);
            let arrival = self.scenario.events[reader.partition]
                .iter()
                .skip(reader.next)
                .map(|e| e.arrives)
                .find(|at| *at > self.now);
            reader
                .calls
                .iter()
                .map(|(end, ..)| *end)
                .chain(wake)
                .chain(arrival)
                .chain([reader.save_at])
                .collect::<Vec<_>>()
        };
        let all = stamps
            .chain(self.readers.iter().flat_map(of_reader))
            .chain(self.scenario.upsets.last().map(|(time, _)| *time));
        all.filter(|time| *time > self.now).min().unwrap_or(u64::MAX)
    }

    /// Returns whether anything happened.
    fn step(&mut self) -> bool {
        while let Some((_, upset)) = self.scenario.upsets.pop_if(|(time, _)| *time <= self.now) {
            self.upset(upset);
        }
        let mut happened = self.operate();
        happened |= self.start_and_stop_readers();
        for index in 0..self.readers.len() {
            happened |= self.pump(index);
        }
        happened | self.begin_calls()
    }

    fn upset(&mut self, upset: Upset) {
        let (workers, count) = (self.scenario.workers, self.partitions.len());
        match upset {
            Upset::Crash(worker) => {
                for reader in self.readers.extract_if(.., |reader| reader.worker == worker % workers) {
                    self.partitions[reader.partition].history.push(Fact::Crashed);
                }
                self.breakers[worker % workers] = Breaker::new(self.view(), false, time(self.now));
            }
            Upset::Handover(index) | Upset::Seize(index) => {
                let partition = &mut self.partitions[index % count];
                (partition.worker, partition.epoch) = ((partition.worker + 1) % workers, partition.epoch + 1);
                if matches!(upset, Upset::Seize(_)) {
                    partition.history.push(Fact::Crashed);
                }
                let readers = self.readers.iter_mut().filter(|reader| reader.partition == index % count);
                readers.for_each(|reader| reader.stopping |= matches!(upset, Upset::Handover(_)));
            }
            Upset::ByHand(action) => {
                self.status.request = Some(crate::api::CircuitRequest { action, note: String::new() })
            }
        }
    }

    fn view(&self) -> CircuitView {
        CircuitView::new("", &self.scenario.circuit, &self.status)
    }

    /// A probe runs on one worker, and an open circuit has none.
    fn holder(&self, partition: usize) -> Option<usize> {
        match self.status.state {
            CircuitState::Closed => Some(self.partitions[partition].worker),
            CircuitState::HalfOpen => Some(0),
            CircuitState::Open => None,
        }
    }

    fn operate(&mut self) -> bool {
        let (now, view, mut changed) = (time(self.now), self.view(), false);
        for worker in 0..self.breakers.len() {
            let held = (0..self.partitions.len()).filter(|partition| self.holder(*partition) == Some(worker)).count();
            self.breakers[worker].follow(&view, &BTreeMap::from([(SERVICE.to_owned(), held)]), now);
            changed |= self.breakers[worker].advance(now);
        }
        let reports: Vec<_> = self.breakers.iter().filter_map(|breaker| breaker.report(SERVICE, now)).collect();
        let reports = ["a", "b", "c", "d"].into_iter().zip(&reports).collect();
        let evidence =
            Evidence { service: SERVICE, revision: String::new(), hub_partitions: self.partitions.len(), reports };
        let next = circuit::step(&self.scenario.circuit, &self.status, &[evidence], now);
        if next.transition != self.status.transition {
            self.openings += usize::from(self.status.state == CircuitState::Closed);
            self.partitions.iter_mut().for_each(|partition| partition.epoch += 1);
            self.readers.iter_mut().for_each(|reader| reader.stopping = true);
            changed = true;
        }
        self.status = next;
        changed
    }

    /// Writes the reader's checkpoint if it still may.
    fn save(partition: &mut Partition, reader: &Reader) -> bool {
        let claim = Claim { owner: SERVICE.to_owned(), epoch: reader.epoch };
        let admitted = partition.stored.admit(&claim, None).is_ok();
        if admitted {
            let (position, notes) = reader.dispatcher.checkpoint(0);
            partition.history.push(Fact::Checkpointed { sequence: position.sequence, epoch: reader.epoch });
            let notes = serde_json::from_value(serde_json::json!(notes)).unwrap();
            partition.stored = Checkpoint { read: None, position: Some(position), notes, claim: Some(claim) };
        }
        admitted
    }

    fn start_and_stop_readers(&mut self) -> bool {
        let (now, mut changed) = (self.now, false);
        self.readers.retain_mut(|reader| {
            let breaker = &mut self.breakers[reader.worker];
            reader.stopping |= breaker.mode(SERVICE) != reader.mode;
            if reader.stopping {
                reader.queued.drain(..).for_each(|call| reader.dispatcher.withdraw(call.lane));
            }
            let ended = reader.stopping && reader.calls.is_empty();
            let due = reader.save_at <= now;
            let fenced = (ended || due) && !Self::save(&mut self.partitions[reader.partition], reader);
            if due {
                reader.save_at = now + CHECKPOINT_INTERVAL;
            }
            if ended || fenced {
                breaker.record_waiting(SERVICE, &place(reader.partition), 0);
                changed = true;
            }
            !ended && !fenced
        });
        for index in 0..self.partitions.len() {
            let Some(worker) = self.holder(index) else { continue };
            let (partition, mode) = (&mut self.partitions[index], self.breakers[worker].mode(SERVICE));
            let in_the_way = |reader: &Reader| {
                reader.partition == index
                    && (reader.stopping || reader.worker == worker || reader.epoch == partition.epoch)
            };
            if mode == Mode::Pause || self.readers.iter().any(in_the_way) {
                continue;
            }
            let Checkpoint { position, notes, .. } = partition.stored.clone();
            let (position, epoch) = (position.unwrap(), partition.epoch);
            partition.stored.claim = Some(Claim { owner: SERVICE.to_owned(), epoch });
            partition.history.push(Fact::Checkpointed { sequence: position.sequence, epoch });
            let (next, probe) = (
                (position.sequence + 1) as usize,
                if let Mode::Probe { allowance, .. } = mode { Some(allowance) } else { None },
            );
            let dispatcher =
                Dispatcher::new(&self.scenario.delivery, vec![Resume { key: None, position, notes }], probe);
            let (calls, queued, save_at) = (Vec::new(), Vec::new(), now + CHECKPOINT_INTERVAL);
            self.readers.push(Reader {
                partition: index,
                worker,
                epoch,
                mode,
                dispatcher,
                next,
                calls,
                queued,
                stopping: false,
                save_at,
            });
            changed = true;
        }
        changed
    }

    fn pump(&mut self, index: usize) -> bool {
        let (instant, now, reader) = (self.instant(), self.now, &mut self.readers[index]);
        let (partition, breaker) = (&mut self.partitions[reader.partition], &mut self.breakers[reader.worker]);
        let (events, mut happened) = (&self.scenario.events[reader.partition], false);
        for (_, call, outcome) in reader.calls.extract_if(.., |(end, ..)| *end <= now) {
            if matches!(outcome, Outcome::Lost(_)) {
                reader.save_at = now;
            }
            outcome.verdict().into_iter().for_each(|succeeded| breaker.record_call(SERVICE, succeeded, time(now)));
            if let Some(failure) = reader.dispatcher.finish(call.lane, outcome, instant) {
                partition.history.push(Fact::Failed(failure.sequence));
                let (service, input, hub_partition, message) =
                    (SERVICE.to_owned(), String::new(), String::new(), String::new());
                breaker.record_failure(FailureRecord {
                    time: time(now),
                    service,
                    input,
                    hub_partition,
                    sequence_number: 0,
                    status: None,
                    message,
                });
            }
            happened = true;
        }
        while let Some(condemned) = reader.dispatcher.next_dead_letter() {
            partition
                .history
                .extend((condemned.cause != Cause::Convicted).then_some(Fact::Unwanted(condemned.event.sequence)));
            partition.history.push(Fact::DeadLettered(condemned.event.sequence));
            partition.dead.entry(condemned.event.sequence).or_insert((condemned.cause, now));
            reader.dispatcher.buried(instant);
        }
        let arrived = events.partition_point(|event| event.arrives <= now);
        reader.dispatcher.set_tail(0, arrived as i64 - 1, time(now), instant);
        while reader.next < arrived && reader.dispatcher.wants(0) {
            let (sequence, partition_key) = (reader.next as i64, Some(events[reader.next].key.to_string()));
            reader.dispatcher.push(Event { sequence, partition_key, ..Event::default() }, instant);
            reader.next += 1;
        }
        breaker.record_waiting(SERVICE, &place(reader.partition), reader.dispatcher.waiting());
        if !reader.stopping {
            let before = breaker.report(SERVICE, time(now));
            breaker.record_probe(SERVICE, &place(reader.partition), reader.dispatcher.probe_end());
            happened |= before != breaker.report(SERVICE, time(now));
            // A result may change the mode, which stops the reader before its next call.
            if !happened {
                reader.queued.extend(reader.dispatcher.next_calls(instant));
            }
        }
        happened
    }

    /// Calls that must be alone, and those of a probe, take turns at a worker's handler.
    fn begin_calls(&mut self) -> bool {
        let mut happened = false;
        for worker in 0..self.breakers.len() {
            loop {
                let here = || self.readers.iter().enumerate().filter(|(_, reader)| reader.worker == worker);
                let mut running = here().flat_map(|(_, reader)| {
                    reader.calls.iter().map(|(_, call, _)| call.alone || reader.mode != Mode::Run)
                });
                let (busy, exclusive) = (running.clone().next().is_some(), running.any(|alone| alone));
                let may_call = |reader: &Reader| !reader.stopping && self.breakers[worker].mode(SERVICE) == reader.mode;
                let waiting = here().filter(|(_, reader)| may_call(reader)).filter_map(|(index, reader)| {
                    Some((index, reader.queued.first()?.alone || reader.mode != Mode::Run))
                });
                // The reader whose turn it is changes with the time, so that none is starved.
                let Some((index, alone)) = waiting.min_by_key(|(index, alone)| {
                    (!alone, (index + self.now as usize / CALL_TIME as usize) % self.readers.len())
                }) else {
                    break;
                };
                if exclusive || alone && busy {
                    break;
                }
                let call = self.readers[index].queued.remove(0);
                let (took, outcome) = self.handle(index, &call);
                self.readers[index].calls.push((self.now + took, call, outcome));
                happened = true;
            }
        }
        happened
    }

    /// The handler: how long it takes over a call, and what comes of it.
    fn handle(&mut self, reader: usize, call: &Call) -> (u64, Outcome) {
        let Reader { partition, worker, epoch, .. } = self.readers[reader];
        let planned: Vec<_> = call
            .events
            .iter()
            .map(|event| (event.sequence, self.scenario.events[partition][event.sequence as usize]))
            .collect();
        let natures: BTreeSet<_> = planned.iter().map(|(_, event)| event.nature as u8).collect();
        let (has, error) =
            (|nature| natures.contains(&(nature as u8)), CallError { status: None, message: String::new() });
        let answer = |status| (CALL_TIME, Outcome::of_answer(status, String::new(), None));
        match self.scenario.outages.iter().find(|(during, _)| during.contains(&self.now)) {
            _ if self.now < self.down_until[worker] => (1, Outcome::NotListening),
            Some((_, status)) => answer(*status),
            None if has(Nature::Killing) => {
                self.down_until[worker] = self.now + RESTART_TIME;
                for reader in self.readers.iter_mut().filter(|reader| reader.worker == worker) {
                    for (end, _, outcome) in &mut reader.calls {
                        if *outcome == Outcome::Done {
                            self.partitions[reader.partition].history.push(Fact::Crashed);
                        }
                        (*end, *outcome) = (self.now + CALL_TIME, Outcome::Lost(error.clone()));
                    }
                }
                (CALL_TIME, Outcome::Lost(error))
            }
            None if has(Nature::Hanging) => {
                (self.scenario.delivery.timeout.get().as_millis() as u64, Outcome::Failed(error))
            }
            None if has(Nature::Failing) => answer(500),
            None if has(Nature::Rejected) => answer(400),
            None => {
                let by_key = self.scenario.delivery.ordering == Ordering::Key;
                let facts = planned.iter().map(|(sequence, event)| Fact::Handled {
                    sequence: *sequence,
                    key: if by_key { event.key } else { 0 },
                    epoch,
                });
                self.partitions[partition].history.extend(facts);
                answer(200)
            }
        }
    }
}
