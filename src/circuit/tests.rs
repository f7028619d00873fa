use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::*;
use crate::api::{
    CallReport, Channel, CircuitAction, CircuitReason, CircuitRequest, CircuitSpec, CircuitState, CircuitStatus,
    CircuitView, FailureRecord,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A circuit whose status goes through JSON at each step, as it does when the operator restarts.
struct Rig {
    spec: CircuitSpec,
    status: CircuitStatus,
    revision: &'static str,
}

impl Rig {
    fn new(spec: Value) -> Self {
        let mut rig = Self { spec: from_value(spec).unwrap(), status: CircuitStatus::default(), revision: "1" };
        rig.step(0, &[]);
        rig
    }

    /// The reports are by service and pod. Each service has two hub partitions.
    fn step(&mut self, second: i64, reports: &[(&str, &str, Value)]) -> CircuitState {
        let read = |(_, _, fields): &(&str, &str, Value)| -> CallReport {
            let mut fields = fields.clone();
            fields.as_object_mut().unwrap().entry("transition").or_insert(json!(self.status.transition));
            from_value(fields).unwrap()
        };
        let parsed: Vec<_> = reports.iter().map(read).collect();
        let evidence = ["a", "b"].map(|service| Evidence {
            service,
            revision: self.revision.to_owned(),
            hub_partitions: 2,
            reports: reports
                .iter()
                .zip(&parsed)
                .filter(|(given, _)| given.0 == service)
                .map(|(given, report)| (given.1, report))
                .collect(),
        });
        let mut next = step(&self.spec, &self.status, &evidence, at(second));
        outbox::post(&self.spec, &self.status, &mut next, at(second));
        self.status = from_value(json!(next)).unwrap();
        self.status.state
    }

    fn opened(spec: Value) -> Self {
        let mut rig = Self::new(spec);
        assert_eq!(rig.step(100, &[("a", "p", json!({"tripped": true}))]), CircuitState::Open);
        rig
    }

    fn ask(&mut self, second: i64, action: CircuitAction) -> CircuitState {
        self.status.request = Some(CircuitRequest { action, note: String::new() });
        self.step(second, &[])
    }
}

fn failures(second: i64, count: u32) -> Value {
    json!({"failures": {second.to_string(): count}})
}

fn probe(succeeded: bool, failed: u32, idle: u32) -> Value {
    json!({"probe": {"succeeded": succeeded, "failed": failed, "idle": idle}})
}

#[test]
fn a_hundred_failures_keep_it_closed_and_the_next_opens_it_though_pods_have_died() {
    let mut rig = Rig::new(json!({}));
    let first = [("a", "p", failures(10, 40)), ("b", "q", failures(11, 30))];
    rig.step(11, &first);
    rig.step(12, &first);
    assert_eq!(rig.step(39, &[("a", "r", failures(39, 30))]), CircuitState::Closed);
    assert_eq!(rig.step(40, &[("a", "r", failures(39, 31))]), CircuitState::Open);
    assert_eq!(rig.status.opened_by, ["a", "b"]);
}

#[test]
fn failures_leave_the_window_and_then_the_status_rests() {
    let mut rig = Rig::new(json!({}));
    let old = ("a", "p", failures(10, 100));
    assert_eq!(rig.step(41, &[old.clone(), ("a", "q", failures(41, 100))]), CircuitState::Closed);
    assert_eq!(next_wake(&rig.spec, &rig.status), Some(at(72)));
    rig.step(72, &[old]);
    assert_eq!((next_wake(&rig.spec, &rig.status), rig.status.window), (None, vec![]));
}

#[test]
fn a_report_from_before_the_last_transition_is_ignored() {
    let mut rig = Rig::opened(json!({}));
    let stale = json!({"transition": rig.status.transition, "tripped": true, "failures": {"101": 500}});
    rig.ask(101, CircuitAction::Close);
    assert_eq!(rig.step(102, &[("a", "p", stale)]), CircuitState::Closed);
}

#[test]
fn a_stall_needs_no_success_anywhere_and_more_than_one_event() {
    let stalled = |waiting| ("a", "p", json!({"stalled": true, "waiting": waiting}));
    let mut rig = Rig::new(json!({}));
    assert_eq!(rig.step(1, &[stalled(1)]), CircuitState::Closed);
    assert_eq!(rig.step(2, &[stalled(2), ("a", "q", json!({"succeeding": true}))]), CircuitState::Closed);
    rig.step(3, &[stalled(1), ("a", "q", json!({"waiting": 1})), ("b", "r", json!({"succeeding": true}))]);
    assert_eq!(rig.status.reason, CircuitReason::Stalled);
}

#[test]
fn the_wait_before_a_probe_doubles_up_to_its_limit() {
    let mut rig = Rig::opened(json!({"recovery": {"after": "30s", "maxAfter": "100s"}}));
    let opening = rig.status.opening.clone();
    for due in [130, 190, 290, 390] {
        assert_eq!(rig.step(due - 1, &[]), CircuitState::Open);
        assert_eq!(rig.step(due, &[]), CircuitState::HalfOpen);
        assert_eq!(rig.step(due, &[("a", "p", probe(false, 1, 0))]), CircuitState::HalfOpen);
        assert_eq!(rig.step(due, &[("a", "p", probe(false, 1, 1))]), CircuitState::Open);
    }
    assert_eq!(rig.status.opening, opening);
}

#[test]
fn it_closes_when_those_that_opened_it_succeed_or_have_no_backlog() {
    for report in [probe(true, 1, 0), probe(false, 0, 2)] {
        let mut rig = Rig::opened(json!({}));
        rig.revision = "2";
        assert_eq!(rig.step(101, &[]), CircuitState::HalfOpen);
        assert_eq!(rig.step(102, &[("b", "q", probe(true, 0, 0))]), CircuitState::HalfOpen);
        assert_eq!(rig.step(103, &[("a", "p", report)]), CircuitState::Closed);
    }
}

#[test]
fn manual_recovery_and_opening_by_hand_wait_for_a_person() {
    let mut by_hand = Rig::new(json!({}));
    by_hand.ask(100, CircuitAction::Open);
    for mut rig in [Rig::opened(json!({"recovery": {"mode": "Manual"}})), by_hand] {
        rig.revision = "2";
        assert_eq!(rig.step(1_000_000, &[]), CircuitState::Open);
        assert_eq!(rig.ask(1_000_001, CircuitAction::Close), CircuitState::Closed);
        assert_eq!(rig.status.request, None);
    }
}

#[test]
fn each_transition_waits_in_the_outbox_for_the_channels_that_are_set() {
    let mut rig = Rig::opened(json!({"notices": {"webhook": {"url": "https://example.com"}}}));
    rig.ask(101, CircuitAction::Close);
    rig.ask(102, CircuitAction::Close);
    let waiting: Vec<_> = rig
        .status
        .outbox
        .iter()
        .map(|notice| (notice.state, notice.opening.is_some(), notice.pending.clone()))
        .collect();
    let both = vec![Channel::Event, Channel::Webhook];
    assert_eq!(waiting, [(CircuitState::Open, true, both.clone()), (CircuitState::Closed, false, both)]);
}

#[test]
fn a_worker_pauses_by_itself_and_keeps_saying_so_while_it_recovers() {
    let rig = Rig::new(json!({"failureThreshold": 2}));
    let view = CircuitView::new("c", &rig.spec, &rig.status);
    let mut breaker = Breaker::new(view.clone(), false, at(0));
    breaker.follow(&view, &BTreeMap::from([("a".to_owned(), 1)]), at(0));
    for count in 1..=3 {
        let failure = json!({"time": at(5), "service": "a", "input": "i", "hubPartition": "0", "sequenceNumber": count, "message": ""});
        breaker.record_failure(from_value::<FailureRecord>(failure).unwrap());
        assert_eq!(breaker.advance(at(5)), count == 3);
    }
    let tripped = |breaker: &Breaker| breaker.report("a", at(40)).unwrap().tripped;
    assert_eq!((breaker.mode("a"), tripped(&breaker), breaker.next_wake(at(5))), (Mode::Pause, true, Some(at(35))));
    breaker.advance(at(35));
    assert!(matches!(breaker.mode("a"), Mode::Probe { .. }) && tripped(&breaker));
    breaker.record_call("a", true, at(36));
    breaker.advance(at(36));
    assert_eq!((breaker.mode("a"), tripped(&breaker)), (Mode::Run, false));
}
