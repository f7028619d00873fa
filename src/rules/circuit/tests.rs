use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    api::{
        CallReport, Channel, CircuitAction, CircuitReason, CircuitRequest, CircuitSpec, CircuitState, CircuitStatus,
        CircuitView, FailureRecord,
    },
    rules::delivery::Outcome,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A circuit whose status goes through JSON at each step, as it does when the operator restarts.
struct Rig {
    spec: CircuitSpec,
    status: CircuitStatus,
    revision: &'static str,
    wake: Option<Timestamp>,
}

impl Rig {
    fn new(spec: Value) -> Self {
        let mut rig =
            Self { spec: from_value(spec).unwrap(), status: CircuitStatus::default(), revision: "1", wake: None };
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
            call_timeout: Duration::from_secs(30),
            obstacle: None,
            reports: reports
                .iter()
                .zip(&parsed)
                .filter(|(given, _)| given.0 == service)
                .map(|(given, report)| (given.1, report))
                .collect(),
        });
        let mut next = step(&self.spec, &self.status, &evidence, at(second));
        self.wake = next_wake(&self.spec, &next, &evidence);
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

fn failure(second: i64, sequence: i64) -> FailureRecord {
    let fields = json!({"time": at(second), "service": "a", "input": "i", "hubPartition": "0", "sequenceNumber": sequence, "message": ""});
    from_value(fields).unwrap()
}

/// For one hub partition of the service `a`.
fn breaker(spec: Value, alone: bool) -> Breaker {
    let rig = Rig::new(spec);
    let view = CircuitView::new("c", &rig.spec, &rig.status);
    let mut breaker = Breaker::new(view.clone(), alone, at(0));
    breaker.follow(
        &view,
        &BTreeMap::from([("a".to_owned(), Hosted { hub_partitions: 1, ..Hosted::default() })]),
        at(0),
    );
    breaker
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
    assert_eq!(rig.wake, Some(at(72)));
    rig.step(72, &[old]);
    assert_eq!((rig.wake, rig.status.window), (None, vec![]));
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
    let mut breaker = breaker(json!({"failureThreshold": 2}), false);
    for count in 1..=3 {
        breaker.record_failure(failure(5, count));
        assert_eq!(breaker.advance(at(5)), count == 3);
    }
    let tripped = |breaker: &Breaker| breaker.report("a", at(40)).unwrap().tripped;
    assert_eq!((breaker.mode(), tripped(&breaker), breaker.next_wake(at(5))), (Mode::Pause, true, Some(at(35))));
    breaker.advance(at(35));
    assert!(matches!(breaker.mode(), Mode::Probe { .. }) && tripped(&breaker));
    breaker.record_call("a", &Outcome::Done, 1, at(36));
    breaker.advance(at(36));
    assert_eq!((breaker.mode(), tripped(&breaker)), (Mode::Run, false));
}

#[test]
fn with_a_ratio_failures_must_be_that_share_of_all_pods_events() {
    let mut rig = Rig::new(json!({"failureRatio": "20%"}));
    let handled = |second: i64, count: u32| json!({"handled": {second.to_string(): count}});
    rig.step(10, &[("a", "q", handled(10, 2000))]);
    assert_eq!((&rig.status.window, rig.wake), (&vec![], None), "a healthy stream is written down");
    let both = [("a", "p", failures(20, 499)), ("a", "q", handled(10, 2000))];
    assert_eq!((rig.step(20, &both), rig.wake), (CircuitState::Closed, Some(at(41))));
    assert_eq!(rig.step(40, &[]), CircuitState::Closed, "the pods have died, and their counts remain");
    assert_eq!(rig.step(41, &[]), CircuitState::Open, "the successes have left the window");

    for (failed, handled, state) in
        [(100, handled(1, 0), CircuitState::Closed), (500, handled(1, 2000), CircuitState::Open)]
    {
        let mut rig = Rig::new(json!({"failureRatio": "20%"}));
        assert_eq!(rig.step(1, &[("a", "p", failures(1, failed)), ("b", "q", handled)]), state);
    }
}

#[test]
fn with_a_ratio_a_worker_leaves_the_decision_to_the_operator_and_reports_in_steps() {
    let mut breaker = breaker(json!({"failureThreshold": 0, "failureRatio": "20%", "window": "1h"}), false);
    breaker.record_failure(failure(0, 0));
    let mut reports = Vec::new();
    for second in 0..7200 {
        breaker.record_call("a", &Outcome::Done, 1, at(second));
        assert!(!breaker.advance(at(second)));
        reports.push(breaker.report("a", at(second)).unwrap().handled);
    }
    reports.dedup();
    assert_eq!((reports.len(), reports.last().unwrap().len()), (720, 31));
}

#[test]
fn only_unbroken_503s_make_a_service_unavailable() {
    let after_a_minute_of = |spec: Value, outcomes: &[Outcome]| {
        let mut breaker = breaker(spec, true);
        for (second, outcome) in (0..=60).zip(outcomes.iter().cycle()) {
            breaker.record_call("a", outcome, 1, at(second));
            assert!(!breaker.advance(at(second)) || second == 60);
        }
        breaker.status().message.clone()
    };
    let (spec, status) = (json!({"unavailableFor": "1m"}), |code| Outcome::of_answer(code, "db".into(), None));
    assert_eq!(
        after_a_minute_of(spec.clone(), &[status(503)]),
        "every call has been answered 503 for 1m in a (HTTP 503: db)"
    );
    assert_eq!(after_a_minute_of(json!({}), &[status(503)]), "");
    for other in [status(429), status(200), Outcome::NotListening] {
        assert_eq!(after_a_minute_of(spec.clone(), &[status(503), other.clone()]), "");
        assert_eq!(after_a_minute_of(spec.clone(), &[other]), "");
    }
}

#[test]
fn unavailability_needs_every_pod_and_fails_a_probe_too() {
    let (mut rig, away) = (Rig::new(json!({"unavailableFor": "1m"})), ("a", "p", json!({"unavailable": "HTTP 503"})));
    assert_eq!(rig.step(60, &[away.clone(), ("a", "q", json!({"available": true}))]), CircuitState::Closed);
    rig.step(61, &[away.clone(), ("a", "q", json!({}))]);
    assert_eq!(rig.status.reason, CircuitReason::Unavailable);
    assert_eq!(rig.step(91, &[]), CircuitState::HalfOpen);
    rig.step(151, &[away]);
    assert_eq!(rig.status.reason, CircuitReason::ProbeFailed);
}

#[test]
fn a_probe_with_no_result_fails_at_its_deadline_and_says_why() {
    for (recovery, deadline) in [(json!({}), 790), (json!({"probeDeadline": "5s"}), 135)] {
        let mut rig = Rig::opened(json!({"recovery": recovery}));
        assert_eq!((rig.step(130, &[]), rig.wake), (CircuitState::HalfOpen, Some(at(deadline))));
        assert_eq!(rig.step(deadline - 1, &[]), CircuitState::HalfOpen);
        assert_eq!((rig.step(deadline, &[]), rig.status.failed_probes), (CircuitState::Open, 1));
        assert!(rig.status.message.ends_with(": no worker has started"), "{}", rig.status.message);
    }
}

#[test]
fn a_circuit_that_opens_again_soon_waits_longer_each_time() {
    let (mut rig, mut now) = (Rig::opened(json!({})), 100);
    for (wait, closed_for) in [(30, 5), (60, 599), (120, 600), (30, 0)] {
        assert_eq!(rig.status.next_probe, Some(at(now + wait)));
        rig.step(now + wait, &[]);
        assert_eq!(rig.step(now + wait, &[("a", "p", probe(true, 0, 0))]), CircuitState::Closed);
        now += wait + closed_for;
        rig.step(now, &[("a", "p", json!({"tripped": true}))]);
    }
    rig.ask(now, CircuitAction::Close);
    rig.step(now, &[("a", "p", json!({"tripped": true}))]);
    assert_eq!(rig.status.next_probe, Some(at(now + 30)), "a person has closed it");
}
