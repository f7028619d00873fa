//! The state that readers and the supervisor share: the breakers, and what each reader has to report.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::metrics::Meters;
use crate::{
    api::{CircuitState, EventTimeStatus, FailureRecord, HubPartition, Problem, Reason, RuleCounts},
    rules::{
        circuit::{Breaker, Mode},
        delivery::{Failure, Outcome, ProbeEnd},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId {
    pub service: String,
    /// The first of its hub partitions.
    pub place: HubPartition,
}

pub struct ReaderState {
    pub circuit: String,
    pub mode: Mode,
    pub stop: CancellationToken,
    /// One for each part.
    pub places: Vec<HubPartition>,
    /// For each part: why nothing comes from it.
    pub intake: Vec<Option<Problem>>,
    /// Why nothing goes to the handler, and the part at fault.
    pub delivery: Option<Problem>,
    pub stalled_part: usize,
    /// Why a part's checkpoint is not written. That stops nothing by itself.
    pub saving: Option<(usize, Problem)>,
    /// Events held for event time, and the lowest watermark once there is one.
    pub held: usize,
    pub watermark: Option<Timestamp>,
    /// A call has succeeded, or there was nothing to deliver.
    pub settled: bool,
}

impl ReaderState {
    pub fn stall(&self, part: usize) -> Option<&Problem> {
        let saving = self.saving.as_ref().filter(|(of, _)| *of == part).map(|(_, problem)| problem);
        self.delivery.as_ref().filter(|_| part == self.stalled_part).or(self.intake[part].as_ref()).or(saving)
    }
}

#[derive(Default)]
pub struct State {
    pub breakers: BTreeMap<String, Breaker>,
    pub readers: BTreeMap<ReaderId, ReaderState>,
    /// By service that has event time.
    pub counts: BTreeMap<String, RuleCounts>,
}

/// What a pump has to say after each step.
#[derive(Default)]
pub struct Progress {
    pub stall: Option<(usize, Problem)>,
    pub saving: Option<(usize, Problem)>,
    pub waiting: usize,
    pub probe_end: Option<ProbeEnd>,
    pub idle: bool,
    pub counts: Option<RuleCounts>,
    pub held: usize,
    pub watermark: Option<Timestamp>,
}

impl State {
    /// With `at_rest`, the delay is given even if no event is held.
    pub fn event_time(&self, service: &str, now: Timestamp, at_rest: bool) -> Option<EventTimeStatus> {
        let readers = self.readers.iter().filter(|(id, _)| id.service == service).map(|(_, reader)| reader);
        let lowest =
            readers.clone().filter(|reader| at_rest || reader.held > 0).filter_map(|reader| reader.watermark).min();
        Some(EventTimeStatus {
            counts: *self.counts.get(service)?,
            held: readers.map(|reader| reader.held as u64).sum(),
            watermark_delay_seconds: lowest.map_or(0, |lowest| now.duration_since(lowest).as_secs().max(0) as u64),
        })
    }

    /// Applies the circuit rules, and stops at once the readers whose mode has passed.
    pub fn advance(&mut self, now: Timestamp) {
        for (circuit, breaker) in &mut self.breakers {
            if breaker.advance(now) {
                let (state, message) = (breaker.status().state, &breaker.status().message);
                match state {
                    CircuitState::Open => warn!(circuit, "circuit is Open: {message}"),
                    _ => info!(circuit, "circuit is {state:?}: {message}"),
                }
            }
        }
        for reader in self.readers.values() {
            if self.breakers.get(&reader.circuit).is_none_or(|breaker| breaker.mode() != reader.mode) {
                reader.stop.cancel();
            }
        }
    }
}

#[derive(Default)]
pub struct Board {
    pub state: Mutex<State>,
    pub changed: Notify,
    pub meters: Meters,
}

/// One reader's place at the board.
#[derive(Clone)]
pub struct Seat {
    pub board: Arc<Board>,
    pub id: ReaderId,
}

impl Seat {
    /// `change` returns whether the circuit rules may now decide otherwise.
    fn update(&self, change: impl FnOnce(&mut ReaderState, Option<&mut Breaker>) -> bool) {
        let state = &mut *self.board.state.lock();
        let Some(reader) = state.readers.get_mut(&self.id) else { return };
        let mut breaker = state.breakers.get_mut(&reader.circuit);
        let may_decide = change(reader, breaker.as_deref_mut());
        if let Some(breaker) = breaker.filter(|_| reader.mode != Mode::Run) {
            for (part, place) in reader.places.iter().enumerate() {
                breaker.record_stall(&self.id.service, place, reader.stall(part));
            }
        }
        if may_decide {
            state.advance(Timestamp::now());
        }
        self.board.changed.notify_one();
    }

    pub fn intake(&self, part: usize, stall: Option<Problem>) {
        self.update(|reader, _| {
            replace_stall(&mut reader.intake[part], stall, |old, new| old == new);
            false
        });
    }

    pub fn progress(&self, Progress { stall, saving, waiting, probe_end, idle, counts, held, watermark }: Progress) {
        let ReaderId { service, place } = &self.id;
        if let Some(counts) = counts {
            *self.board.state.lock().counts.entry(service.clone()).or_default() += counts;
        }
        self.update(|reader, breaker| {
            let Some(breaker) = breaker else { return false };
            (reader.settled, reader.held, reader.watermark) = (reader.settled || idle, held, watermark);
            breaker.record_waiting(service, place, waiting);
            if reader.stop.is_cancelled() {
                return false;
            }
            // These quote the handler, which may say something else each time.
            let (part, stall) = stall.unzip();
            reader.stalled_part = part.unwrap_or(0);
            replace_stall(&mut reader.delivery, stall, |old, new| old.reason == new.reason);
            let (part, saving) = saving.unzip();
            let mut problem = reader.saving.take().map(|(_, problem)| problem);
            replace_stall(&mut problem, saving, |old, new| old.reason == new.reason);
            reader.saving = part.zip(problem);
            reader.places.iter().for_each(|place| breaker.record_probe(service, place, probe_end));
            probe_end.is_some()
        });
    }

    pub fn call_ended(&self, outcome: &Outcome, events: usize, failure: Option<Failure>) {
        let (service, time) = (&self.id.service, Timestamp::now());
        self.update(|reader, breaker| {
            let Some(breaker) = breaker else { return false };
            reader.settled |= *outcome == Outcome::Done;
            breaker.record_call(service, outcome, events, time);
            let Some(Failure { part, sequence, error }) = failure else { return reader.mode != Mode::Run };
            let place = &reader.places[part];
            breaker.record_failure(FailureRecord {
                time,
                service: service.clone(),
                input: place.input.clone(),
                hub_partition: place.id.clone(),
                sequence_number: sequence,
                status: error.status,
                message: error.message,
            });
            true
        });
    }
}

/// Logs the new stall unless it is the `same` as the old.
fn replace_stall(old: &mut Option<Problem>, new: Option<Problem>, same: fn(&Problem, &Problem) -> bool) {
    match (&*old, &new) {
        (old, Some(new)) if !old.as_ref().is_some_and(|old| same(old, new)) => warn!("{new}"),
        (Some(old), None) if old.reason != Reason::Starting => info!("no longer {}", old.reason),
        _ => {}
    }
    *old = new;
}
