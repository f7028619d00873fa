//! How one service's calls have gone in one worker.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::window;
use crate::{
    api::{CallReport, CircuitSpec, EventCounts, FailureRecord, HubPartition, ProbeReport, Problem, Reason},
    rules::delivery::{Outcome, ProbeEnd},
};

/// What a worker hosts of a service.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hosted {
    pub hub_partitions: usize,
    pub call_timeout: Duration,
}

#[derive(Default)]
pub struct Tally {
    pub hosted: Hosted,
    pub failures: EventCounts,
    pub last_failures: Vec<FailureRecord>,
    /// Kept only for a `failureRatio`.
    handled: EventCounts,
    /// As last reported, and when. Each report is a write to the API server, so it does not follow every call.
    reported_handled: (EventCounts, Timestamp),
    last_success: Option<Timestamp>,
    failing_since: Option<Timestamp>,
    /// Since when every answer has been 503, and the first of them.
    unavailable_since: Option<(Timestamp, String)>,
    /// The last call that was not answered 503.
    last_other_call: Option<Timestamp>,
    waiting: BTreeMap<HubPartition, usize>,
    pub probe: Probe,
}

#[derive(Default)]
pub struct Probe {
    pub succeeded: bool,
    pub ends: BTreeMap<HubPartition, ProbeEnd>,
    pub stalls: BTreeMap<HubPartition, Problem>,
}

impl Tally {
    pub fn record_call(&mut self, spec: &CircuitSpec, outcome: &Outcome, events: usize, now: Timestamp) {
        match outcome {
            Outcome::Busy(answer, _) if answer.status == Some(503) => {
                self.unavailable_since.get_or_insert_with(|| (now, answer.to_string()));
            }
            _ => (self.unavailable_since, self.last_other_call) = (None, Some(now)),
        }
        match outcome.verdict() {
            Some(true) => (self.last_success, self.failing_since) = (Some(now), None),
            Some(false) => _ = self.failing_since.get_or_insert(now),
            None => {}
        }
        if *outcome == Outcome::Done && spec.has_ratio() {
            window::count(&mut self.handled, spec, events as u32, now);
        }
    }

    pub fn record_failure(&mut self, spec: &CircuitSpec, failure: FailureRecord) {
        window::count(&mut self.failures, spec, 1, failure.time);
        self.reported_handled = (self.handled.clone(), failure.time);
        window::keep_latest(&mut self.last_failures, [failure]);
    }

    pub fn record_waiting(&mut self, hub_partition: &HubPartition, events: usize) {
        let before: usize = self.waiting.values().sum();
        let after = before + events - self.waiting.insert(hub_partition.clone(), events).unwrap_or(0);
        // A lone suspect may have failed for long. The event that comes to judge it must get its turn first.
        if after == 0 || before == 1 && after > 1 {
            self.failing_since = None;
        }
        if after == 0 {
            self.unavailable_since = None;
        }
    }

    /// For when the circuit goes on after having been open.
    pub fn forget_failures(&mut self) {
        (self.failures, self.handled, self.reported_handled) = Default::default();
        (self.failing_since, self.unavailable_since) = (None, None);
    }

    fn handled_is_due(&self, spec: &CircuitSpec) -> Option<Timestamp> {
        let (reported, time) = &self.reported_handled;
        (*reported != self.handled).then(|| *time + window::step(spec).min(Duration::from_secs(10)))
    }

    pub fn refresh_handled(&mut self, spec: &CircuitSpec, now: Timestamp) {
        if self.handled_is_due(spec).is_some_and(|due| now >= due) {
            self.reported_handled = (self.handled.clone(), now);
        }
    }

    /// The breaker adds `transition` and `tripped`.
    pub fn report(&self, spec: &CircuitSpec, now: Timestamp) -> CallReport {
        let is_stale = |since: Timestamp| since + spec.stalled_for.get() <= now;
        let is_unavailable = |since: Timestamp| spec.unavailable_for.is_some_and(|span| since + span.get() <= now);
        let ended = |how| self.probe.ends.values().filter(|end| **end == how).count() as u32;
        let needs_a_person = |stall: &&Problem| matches!(stall.reason, Reason::TooManySuspects | Reason::Blocked);
        CallReport {
            failures: self.failures.clone(),
            handled: self.reported_handled.0.clone(),
            last_failures: self.last_failures.clone(),
            succeeding: self.last_success.is_some_and(|time| !is_stale(time)),
            stalled: self.failing_since.is_some_and(is_stale),
            waiting: self.failing_since.map_or(0, |_| self.waiting.values().sum::<usize>().min(2) as u32),
            unavailable: self.unavailable_since.clone().filter(|(since, _)| is_unavailable(*since)).map(|(_, why)| why),
            available: spec.unavailable_for.is_some() && self.last_other_call.is_some_and(|time| !is_unavailable(time)),
            probe: ProbeReport {
                succeeded: self.probe.succeeded,
                failed: ended(ProbeEnd::Failed),
                idle: ended(ProbeEnd::NoBacklog),
                remedy: self.probe.stalls.values().find(needs_a_person).map(|stall| stall.message.clone()),
            },
            ..CallReport::default()
        }
    }

    /// The times at which the report may change by itself.
    pub fn timers(&self, spec: &CircuitSpec) -> impl Iterator<Item = Timestamp> {
        let stalls = [self.last_success, self.failing_since].map(|since| Some(since? + spec.stalled_for.get()));
        let answers = [self.last_other_call, self.unavailable_since.as_ref().map(|(since, _)| *since)];
        let answers = answers.map(|since| Some(since? + spec.unavailable_for?.get()));
        stalls.into_iter().chain(answers).chain([self.handled_is_due(spec)]).flatten()
    }
}
