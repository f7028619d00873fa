use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::{
    api::{Delivery, Reason},
    event::Position,
};

/// One dispatcher, whose clock jumps to its next wake-up whenever it has nothing to call.
struct Bench {
    dispatcher: Dispatcher,
    now: Instant,
    dead: Vec<(i64, Cause)>,
    failures: Vec<i64>,
}

fn event(sequence: i64) -> Event {
    Event { sequence, offset: sequence.to_string(), ..Event::default() }
}

impl Bench {
    fn resume(rules: serde_json::Value, (position, notes): (Position, Notes), events: i64) -> Self {
        let (rules, now): (Delivery, _) = (serde_json::from_value(rules).unwrap(), Instant::now());
        let mut dispatcher = Dispatcher::new(&rules, vec![Resume { key: None, position, notes }], None);
        (0..events).for_each(|sequence| dispatcher.push(event(sequence), now));
        dispatcher.set_tail(0, events - 1, jiff::Timestamp::UNIX_EPOCH, now);
        Self { dispatcher, now, dead: Vec::new(), failures: Vec::new() }
    }

    fn new(rules: serde_json::Value, events: i64) -> Self {
        Self::resume(rules, (Position::start(), Notes::default()), events)
    }

    /// Makes the next call, and returns what was in it.
    fn call(&mut self, answer: impl Fn(&[i64]) -> Outcome) -> Vec<i64> {
        let call = loop {
            match self.dispatcher.next_calls(self.now).pop() {
                Some(call) => break call,
                None => self.now = self.dispatcher.next_wake(self.now).expect("it would wait for ever"),
            }
        };
        let sequences: Vec<_> = call.events.iter().map(|event| event.sequence).collect();
        self.failures.extend(self.dispatcher.finish(call.lane, answer(&sequences), self.now).map(|f| f.sequence));
        while let Some(condemned) = self.dispatcher.next_dead_letter() {
            self.dead.push((condemned.event.sequence, condemned.cause));
            self.dispatcher.buried(self.now);
        }
        sequences
    }

    fn calls(&mut self, count: usize, answer: impl Fn(&[i64]) -> Outcome) -> Vec<Vec<i64>> {
        (0..count).map(|_| self.call(&answer)).collect()
    }
}

fn status(code: u16) -> Outcome {
    Outcome::of_answer(code, String::new(), None)
}

fn poison(sequence: i64, code: u16) -> impl Fn(&[i64]) -> Outcome {
    move |call| status(if call.contains(&sequence) { code } else { 200 })
}

#[test]
fn a_rejected_batch_is_split_in_order_until_the_bad_event_stands_alone() {
    let mut bench = Bench::new(json!({}), 8);
    assert_eq!(
        json!(bench.calls(7, poison(2, 400))),
        json!([[0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3], [0, 1], [2, 3], [2], [3], [4, 5, 6, 7]])
    );
    assert_eq!((bench.dead, bench.failures), (vec![(2, Cause::Rejected)], vec![2]));
}

#[test]
fn rounds_start_at_the_oldest_suspect_reach_twice_as_far_and_count_each_event_once() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1}), 20);
    assert_eq!(bench.calls(13, |_| status(500)).concat(), [0, 0, 0, 0, 1, 0, 1, 2, 0, 1, 2, 3, 4]);
    assert_eq!(bench.failures, [0, 1, 2, 3, 4]);
    assert_eq!(bench.dispatcher.checkpoint(0).0.sequence, -1);
    assert_eq!(bench.calls(20, |_| status(200)).concat(), (0..20).collect::<Vec<_>>());
    assert_eq!(bench.dead, []);
}

#[test]
fn an_outage_that_ends_in_mid_round_convicts_that_rounds_earlier_events() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1, "retry": {"maxAttempts": 1}}), 9);
    assert_eq!(bench.calls(5, |_| status(500)).concat(), [0, 0, 1, 0, 1]);
    assert_eq!(bench.call(|_| status(200)), [2]);
    assert_eq!(bench.dead, [(0, Cause::Convicted), (1, Cause::Convicted)]);
}

#[test]
fn a_lone_suspect_is_given_up_after_an_hour() {
    let mut bench = Bench::new(json!({}), 1);
    let start = bench.now;
    while bench.dead.is_empty() {
        bench.call(|_| status(500));
    }
    assert_eq!(bench.dead, [(0, Cause::Abandoned)]);
    assert!((3600..3615).contains(&(bench.now - start).as_secs()));
}

#[test]
fn retry_after_is_honoured_and_uses_no_attempt() {
    let mut bench = Bench::new(json!({}), 2);
    let start = bench.now;
    let calls = bench.calls(10, |_| Outcome::of_answer(429, String::new(), Some(Duration::from_secs(60))));
    assert_eq!((calls, bench.now - start), (vec![vec![0, 1]; 10], Duration::from_secs(540)));
    assert_eq!((bench.dispatcher.stall(bench.now).unwrap().1.reason, bench.failures), (Reason::HandlerBusy, vec![]));
}

#[test]
fn block_never_moves_past_a_failing_event_until_it_is_skipped() {
    let rules = json!({"onFailure": "Block", "maxBatchSize": 1});
    let mut bench = Bench::new(rules.clone(), 3);
    assert!(bench.calls(1000, poison(1, 400))[1..].iter().all(|call| *call == [1]));
    assert_eq!((bench.dispatcher.stall(bench.now).unwrap().1.reason, &bench.failures), (Reason::Blocked, &vec![1]));

    let (position, mut notes) = bench.dispatcher.checkpoint(0);
    assert_eq!((position.sequence, notes.failing_head(), notes.calls), (0, Some(1), Some(999)));
    notes.skip(1);
    assert_eq!(Bench::resume(rules, (position, notes), 3).call(poison(1, 400)), [2]);
}

#[test]
fn the_attempts_of_an_event_that_kills_the_handler_survive_the_pod() {
    let killer = |call: &[i64]| match call.contains(&1) {
        true => Outcome::Lost(CallError { status: None, message: String::new() }),
        false => status(200),
    };
    let (mut checkpoint, mut calls) = ((Position::start(), Notes::default()), Vec::new());
    for _ in 0..5 {
        let mut bench = Bench::resume(json!({}), checkpoint, 3);
        calls.push(bench.call(killer));
        checkpoint = bench.dispatcher.checkpoint(0);
    }
    let mut bench = Bench::resume(json!({}), checkpoint, 3);
    calls.extend(bench.calls(2, killer));
    assert_eq!(json!(calls), json!([[0, 1, 2], [0], [1], [1], [1], [1], [2]]));
    assert_eq!(bench.dead, [(1, Cause::Convicted)]);
}

#[test]
fn nothing_moves_while_a_dead_letter_is_unwritten() {
    let Bench { mut dispatcher, now, .. } = Bench::new(json!({"maxBatchSize": 1}), 2);
    dispatcher.next_calls(now);
    dispatcher.finish(0, status(400), now);
    assert!(dispatcher.next_calls(now).is_empty());
    assert_eq!(dispatcher.checkpoint(0).0.sequence, -1);
}

#[test]
fn a_split_and_the_heads_attempts_go_on_after_a_restart() {
    let (mut checkpoint, mut sizes) = ((Position::start(), Notes::default()), Vec::new());
    for _ in 0..6 {
        let mut bench = Bench::resume(json!({}), checkpoint, 8);
        sizes.push(bench.call(poison(0, 500)).len());
        checkpoint = bench.dispatcher.checkpoint(0);
    }
    assert_eq!((sizes, checkpoint.1.failing_head()), (vec![8, 4, 2, 1, 1, 1], Some(0)));
}

#[test]
fn a_long_pause_always_voids_the_round() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1, "retry": {"maxAttempts": 1}}), 3);
    let own_breaker = |call: &[i64]| match call {
        [0] => status(500),
        _ => Outcome::of_answer(503, String::new(), Some(Duration::from_secs(30))),
    };
    assert_eq!(bench.calls(5, own_breaker).concat(), [0, 0, 1, 0, 1]);
    assert_eq!((bench.calls(3, |_| status(200)).concat(), bench.dead), (vec![0, 1, 2], vec![]));
}

#[test]
fn a_failed_probe_calls_again_after_a_rest() {
    let mut bench = Bench::new(json!({}), 0);
    bench.dispatcher = Dispatcher::new(
        &Delivery::default(),
        vec![Resume { key: None, position: Position::start(), notes: Notes::default() }],
        Some(16),
    );
    (0..9).for_each(|sequence| bench.dispatcher.push(event(sequence), bench.now));
    bench.calls(5, |_| status(500));
    let failed_at = bench.now;
    assert_eq!(bench.dispatcher.probe_end(), Some(ProbeEnd::Failed));
    assert_eq!((bench.call(|_| status(200)), bench.now - failed_at), (vec![0], Duration::from_secs(60)));
}

#[test]
fn suspects_that_nothing_can_judge_can_be_abandoned() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1}), 2);
    bench.calls(4, |_| status(500));
    assert!(!bench.dispatcher.holds_only_suspects());
    bench.call(|_| status(500));
    assert!(bench.dispatcher.holds_only_suspects());
    bench.dispatcher.abandon(0);
    assert_eq!(
        bench.dispatcher.next_dead_letter().map(|first| (first.event.sequence, first.cause)),
        Some((0, Cause::Abandoned))
    );
}

#[test]
fn a_round_reaches_as_far_when_its_suspects_are_still_being_read() {
    let notes = serde_json::from_value(json!({"failed": [[0, 9]], "attempts": {"0": 3}})).unwrap();
    let mut bench = Bench::resume(json!({}), (Position::start(), notes), 2);
    bench.call(|_| status(500));
    (2..30).for_each(|sequence| bench.dispatcher.push(event(sequence), bench.now));
    assert_eq!(bench.calls(19, |_| status(500)).concat(), (1..=18).chain([0]).collect::<Vec<_>>());
}
