//! The state that readers and the supervisor share: the breakers, and what each reader has to report.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    api::{CircuitState, FailureRecord, HubPartition, Problem, Reason},
    circuit::{Breaker, Mode},
    delivery::{Failure, ProbeEnd},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId {
    pub service: String,
    pub place: HubPartition,
}

pub struct ReaderState {
    pub circuit: String,
    pub mode: Mode,
    pub stop: CancellationToken,
    /// Why nothing comes from the hub.
    pub intake: Option<Problem>,
    /// Why nothing goes to the handler or the store.
    pub delivery: Option<Problem>,
    /// A call has succeeded, or there was nothing to deliver.
    pub settled: bool,
}

#[derive(Default)]
pub struct State {
    pub breakers: BTreeMap<String, Breaker>,
    pub readers: BTreeMap<ReaderId, ReaderState>,
}

impl State {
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
        for (id, reader) in &self.readers {
            if self.breakers.get(&reader.circuit).is_none_or(|breaker| breaker.mode(&id.service) != reader.mode) {
                reader.stop.cancel();
            }
        }
    }
}

#[derive(Default)]
pub struct Board {
    pub state: Mutex<State>,
    pub changed: Notify,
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
        let breaker = state.breakers.get_mut(&reader.circuit);
        if change(reader, breaker) {
            state.advance(Timestamp::now());
        }
        self.board.changed.notify_one();
    }

    pub fn intake(&self, stall: Option<Problem>) {
        self.update(|reader, _| {
            replace_stall(&mut reader.intake, stall, |old, new| old == new);
            false
        });
    }

    pub fn delivery(&self, stall: Option<Problem>, waiting: usize, probe_end: Option<ProbeEnd>, idle: bool) {
        let ReaderId { service, place } = &self.id;
        self.update(|reader, breaker| {
            let Some(breaker) = breaker else { return false };
            reader.settled |= idle;
            breaker.record_waiting(service, place, waiting);
            if reader.stop.is_cancelled() {
                return false;
            }
            // These quote the handler, which may say something else each time.
            replace_stall(&mut reader.delivery, stall, |old, new| old.reason == new.reason);
            breaker.record_probe(service, place, probe_end);
            probe_end.is_some()
        });
    }

    pub fn call_ended(&self, succeeded: bool, failure: Option<Failure>) {
        let (ReaderId { service, place }, time) = (&self.id, Timestamp::now());
        self.update(|reader, breaker| {
            let Some(breaker) = breaker else { return false };
            reader.settled |= succeeded;
            breaker.record_call(service, succeeded, time);
            let Some(Failure { sequence, error }) = failure else { return reader.mode != Mode::Run };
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
