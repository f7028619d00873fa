//! The simulated parts. Time is in milliseconds, and jumps to the next thing that happens.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    downstream::{CALL_TIME, Downstream, Nature},
    history::Fact,
};
use crate::{
    api::{CircuitSpec, CircuitState, CircuitStatus, CircuitView, Delivery, FailureRecord, HubPartition, Ordering},
    rules::{
        circuit,
        circuit::{Breaker, Evidence, Hosted, Mode},
        delivery::{Call, CallEnd, Cause, Dispatcher, Notes, Outcome, Remedies, Resume},
        event::{Event, Position},
    },
    worker::storage::checkpoint::{Checkpoint, Claim},
};

const SERVICE: &str = "service";
const CHECKPOINT_INTERVAL: u64 = 5000;
const RESTART_TIME: u64 = 1000;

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
    pub downstream: Downstream,
    pub upsets: Vec<(u64, Upset)>,
}

pub struct Partition {
    stored: Checkpoint,
    worker: usize,
    epoch: i64,
    /// How many events the hub has taken.
    arrived: usize,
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
    calls: Vec<(u64, Call, CallEnd)>,
    /// Calls that wait for their turn at the handler.
    queued: Vec<Call>,
    stopping: bool,
    /// When the next checkpoint is due, if anything may have changed.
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
    circuit_wake: Option<Timestamp>,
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
            arrived: 0,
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
            circuit_wake: None,
            openings: 0,
            scenario,
        }
    }

    /// Returns whether every event was checkpointed by `limit`.
    pub fn run(&mut self, limit: u64) -> bool {
        while self.now <= limit {
            self.take_arrivals();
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

    fn take_arrivals(&mut self) {
        for (partition, events) in self.partitions.iter_mut().zip(&self.scenario.events) {
            partition.history.pop_if(|last| matches!(last, Fact::Time(_)));
            partition.history.push(Fact::Time(self.now));
            while let Some(event) = events.get(partition.arrived).filter(|event| event.arrives <= self.now) {
                let sequence = partition.arrived as i64;
                partition.history.push(Fact::Sent(sequence));
                partition.history.extend(event.nature.is_poison().then_some(Fact::Poison(sequence)));
                partition.arrived += 1;
            }
        }
    }

    fn instant(&self) -> Instant {
        self.origin + Duration::from_millis(self.now)
    }

    fn next_time(&self) -> u64 {
        let stamps = self.breakers.iter().filter_map(|breaker| breaker.next_wake(time(self.now)));
        let stamps = stamps.chain(self.circuit_wake).map(|stamp| stamp.as_millisecond() as u64);
        let of_reader = |reader: &Reader| {
            let wake = reader
                .dispatcher
                .next_wake(self.instant())
                .map(|wake| (wake - self.origin).as_micros().div_ceil(1000) as u64);
            let arrived = self.partitions[reader.partition].arrived;
            let arrival = self.scenario.events[reader.partition].get(arrived).map(|event| event.arrives);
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
        let call_timeout = self.scenario.delivery.timeout.get();
        for worker in 0..self.breakers.len() {
            let held = (0..self.partitions.len()).filter(|partition| self.holder(*partition) == Some(worker)).count();
            let hosted = Hosted { hub_partitions: held, call_timeout };
            self.breakers[worker].follow(&view, &BTreeMap::from([(SERVICE.to_owned(), hosted)]), now);
            changed |= self.breakers[worker].advance(now);
        }
        let reports: Vec<_> = self.breakers.iter().filter_map(|breaker| breaker.report(SERVICE, now)).collect();
        let reports = ["a", "b", "c", "d"].into_iter().zip(&reports).collect();
        let hub_partitions = self.partitions.len();
        let evidence = [Evidence { service: SERVICE, hub_partitions, call_timeout, reports, ..Evidence::default() }];
        let next = circuit::step(&self.scenario.circuit, &self.status, &evidence, now);
        self.circuit_wake = circuit::next_wake(&self.scenario.circuit, &next, &evidence);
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
            partition.stored = Checkpoint { read: None, position: Some(position), notes, claim: Some(claim) };
        }
        admitted
    }

    fn start_and_stop_readers(&mut self) -> bool {
        let (now, mut changed) = (self.now, false);
        self.readers.retain_mut(|reader| {
            let breaker = &mut self.breakers[reader.worker];
            reader.stopping |= breaker.mode() != reader.mode;
            if reader.stopping {
                reader.queued.drain(..).for_each(|call| reader.dispatcher.withdraw(call.lane));
            }
            let ended = reader.stopping && reader.calls.is_empty();
            let due = reader.save_at <= now;
            let fenced = (ended || due) && !Self::save(&mut self.partitions[reader.partition], reader);
            if due {
                reader.save_at = u64::MAX;
            }
            if ended || fenced {
                breaker.record_waiting(SERVICE, &place(reader.partition), 0);
                changed = true;
            }
            !ended && !fenced
        });
        for index in 0..self.partitions.len() {
            let Some(worker) = self.holder(index) else { continue };
            let (partition, mode) = (&mut self.partitions[index], self.breakers[worker].mode());
            let in_the_way = |reader: &Reader| {
                reader.partition == index
                    && (reader.stopping || reader.worker == worker || reader.epoch == partition.epoch)
            };
            if mode == Mode::Pause || self.readers.iter().any(in_the_way) {
                continue;
            }
            let Checkpoint { position, notes, .. } = partition.stored.clone();
            let notes = serde_json::from_str(&serde_json::to_string(&notes).unwrap()).unwrap();
            let (position, epoch) = (position.unwrap(), partition.epoch);
            partition.stored.claim = Some(Claim { owner: SERVICE.to_owned(), epoch });
            partition.history.push(Fact::Checkpointed { sequence: position.sequence, epoch });
            let (next, probe) = (
                (position.sequence + 1) as usize,
                if let Mode::Probe { allowance } = mode { Some(allowance) } else { None },
            );
            let dispatcher = Dispatcher::new(
                &self.scenario.delivery,
                vec![Resume { key: None, position, notes, remedies: Remedies::default() }],
                probe,
            );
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
        for (_, call, end) in reader.calls.extract_if(.., |(time, ..)| *time <= now) {
            let is_lost = matches!(end.outcome, Outcome::Lost(_));
            reader.save_at = reader.save_at.min(if is_lost { now } else { now + CHECKPOINT_INTERVAL });
            breaker.record_call(SERVICE, &end.outcome, call.events.len(), time(now));
            if reader.dispatcher.finish(call.lane, end, instant).is_some() {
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
            partition.history.push(Fact::DeadLettered(condemned.event.sequence));
            partition.dead.entry(condemned.event.sequence).or_insert((condemned.cause, now));
            reader.dispatcher.buried(instant);
        }
        // The hub evicts a reader when its successor attaches.
        let evicted = partition.stored.claim.as_ref().is_some_and(|claim| claim.epoch > reader.epoch);
        if evicted {
            reader.save_at = reader.save_at.min(now + CHECKPOINT_INTERVAL);
        }
        let arrived = partition.arrived;
        reader.dispatcher.set_tail(0, arrived as i64 - 1, time(now), instant);
        while !evicted && reader.next < arrived && reader.dispatcher.wants(0) {
            let (sequence, partition_key) = (reader.next as i64, Some(events[reader.next].key.to_string()));
            reader.dispatcher.push(Event { sequence, partition_key, ..Event::default() }, instant);
            reader.next += 1;
            reader.save_at = reader.save_at.min(now + CHECKPOINT_INTERVAL);
        }
        breaker.record_waiting(SERVICE, &place(reader.partition), reader.dispatcher.waiting());
        if !reader.stopping {
            // A result may change the mode, which stops the reader before its next call.
            if !happened {
                reader.queued.extend(reader.dispatcher.next_calls(instant));
            }
            let before = breaker.report(SERVICE, time(now));
            breaker.record_probe(SERVICE, &place(reader.partition), reader.dispatcher.probe_end());
            happened |= before != breaker.report(SERVICE, time(now));
            happened |= !evicted && reader.next < arrived && reader.dispatcher.wants(0);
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
                let may_call = |reader: &Reader| !reader.stopping && self.breakers[worker].mode() == reader.mode;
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
                let (downstream, ends) = (&self.scenario.downstream, self.now + took);
                let unhealthy = (downstream.has_health_path && downstream.is_away(ends)).then(String::new);
                let end = CallEnd { outcome, took: Duration::from_millis(took), unhealthy };
                self.readers[index].calls.push((ends, call, end));
                happened = true;
            }
        }
        happened
    }

    /// The handler: how long it takes over a call, and what comes of it.
    fn handle(&mut self, reader: usize, call: &Call) -> (u64, Outcome) {
        let Reader { partition, worker, epoch, .. } = self.readers[reader];
        if self.now < self.down_until[worker] {
            return (1, Outcome::NotListening);
        }
        let Scenario { events, downstream, delivery, .. } = &mut self.scenario;
        let planned = call.events.iter().map(|event| (event.sequence, events[partition][event.sequence as usize]));
        let natures: Vec<_> = planned.clone().map(|(_, event)| event.nature).collect();
        let (took, outcome) = downstream.answer(&natures, self.now, delivery.timeout.get().as_millis() as u64);

        let history = &mut self.partitions[partition].history;
        for (sequence, event) in planned {
            let key = if delivery.ordering == Ordering::Key { event.key } else { 0 };
            match outcome.verdict() {
                Some(true) => history.push(Fact::Handled { sequence, key, epoch }),
                Some(false) if natures.len() == 1 => history.push(Fact::Failed { sequence, key }),
                _ => {}
            }
        }
        if outcome == Outcome::Done && downstream.is_away(self.now) && !downstream.has_health_path {
            history.push(Fact::Spared);
        }
        if matches!(outcome, Outcome::Lost(_)) {
            self.kill_handler(worker, &outcome);
        }
        (took, outcome)
    }

    /// The calls that are under way there are `lost` too.
    fn kill_handler(&mut self, worker: usize, lost: &Outcome) {
        self.down_until[worker] = self.now + RESTART_TIME;
        for reader in self.readers.iter_mut().filter(|reader| reader.worker == worker) {
            for (time, _, end) in &mut reader.calls {
                if end.outcome == Outcome::Done {
                    self.partitions[reader.partition].history.push(Fact::Crashed);
                }
                (*time, end.outcome) = (self.now + CALL_TIME, lost.clone());
            }
        }
    }
}
