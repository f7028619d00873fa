//! One worker's side of a circuit: it counts, reports, and runs the same machine on what it sees itself.
//!
//! That is how a worker pauses before the operator has heard, and recovers while the operator is away.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Evidence, Hosted, machine,
    tally::{Probe, Tally},
};
use crate::{
    api::{CallReport, CircuitState, CircuitStatus, CircuitView, FailureRecord, HubPartition, Problem},
    rules::delivery::{Outcome, ProbeEnd},
};

/// How many events the first probe may have rejected, per hub partition, before it counts as failed.
const FIRST_ALLOWANCE: u32 = 16;

/// What a service's readers are to do. They start afresh whenever it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    Probe { allowance: u32 },
    Pause,
}

pub struct Breaker {
    view: CircuitView,
    local: CircuitStatus,
    /// There is no operator, and this breaker sees every replica.
    alone: bool,
    tallies: BTreeMap<String, Tally>,
    /// When `local` may next change with nothing new recorded.
    next_step: Option<Timestamp>,
}

impl Breaker {
    pub fn new(view: CircuitView, alone: bool, now: Timestamp) -> Self {
        let local = CircuitStatus {
            state: view.state,
            since: Some(now),
            failed_probes: view.failed_probes,
            ..CircuitStatus::default()
        };
        Self { view, local, alone, tallies: BTreeMap::new(), next_step: None }
    }

    /// Takes the operator's word, and the services hosted here.
    pub fn follow(&mut self, view: &CircuitView, services: &BTreeMap<String, Hosted>, now: Timestamp) {
        // The operator's probe waits to hear from every hub partition, those granted late included.
        let same_load = self.tallies.values().map(|tally| &tally.hosted).eq(services.values());
        let probe_again =
            view.state == CircuitState::HalfOpen && self.local.state == CircuitState::Closed && !same_load;
        if view.transition != self.view.transition || probe_again {
            *self = Self::new(view.clone(), self.alone, now);
        }
        self.view.clone_from(view);
        self.tallies.retain(|name, _| services.contains_key(name));
        for (name, hosted) in services {
            self.tallies.entry(name.clone()).or_default().hosted = *hosted;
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

    pub fn mode(&self) -> Mode {
        match self.local.state {
            CircuitState::Closed => Mode::Run,
            CircuitState::Open => Mode::Pause,
            CircuitState::HalfOpen => Mode::Probe { allowance: FIRST_ALLOWANCE << self.local.failed_probes.min(6) },
        }
    }

    pub fn record_call(&mut self, service: &str, outcome: &Outcome, events: usize, now: Timestamp) {
        let Some(tally) = self.tallies.get_mut(service) else { return };
        tally.record_call(&self.view.spec, outcome, events, now);
        tally.probe.succeeded |= *outcome == Outcome::Done && self.local.state == CircuitState::HalfOpen;
    }

    pub fn record_failure(&mut self, failure: FailureRecord) {
        if let Some(tally) = self.tallies.get_mut(&failure.service) {
            tally.record_failure(&self.view.spec, failure);
        }
    }

    pub fn record_waiting(&mut self, service: &str, hub_partition: &HubPartition, events: usize) {
        if let Some(tally) = self.tallies.get_mut(service) {
            tally.record_waiting(hub_partition, events);
        }
    }

    fn probe(&mut self, service: &str) -> Option<&mut Probe> {
        let is_probing = self.local.state == CircuitState::HalfOpen;
        self.tallies.get_mut(service).filter(|_| is_probing).map(|tally| &mut tally.probe)
    }

    pub fn record_probe(&mut self, service: &str, hub_partition: &HubPartition, end: Option<ProbeEnd>) {
        match (self.probe(service), end) {
            (Some(probe), Some(end)) => _ = probe.ends.insert(hub_partition.clone(), end),
            (Some(probe), None) => _ = probe.ends.remove(hub_partition),
            (None, _) => {}
        }
    }

    /// So that a probe which fails, or has no result, can say why.
    pub fn record_stall(&mut self, service: &str, hub_partition: &HubPartition, stall: Option<&Problem>) {
        match (self.probe(service), stall) {
            (Some(probe), Some(stall)) => _ = probe.stalls.insert(hub_partition.clone(), stall.clone()),
            (Some(probe), None) => _ = probe.stalls.remove(hub_partition),
            (None, _) => {}
        }
    }

    pub fn report(&self, service: &str, now: Timestamp) -> Option<CallReport> {
        Some(CallReport {
            transition: self.view.transition,
            tripped: self.view.state == CircuitState::Closed && self.local.opened_by.iter().any(|name| name == service),
            ..self.tallies.get(service)?.report(&self.view.spec, now)
        })
    }

    /// What this worker may act on by itself.
    fn own_view(&self, service: &str, now: Timestamp) -> CallReport {
        let mut report =
            CallReport { transition: self.local.transition, ..self.report(service, now).unwrap_or_default() };
        // Only one who sees every replica can tell that no call has succeeded, or what share of them has.
        if !self.alone {
            (report.stalled, report.unavailable) = (false, None);
            if self.view.spec.has_ratio() {
                report.failures.clear();
            }
        }
        report
    }

    /// Applies the rules to what has been recorded. Returns whether the state changed.
    pub fn advance(&mut self, now: Timestamp) -> bool {
        self.tallies.values_mut().for_each(|tally| tally.refresh_handled(&self.view.spec, now));
        let reports: Vec<_> = self.tallies.keys().map(|service| self.own_view(service, now)).collect();
        let evidence: Vec<_> = (self.tallies.iter().zip(&reports))
            .map(|((service, tally), report)| Evidence {
                service,
                revision: String::new(),
                hub_partitions: tally.hosted.hub_partitions,
                call_timeout: tally.hosted.call_timeout,
                obstacle: tally.probe.stalls.values().next().map(ToString::to_string),
                reports: vec![("", report)],
            })
            .collect();
        let next = machine::step(&self.view.spec, &self.local, &evidence, now);
        self.next_step = machine::next_wake(&self.view.spec, &next, &evidence);
        if next.state == CircuitState::Closed && self.patient_until().is_some_and(|time| now < time) {
            return false;
        }
        let changed = next.state != self.local.state;
        self.local = next;
        if changed && self.local.state != CircuitState::Open {
            for tally in self.tallies.values_mut() {
                tally.forget_failures();
                if self.local.state == CircuitState::HalfOpen {
                    tally.probe = Probe::default();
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
        (self.tallies.values().flat_map(|tally| tally.timers(&self.view.spec)))
            .chain(self.next_step)
            .chain(self.patient_until())
            .filter(|time| *time > now)
            .min()
    }
}
