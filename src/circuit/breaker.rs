//! One worker's side of a circuit: it counts, reports, and runs the same machine on what it sees itself.
//!
//! That is how a worker pauses before the operator has heard, and recovers while the operator is away.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Evidence, machine, window};
use crate::{
    api::{
        CallReport, CircuitState, CircuitStatus, CircuitView, FailureCounts, FailureRecord, HubPartition, ProbeReport,
        Second,
    },
    delivery::ProbeEnd,
};

/// How many events the first probe may have rejected, per hub partition, before it counts as failed.
const FIRST_ALLOWANCE: u32 = 16;

/// What a service's readers are to do. They start afresh whenever it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    /// The change at the first success ends the other readers' rounds, which would otherwise convict good events.
    Probe {
        allowance: u32,
        succeeded: bool,
    },
    Pause,
}

#[derive(Default)]
struct Tally {
    hub_partitions: usize,
    failures: FailureCounts,
    last_failures: Vec<FailureRecord>,
    last_success: Option<Timestamp>,
    failing_since: Option<Timestamp>,
    waiting: BTreeMap<HubPartition, usize>,
    probe_succeeded: bool,
    probe_ends: BTreeMap<HubPartition, ProbeEnd>,
}

pub struct Breaker {
    view: CircuitView,
    local: CircuitStatus,
    /// There is no operator, and this breaker sees every replica.
    alone: bool,
    tallies: BTreeMap<String, Tally>,
}

impl Breaker {
    pub fn new(view: CircuitView, alone: bool, now: Timestamp) -> Self {
        let local = CircuitStatus {
            state: view.state,
            since: Some(now),
            failed_probes: view.failed_probes,
            ..CircuitStatus::default()
        };
        Self { view, local, alone, tallies: BTreeMap::new() }
    }

    /// Takes the operator's word, and the services hosted here with their numbers of hub partitions.
    pub fn follow(&mut self, view: &CircuitView, services: &BTreeMap<String, usize>, now: Timestamp) {
        // The operator's probe waits to hear from every hub partition, those granted late included.
        let same_load = self.tallies.values().map(|tally| &tally.hub_partitions).eq(services.values());
        let probe_again =
            view.state == CircuitState::HalfOpen && self.local.state == CircuitState::Closed && !same_load;
        if view.transition != self.view.transition || probe_again {
            *self = Self::new(view.clone(), self.alone, now);
        }
        self.view.clone_from(view);
        self.tallies.retain(|name, _| services.contains_key(name));
        for (name, count) in services {
            self.tallies.entry(name.clone()).or_default().hub_partitions = *count;
        }
        if view.state == CircuitState::HalfOpen {
            self.local.opened_by = services.keys().cloned().collect();
        }
    }

    /// Takes over the failures that an earlier process of this activation reported.
    pub fn restore(&mut self, service: &str, report: &CallReport) {
        if let Some(tally) = self.tallies.get_mut(service).filter(|_| report.transition == self.view.transition) {
            (tally.failures, tally.last_failures) = (report.failures.clone(), report.last_failures.clone());
        }
    }

    pub fn status(&self) -> &CircuitStatus {
        &self.local
    }

    pub fn mode(&self, service: &str) -> Mode {
        match self.local.state {
            CircuitState::Closed => Mode::Run,
            CircuitState::Open => Mode::Pause,
            CircuitState::HalfOpen => Mode::Probe {
                allowance: FIRST_ALLOWANCE << self.local.failed_probes.min(6),
                succeeded: self.tallies.get(service).is_some_and(|tally| tally.probe_succeeded),
            },
        }
    }

    pub fn record_call(&mut self, service: &str, succeeded: bool, now: Timestamp) {
        let Some(tally) = self.tallies.get_mut(service) else { return };
        if succeeded {
            (tally.last_success, tally.failing_since) = (Some(now), None);
            tally.probe_succeeded |= self.local.state == CircuitState::HalfOpen;
        } else {
            tally.failing_since.get_or_insert(now);
        }
    }

    pub fn record_failure(&mut self, failure: FailureRecord) {
        let Some(tally) = self.tallies.get_mut(&failure.service) else { return };
        window::expire(&mut tally.failures, self.view.spec.window.get(), failure.time);
        *tally.failures.entry(Second(failure.time.as_second())).or_default() += 1;
        window::keep_latest(&mut tally.last_failures, [failure]);
    }

    pub fn record_waiting(&mut self, service: &str, hub_partition: &HubPartition, events: usize) {
        if let Some(tally) = self.tallies.get_mut(service) {
            tally.waiting.insert(hub_partition.clone(), events);
            if tally.waiting.values().all(|events| *events == 0) {
                tally.failing_since = None;
            }
        }
    }

    pub fn record_probe(&mut self, service: &str, hub_partition: &HubPartition, end: Option<ProbeEnd>) {
        if let Some(tally) = self.tallies.get_mut(service).filter(|_| self.local.state == CircuitState::HalfOpen) {
            match end {
                Some(end) => tally.probe_ends.insert(hub_partition.clone(), end),
                None => tally.probe_ends.remove(hub_partition),
            };
        }
    }

    pub fn report(&self, service: &str, now: Timestamp) -> Option<CallReport> {
        let tally = self.tallies.get(service)?;
        let over = |since: Timestamp| since + self.view.spec.stalled_for.get() <= now;
        let ended = |how| tally.probe_ends.values().filter(|end| **end == how).count() as u32;
        Some(CallReport {
            transition: self.view.transition,
            failures: tally.failures.clone(),
            last_failures: tally.last_failures.clone(),
            tripped: self.view.state == CircuitState::Closed && self.local.opened_by.iter().any(|name| name == service),
            succeeding: tally.last_success.is_some_and(|time| !over(time)),
            stalled: tally.failing_since.is_some_and(over),
            waiting: tally.failing_since.map_or(0, |_| tally.waiting.values().sum::<usize>().min(2) as u32),
            probe: ProbeReport {
                succeeded: tally.probe_succeeded,
                failed: ended(ProbeEnd::Failed),
                idle: ended(ProbeEnd::NoBacklog),
            },
        })
    }

    /// Applies the rules to what has been recorded. Returns whether the state changed.
    pub fn advance(&mut self, now: Timestamp) -> bool {
        let own_view = |name: &String| {
            let report = self.report(name, now).unwrap_or_default();
            // Only one who sees every replica can tell that no call has succeeded.
            CallReport { transition: self.local.transition, stalled: report.stalled && self.alone, ..report }
        };
        let reports: Vec<_> = self.tallies.keys().map(own_view).collect();
        let evidence: Vec<_> = (self.tallies.iter().zip(&reports))
            .map(|((service, tally), report)| Evidence {
                service,
                revision: String::new(),
                hub_partitions: tally.hub_partitions,
                reports: vec![("", report)],
            })
            .collect();
        let next = machine::step(&self.view.spec, &self.local, &evidence, now);
        if next.state == CircuitState::Closed && self.patient_until().is_some_and(|time| now < time) {
            return false;
        }
        let changed = next.state != self.local.state;
        self.local = next;
        if changed && self.local.state != CircuitState::Open {
            for tally in self.tallies.values_mut() {
                tally.failures.clear();
                tally.failing_since = None;
                if self.local.state == CircuitState::HalfOpen {
                    (tally.probe_succeeded, tally.probe_ends) = (false, BTreeMap::new());
                }
            }
        }
        changed
    }

    /// In a probe that the operator began, other services may yet fail: leave the closing to it for a while.
    fn patient_until(&self) -> Option<Timestamp> {
        let probing = self.view.state == CircuitState::HalfOpen && self.local.state == CircuitState::HalfOpen;
        self.local.since.filter(|_| probing).map(|since| since + self.view.spec.recovery.after.get())
    }

    /// The next time after `now` at which the mode or a report may change by itself.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let timers = self.tallies.values().flat_map(|tally| [tally.last_success, tally.failing_since]).flatten();
        (timers.map(|since| since + self.view.spec.stalled_for.get()))
            .chain(self.local.next_probe)
            .chain(self.patient_until())
            .filter(|time| *time > now)
            .min()
    }
}
