//! The state machine: a status and the workers' reports give the next status.

use std::time::Duration;

use jiff::Timestamp;

use super::window;
use crate::api::{
    CallReport, CircuitAction, CircuitReason, CircuitRequest, CircuitSpec, CircuitState, CircuitStatus, Opening,
    RecoveryMode, one_line,
};

/// What is known of one service that names the circuit.
pub struct Evidence<'a> {
    pub service: &'a str,
    /// The revision of its package.
    pub revision: String,
    /// How many hub partitions a probe has to hear from. Zero for a service that is not meant to run.
    pub hub_partitions: usize,
    /// By activation.
    pub reports: Vec<(&'a str, &'a CallReport)>,
}

impl Evidence<'_> {
    fn current(&self, transition: i64) -> impl Iterator<Item = &CallReport> + Clone {
        self.reports.iter().map(|(_, report)| *report).filter(move |report| report.transition == transition)
    }

    fn is_stalled(&self, transition: i64) -> bool {
        let reports = self.current(transition);
        reports.clone().any(|report| report.stalled)
            && !reports.clone().any(|report| report.succeeding)
            && reports.map(|report| u64::from(report.waiting)).sum::<u64>() > 1
    }

    /// Whether its probe has succeeded, once that is known. No backlog is as good as a success.
    fn probe(&self, transition: i64) -> Option<bool> {
        let probes = self.current(transition).map(|report| &report.probe);
        if probes.clone().any(|probe| probe.succeeded) {
            return Some(true);
        }
        let heard: usize = probes.clone().map(|probe| probe.failed as usize + probe.idle as usize).sum();
        (heard >= self.hub_partitions).then(|| probes.into_iter().all(|probe| probe.failed == 0))
    }
}

pub fn step(spec: &CircuitSpec, status: &CircuitStatus, services: &[Evidence<'_>], now: Timestamp) -> CircuitStatus {
    let mut machine = Machine { spec, status: status.clone(), services, now };
    if status.since.is_none() {
        machine.enter(CircuitState::Closed, CircuitReason::Created, String::new());
    }
    match (machine.status.request.take(), machine.status.state) {
        (Some(request), _) => machine.obey(&request),
        (None, CircuitState::Closed) => machine.while_closed(),
        (None, CircuitState::Open) => machine.while_open(),
        (None, CircuitState::HalfOpen) => machine.while_half_open(),
    }
    machine.status.next_probe = next_probe(spec, &machine.status);
    machine.status
}

/// Whether the status holds every failure of the report that still matters, so that the report may go.
pub fn has_counted(
    spec: &CircuitSpec,
    status: &CircuitStatus,
    activation: &str,
    service: &str,
    report: &CallReport,
    now: Timestamp,
) -> bool {
    if status.state != CircuitState::Closed || report.transition != status.transition {
        return true;
    }
    let mut failures = report.failures.clone();
    window::expire(&mut failures, spec.window.get(), now);
    let entry = status.window.iter().find(|entry| entry.service == service && entry.activation == activation);
    !report.tripped && failures.iter().all(|(second, count)| entry.and_then(|e| e.failures.get(second)) >= Some(count))
}

/// When the status may next change without a new report.
pub fn next_wake(spec: &CircuitSpec, status: &CircuitStatus) -> Option<Timestamp> {
    if status.state != CircuitState::Closed {
        return status.next_probe;
    }
    // Expiry cannot open the circuit, so one tidying when the window has emptied is enough.
    let newest = status.window.iter().filter_map(|entry| entry.failures.keys().next_back()).max()?;
    Timestamp::from_second(newest.0.saturating_add(1)).ok()?.checked_add(spec.window.get()).ok()
}

fn next_probe(spec: &CircuitSpec, status: &CircuitStatus) -> Option<Timestamp> {
    let waits = status.state == CircuitState::Open
        && spec.recovery.mode == RecoveryMode::Automatic
        && status.reason != CircuitReason::OpenedByHand;
    let (first, longest) = (spec.recovery.after.get(), spec.recovery.max_after.get());
    let wait: Duration = first.saturating_mul(1 << status.failed_probes.min(30)).min(longest.max(first));
    status.since.filter(|_| waits)?.checked_add(wait).ok()
}

struct Machine<'a> {
    spec: &'a CircuitSpec,
    status: CircuitStatus,
    services: &'a [Evidence<'a>],
    now: Timestamp,
}

impl Machine<'_> {
    fn enter(&mut self, state: CircuitState, reason: CircuitReason, message: String) {
        let status = &mut self.status;
        (status.state, status.reason, status.message, status.since) = (state, reason, message, Some(self.now));
        // Following the clock keeps it unique even if the Circuit is made again.
        status.transition = status.transition.saturating_add(1).max(self.now.as_millisecond());
        status.revisions = self.services.iter().map(|s| (s.service.to_owned(), s.revision.clone())).collect();
        if state == CircuitState::Open && reason != CircuitReason::ProbeFailed {
            status.opening =
                Some(Opening { transition: status.transition, time: self.now, message: status.message.clone() });
        }
        if state == CircuitState::Closed {
            status.opening = None;
            status.failed_probes = 0;
            status.opened_by.clear();
            status.window.clear();
            status.revisions.clear();
        }
    }

    fn obey(&mut self, request: &CircuitRequest) {
        let note = if request.note.is_empty() { String::new() } else { format!(" ({})", one_line(&request.note)) };
        match request.action {
            CircuitAction::Open if self.status.reason != CircuitReason::OpenedByHand => {
                let message = format!("opened by hand{note}; it stays open until it is closed by hand");
                self.enter(CircuitState::Open, CircuitReason::OpenedByHand, message);
            }
            CircuitAction::Close if self.status.state != CircuitState::Closed => {
                self.enter(CircuitState::Closed, CircuitReason::ClosedByHand, format!("closed by hand{note}"));
            }
            CircuitAction::Open | CircuitAction::Close => {}
        }
    }

    fn gather_last_failures(&mut self) {
        let transition = self.status.transition;
        let reports = self.services.iter().flat_map(|service| service.current(transition));
        window::keep_latest(&mut self.status.last_failures, reports.flat_map(|report| report.last_failures.clone()));
    }

    /// The end of a message.
    fn last_error(&self) -> String {
        let Some(last) = self.status.last_failures.last() else { return String::new() };
        format!("; the last failure: {}", crate::delivery::CallError::from(last))
    }

    fn while_closed(&mut self) {
        let (spec, transition) = (self.spec, self.status.transition);
        self.gather_last_failures();
        let entries = &mut self.status.window;
        for service in self.services {
            for (activation, report) in service.reports.iter().filter(|(_, report)| report.transition == transition) {
                window::merge(entries, service.service, activation, &report.failures);
            }
        }
        entries.iter_mut().for_each(|entry| window::expire(&mut entry.failures, spec.window.get(), self.now));
        entries.retain(|entry| !entry.failures.is_empty());

        let names = |test: &dyn Fn(&Evidence<'_>) -> bool| -> Vec<String> {
            self.services.iter().filter(|service| test(service)).map(|service| service.service.to_owned()).collect()
        };
        let tripped = |service: &Evidence<'_>| service.current(transition).any(|report| report.tripped);
        let stalled = names(&|service| service.is_stalled(transition));
        let (total, threshold) = (window::total(entries), spec.failure_threshold.unsigned_abs().into());
        if total > threshold || self.services.iter().any(tripped) {
            let culprits = names(&|s| tripped(s) || entries.iter().any(|entry| entry.service == s.service));
            let count = if total > threshold { format!("{total} failures") } else { "failures".to_owned() };
            let what = format!("{count} within {} passed the threshold of {threshold}", spec.window);
            self.open(CircuitReason::TooManyFailures, culprits, &what);
        } else if !stalled.is_empty() {
            self.open(CircuitReason::Stalled, stalled, &format!("every call has failed for {}", spec.stalled_for));
        }
    }

    fn open(&mut self, reason: CircuitReason, services: Vec<String>, what: &str) {
        let message = format!("{what} in {}{}", services.join(", "), self.last_error());
        self.status.opened_by = services;
        self.enter(CircuitState::Open, reason, message);
    }

    fn openers(&self) -> impl Iterator<Item = &Evidence<'_>> + Clone {
        self.services.iter().filter(|service| self.status.opened_by.iter().any(|name| name == service.service))
    }

    fn while_open(&mut self) {
        let Some(due) = next_probe(self.spec, &self.status) else { return };
        let revised = |service: &Evidence<'_>| {
            self.status.revisions.get(service.service).is_some_and(|revision| *revision != service.revision)
        };
        if self.now >= due || self.services.iter().any(revised) {
            self.enter(CircuitState::HalfOpen, CircuitReason::Probing, "trying one event at a time".to_owned());
        }
    }

    fn while_half_open(&mut self) {
        self.gather_last_failures();
        let transition = self.status.transition;
        let failed = self.openers().find(|service| service.probe(transition) == Some(false));
        if let Some(service) = failed {
            let message = format!("the probe failed in {}{}", service.service, self.last_error());
            self.status.failed_probes = self.status.failed_probes.saturating_add(1);
            self.enter(CircuitState::Open, CircuitReason::ProbeFailed, message);
        } else if self.openers().all(|service| service.probe(transition) == Some(true)) {
            self.enter(CircuitState::Closed, CircuitReason::Recovered, "the probe met no failure".to_owned());
        }
    }
}
