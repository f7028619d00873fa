//! The state machine: a status and the workers' reports give the next status.

use std::time::Duration;

use jiff::Timestamp;

use super::window;
use crate::{
    api::{
        CallReport, CircuitAction, CircuitReason, CircuitRequest, CircuitSpec, CircuitState, CircuitStatus,
        EventCounts, Opening, RecoveryMode, Span, WindowEntry, one_line,
    },
    rules::retry::Backoff,
};

/// What a probe has by default, beside the time for its calls: enough to add a node and pull an image.
const TIME_TO_START: Duration = Duration::from_secs(600);

/// What is known of one service that names the circuit.
#[derive(Default)]
pub struct Evidence<'a> {
    pub service: &'a str,
    /// The revision of its package.
    pub revision: String,
    /// How many hub partitions a probe has to hear from. Zero for a service that is not meant to run.
    pub hub_partitions: usize,
    pub call_timeout: Duration,
    /// What holds it up, if anything but the circuit does.
    pub obstacle: Option<String>,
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

    /// What it answers, if every call has been answered 503 for long enough.
    fn unavailability(&self, transition: i64) -> Option<&str> {
        let mut reports = self.current(transition);
        let is_available = reports.clone().any(|report| report.available);
        reports.find_map(|report| report.unavailable.as_deref()).filter(|_| !is_available)
    }

    /// Hub partitions take turns in a probe. Once calls are being made, each gets the time for two, or a probe of many
    /// would never get past their oldest events.
    fn probe_deadline(&self, spec: &CircuitSpec, transition: i64) -> Duration {
        let is_calling = self.current(transition).any(|report| report.waiting > 0);
        let calls = if is_calling { 2 * self.hub_partitions.max(1) as u32 } else { 2 };
        spec.recovery.probe_deadline.map_or(TIME_TO_START + calls * self.call_timeout, Span::get)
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
pub fn next_wake(spec: &CircuitSpec, status: &CircuitStatus, services: &[Evidence<'_>]) -> Option<Timestamp> {
    let seconds = |of: fn(&WindowEntry) -> &EventCounts| status.window.iter().flat_map(move |it| of(it).keys());
    let second = match status.state {
        CircuitState::Open => return status.next_probe,
        CircuitState::HalfOpen => {
            let awaited = openers(status, services).filter(|service| service.probe(status.transition).is_none());
            return status
                .since?
                .checked_add(awaited.map(|service| service.probe_deadline(spec, status.transition)).min()?)
                .ok();
        }
        // Only the ratio keeps it closed, and that rises as handled events leave the window.
        CircuitState::Closed if window::failures(&status.window) > spec.failure_threshold.unsigned_abs().into() => {
            seconds(|entry| &entry.handled).min()?
        }
        // Otherwise expiry cannot open it, so one tidying when the window has emptied is enough.
        CircuitState::Closed => seconds(|entry| &entry.failures).max()?,
    };
    Timestamp::from_second(second.0.saturating_add(1)).ok()?.checked_add(spec.window.get()).ok()
}

fn openers<'a>(status: &'a CircuitStatus, services: &'a [Evidence<'a>]) -> impl Iterator<Item = &'a Evidence<'a>> {
    services.iter().filter(|service| status.opened_by.iter().any(|name| name == service.service))
}

fn next_probe(spec: &CircuitSpec, status: &CircuitStatus) -> Option<Timestamp> {
    let waits = status.state == CircuitState::Open
        && spec.recovery.mode == RecoveryMode::Automatic
        && status.reason != CircuitReason::OpenedByHand;
    let (first, longest) = (spec.recovery.after.get(), spec.recovery.max_after.get());
    let doublings = status.failed_probes.saturating_add(status.earlier_doublings);
    let wait = Backoff { first, longest: longest.max(first) }.wait(doublings);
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
            let doublings = status.earlier_doublings.saturating_add(std::mem::take(&mut status.failed_probes));
            status.earlier_doublings = if reason == CircuitReason::Recovered { doublings } else { 0 };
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
        format!("; the last failure: {}", crate::rules::delivery::CallError::from(last))
    }

    fn while_closed(&mut self) {
        let (spec, transition) = (self.spec, self.status.transition);
        self.gather_last_failures();
        let entries = &mut self.status.window;
        for service in self.services {
            for (activation, report) in service.reports.iter().filter(|(_, report)| report.transition == transition) {
                window::merge(entries, service.service, activation, report);
            }
        }
        window::tidy(entries, spec.window.get(), self.now);

        let names = |test: &dyn Fn(&Evidence<'_>) -> bool| -> Vec<String> {
            self.services.iter().filter(|service| test(service)).map(|service| service.service.to_owned()).collect()
        };
        let tripped = |service: &Evidence<'_>| service.current(transition).any(|report| report.tripped);
        let stalled = names(&|service| service.is_stalled(transition));
        let unavailable = names(&|service| service.unavailability(transition).is_some());
        let (total, threshold) = (window::failures(entries), spec.failure_threshold.unsigned_abs().into());
        let (ratio, events) = (spec.failure_ratio.unwrap_or_default(), total + window::handled(entries));
        let too_many = total > threshold && ratio.is_reached_by(total, events);
        if too_many || self.services.iter().any(tripped) {
            let has_failures = |name| entries.iter().any(|entry| entry.service == name && !entry.failures.is_empty());
            let culprits = names(&|service| tripped(service) || has_failures(service.service.to_owned()));
            let count = if too_many { format!("{total} failures") } else { "failures".to_owned() };
            let share =
                if too_many && spec.has_ratio() { format!(" and {ratio} of {events} events") } else { "".into() };
            let what = format!("{count} within {} passed the threshold of {threshold}{share}", spec.window);
            self.open(CircuitReason::TooManyFailures, culprits, &what, &self.last_error());
        } else if !stalled.is_empty() {
            let what = format!("every call has failed for {}", spec.stalled_for);
            self.open(CircuitReason::Stalled, stalled, &what, &self.last_error());
        } else if let Some(span) = spec.unavailable_for.filter(|_| !unavailable.is_empty()) {
            let answer =
                self.services.iter().find_map(|service| service.unavailability(transition)).unwrap_or_default();
            let what = format!("every call has been answered 503 for {span}");
            self.open(CircuitReason::Unavailable, unavailable, &what, &format!(" ({answer})"));
        }
    }

    /// A success may have been that of an event which needs no downstream, so a relapse waits longer than before.
    fn open(&mut self, reason: CircuitReason, services: Vec<String>, what: &str, ending: &str) {
        let status = &mut self.status;
        let is_soon = status.since.is_some_and(|since| self.now < since + self.spec.recovery.max_after.get());
        let is_relapse = is_soon && status.reason == CircuitReason::Recovered;
        status.earlier_doublings = if is_relapse { status.earlier_doublings.saturating_add(1) } else { 0 };
        let message = format!("{what} in {}{ending}", services.join(", "));
        status.opened_by = services;
        self.enter(CircuitState::Open, reason, message);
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
        let failed = openers(&self.status, self.services).find_map(|service| self.probe_failure(service));
        if let Some(message) = failed {
            self.status.failed_probes = self.status.failed_probes.saturating_add(1);
            self.enter(CircuitState::Open, CircuitReason::ProbeFailed, message);
        } else if openers(&self.status, self.services).all(|service| service.probe(transition) == Some(true)) {
            self.enter(CircuitState::Closed, CircuitReason::Recovered, "the probe met no failure".to_owned());
        }
    }

    /// The circuit's message, if the service's probe has failed.
    fn probe_failure(&self, service: &Evidence<'_>) -> Option<String> {
        let (name, transition) = (service.service, self.status.transition);
        let deadline = service.probe_deadline(self.spec, transition);
        let remedy = service.current(transition).find_map(|report| report.probe.remedy.as_ref());
        match (service.probe(transition), service.unavailability(transition), remedy) {
            (Some(true), ..) => None,
            (Some(false), _, Some(remedy)) => Some(format!("the probe failed in {name}: {remedy}")),
            (Some(false), ..) => Some(format!("the probe failed in {name}{}", self.last_error())),
            (None, Some(answer), _) => {
                Some(format!("the probe failed in {name}: every call is answered 503 ({answer})"))
            }
            (None, None, _) if self.now >= self.status.since? + deadline => {
                let why = match (&service.obstacle, service.current(transition).next()) {
                    (Some(obstacle), _) => obstacle,
                    (None, Some(_)) => "its calls have not ended",
                    (None, None) => "no worker has started",
                };
                Some(format!(
                    "the probe had no result in {name} within {}: {why}",
                    Span::millis(deadline.as_millis() as u64)
                ))
            }
            (None, None, _) => None,
        }
    }
}
