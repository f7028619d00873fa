//! Under `ordering: Key`.

use std::{cell::Cell, collections::BTreeSet};

use super::*;

fn by_key(events: i64, body: usize, key: impl Fn(i64) -> i64) -> Bench {
    let keyed = |n| Event { partition_key: Some(key(n).to_string()), body: vec![0; body], ..event(n) };
    Bench::with(
        json!({"ordering": "Key", "maxBufferedBytes": 32 << 20}),
        start(),
        (0..events).map(keyed).collect(),
        None,
    )
}

/// Every fifth event has one key, which always fails. Returns when all the others are handled.
fn with_a_failing_key(events: i64, body: usize) -> Bench {
    let (mut bench, handled) = (by_key(events, body, |n| if n % 5 == 0 { -1 } else { n % 64 }), Cell::new(0));
    let answer = |call: &[i64]| {
        let fails = call.iter().any(|n| n % 5 == 0);
        handled.set(handled.get() + if fails { 0 } else { call.len() as i64 });
        CallEnd { took: Duration::from_millis(1), ..status(if fails { 500 } else { 200 }).into() }
    };
    bench.calls_until(|_| handled.get() == events / 5 * 4, answer);
    assert!(bench.dead.iter().all(|(sequence, _)| sequence % 5 == 0));
    bench
}

#[test]
fn a_failing_key_holds_up_no_other_and_opens_no_circuit() {
    let began = Instant::now();
    let bench = with_a_failing_key(30_000, 100);
    assert!(bench.now - began < Duration::from_secs(10) && bench.failures.len() < 10, "{:?}", bench.failures);
}

#[test]
fn a_failing_key_whose_backlog_outgrows_memory_is_convicted_in_bulk() {
    let began = Instant::now();
    let bench = with_a_failing_key(15_000, 8000);
    assert!(bench.dead.len() > 2000, "{} dead letters", bench.dead.len());
    assert!(bench.now - began < Duration::from_secs(60), "{:?}", bench.now - began);
}

#[test]
fn other_keys_give_the_strikes_and_the_keys_own_events_wait() {
    let mut bench = by_key(2, 0, |_| 0);
    bench.calls(4, poison(0, 500));
    let mut calls = Vec::new();
    for sequence in 2..6 {
        bench.hub.push(Event { partition_key: Some("other".into()), ..event(sequence) });
        calls.extend(bench.calls(2, poison(0, 500)).concat());
    }
    assert_eq!((calls, bench.dead), (vec![2, 0, 3, 0, 4, 0, 5, 1], vec![(0, Cause::Convicted)]));
}

#[test]
fn with_no_other_key_waiting_its_own_later_events_give_the_strikes() {
    let mut bench = by_key(6, 0, |_| 0);
    bench.drain(poison(0, 500));
    assert_eq!(bench.dead, [(0, Cause::Convicted)]);
}

#[test]
fn a_call_that_began_before_the_failure_gives_no_strike() {
    let mut bench = by_key(1, 0, |n| n);
    bench.calls(3, poison(0, 500));
    let send = |bench: &mut Bench| {
        let sequence = bench.hub.len() as i64;
        bench.hub.push(Event { partition_key: Some(sequence.to_string()), ..event(sequence) });
        bench.next_call()
    };
    let slow_calls: Vec<_> = (0..10).map(|_| send(&mut bench)).collect();
    for call in slow_calls {
        bench.finish(&call, status(200).into());
        assert_eq!(bench.call(poison(0, 500)), [0]);
    }
    assert_eq!((bench.dispatcher.checkpoint(0).1.suspects[&0].strikes, bench.dead), (0, vec![]));
}

#[test]
fn keys_that_hang_take_half_of_the_calls_at_most() {
    let mut bench = by_key(40, 0, |n| n);
    bench.calls_until(|bench| bench.failures.len() == 40, |_| status(500));
    bench.calls(bench.calls.len(), |_| status(500));
    bench.now += Duration::from_secs(60);
    let calls = bench.dispatcher.next_calls(bench.now);
    assert_eq!((calls.len(), calls.iter().all(|call| call.is_suspect)), (8, true));
    bench.hub.extend((40..80).map(|n| Event { partition_key: Some(n.to_string()), ..event(n) }));
    bench.read();
    let calls = bench.dispatcher.next_calls(bench.now);
    assert_eq!((calls.len(), calls.iter().any(|call| call.is_suspect)), (8, false));
}

#[test]
fn a_short_outage_does_not_run_through_all_the_keys() {
    let (mut bench, began) = (by_key(5000, 0, |n| n), Instant::now());
    bench.calls_until(|bench| bench.now - began > Duration::from_secs(5), |_| status(500));
    assert!(bench.failures.len() <= 80, "{}", bench.failures.len());
    let handled: BTreeSet<_> = bench.drain(|_| status(200)).concat().into_iter().collect();
    assert_eq!((handled.len(), bench.dead), (5000, vec![]));
}

#[test]
fn a_skip_ends_for_each_key_at_its_first_success_and_touches_no_other() {
    let key = |n| if n % 2 == 0 { 0 } else { n % 16 };
    let mut bench = by_key(1, 0, key);
    bench.calls(3, poison(0, 500));
    let (position, notes) = bench.dispatcher.checkpoint(0);
    let mut bench =
        Bench::with(bench.rules, (position, Notes { skipping: true, ..notes }), by_key(400, 0, key).hub, None);
    let has_stumbled = Cell::new(false);
    bench.drain(|call| {
        let is_poison = call.iter().any(|n| *n < 20 && n % 2 == 0);
        status(if is_poison || call.contains(&201) && !has_stumbled.replace(true) { 500 } else { 200 })
    });
    assert!(bench.dead.into_iter().eq((0..20).step_by(2).map(|sequence| (sequence, Cause::Skipped))));
    assert!(!bench.dispatcher.checkpoint(0).1.skipping);
}

/// Key 0 has a suspect, which key 1 has passed. Then come so many more events of key 0, and one of key 1.
fn passed_and_then(events: i64, body: usize) -> Bench {
    let mut hub = by_key(events + 3, body, |n| i64::from(n == 1 || n == events + 2)).hub;
    let mut bench = by_key(1, body, |_| 0);
    bench.calls(3, poison(0, 500));
    bench.hub.push(hub[1].clone());
    assert_eq!((bench.call(poison(0, 500)), bench.dispatcher.waiting()), (vec![1], 0));
    std::mem::swap(&mut bench.hub, &mut hub);
    bench
}

#[test]
fn what_comes_after_the_last_success_waits_for_an_outage_even_under_a_passed_key() {
    let mut bench = passed_and_then(50, 0);
    bench.calls(300, |_| status(500));
    assert_eq!((bench.dispatcher.waiting(), bench.failures.len()), (51, 52));
    let mut bench = bench.restart();
    bench.read();
    assert_eq!(bench.dispatcher.waiting(), 51);
}

#[test]
fn a_passed_key_that_fills_the_memory_names_the_command_that_passes_it() {
    let mut bench = passed_and_then(150, 80_000);
    bench.calls(1000, |_| status(500));
    assert_eq!(bench.stall().reason, Reason::TooManySuspects);
}

#[test]
fn a_call_that_was_under_way_when_the_outage_began_passes_nothing() {
    let mut bench = by_key(2, 0, |n| n);
    let (failing, slow) = (bench.next_call(), bench.next_call());
    bench.finish(&failing, status(500).into());
    bench.finish(&slow, status(200).into());
    bench.calls(3, |_| status(500));
    assert_eq!(bench.dispatcher.waiting(), 1);
}
