//! Rounds and strikes within one order.

use super::*;

fn singly(events: i64) -> Bench {
    Bench::new(json!({"maxBatchSize": 1}), events)
}

#[test]
fn rounds_start_at_the_oldest_suspect_reach_further_each_time_and_count_each_event_once() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1, "retry": {"maxAttempts": 2}}), 20);
    assert_eq!(bench.calls(16, |_| status(500)).concat(), [0, 0, 0, 1, 1, 0, 1, 2, 2, 0, 1, 2, 3, 3, 4, 4]);
    assert_eq!(bench.failures, [0, 1, 2, 3, 4]);
    assert_eq!(bench.dispatcher.checkpoint(0).0.sequence, -1);
    assert_eq!(bench.drain(|_| status(200)).concat(), (0..20).collect::<Vec<_>>());
    assert_eq!(bench.dead, []);
}

#[test]
fn an_outage_that_ends_in_mid_round_convicts_nobody_and_what_went_ahead_comes_again() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1, "retry": {"maxAttempts": 1}}), 4);
    assert_eq!(bench.calls(5, |_| status(500)).concat(), [0, 0, 1, 0, 1]);
    let ended = bench.now;
    assert_eq!(bench.drain(|_| status(200)).concat(), [2, 0, 1, 2, 3]);
    assert_eq!((bench.dead, bench.now), (vec![], ended));
}

#[test]
fn poison_in_a_backlog_costs_its_attempts_and_four_more_calls_and_nothing_comes_twice() {
    let mut bench = singly(7);
    assert_eq!(bench.drain(poison(0, 500)).concat(), [0, 0, 0, 0, 1, 0, 2, 0, 3, 0, 4, 5, 6]);
    assert_eq!(bench.dead, [(0, Cause::Convicted)]);
}

#[test]
fn strikes_and_what_went_ahead_survive_a_restart() {
    let mut bench = singly(6);
    assert_eq!(bench.calls(10, poison(0, 500)).concat(), [0, 0, 0, 0, 1, 0, 2, 0, 3, 0]);
    let mut convicting = bench.restart();
    assert_eq!(convicting.drain(poison(0, 500)).concat(), [0, 4, 5]);
    assert_eq!(convicting.dead, [(0, Cause::Convicted)]);

    // The suspect succeeds before the others have been read again.
    let mut recovering = bench.restart();
    recovering.hub.truncate(1);
    recovering.call(|_| status(200));
    recovering.hub = bench.hub;
    assert_eq!(recovering.drain(|_| status(200)).concat(), [1, 2, 3, 4, 5]);
}

#[test]
fn what_went_ahead_is_not_done_until_the_dead_letter_is_stored() {
    let mut bench = singly(6);
    bench.calls(10, poison(0, 500));
    let call = bench.next_call();
    bench.dispatcher.finish(call.lane, status(200).into(), bench.now);
    assert!(bench.dispatcher.dead_letters().next().is_some());
    assert_eq!(bench.restart().drain(|_| status(200)).concat(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn flakiness_asks_for_more_strikes_and_survives_a_restart() {
    let mut bench = singly(200);
    for _ in 0..30 {
        bench.call(|_| status(500));
        bench.calls(2, |_| status(200));
    }
    let mut bench = bench.restart();
    let calls = bench.calls_until(|bench| !bench.dead.is_empty(), poison(60, 500));
    // By then about 38% of the recent successes came after a failure, and 0.38 to the power of 22 is below 1e-9.
    assert_eq!(calls.concat().into_iter().filter(|sequence| *sequence == 60).count(), 3 + 1 + 19);
}

#[test]
fn failures_earn_no_strikes_while_the_health_check_fails() {
    let unhealthy = |call: &[i64]| CallEnd { unhealthy: Some("it answers 503".into()), ..poison(0, 500)(call).into() };
    let (mut bench, began) = (singly(30), Instant::now());
    bench.calls_until(|bench| bench.now - began > Duration::from_secs(7200), unhealthy);
    assert!(bench.dead.is_empty() && bench.stall().message.contains("it answers 503"));
    assert_eq!(bench.drain(|_| status(200)).concat(), (0..30).collect::<Vec<_>>());
}

#[test]
fn a_blocked_event_is_not_offered_for_skipping_while_the_health_check_fails() {
    for (unhealthy, advice) in [(Some("it answers 503"), "skip nothing"), (None, "if the event is bad")] {
        let answer = |call: &[i64]| CallEnd { unhealthy: unhealthy.map(str::to_owned), ..poison(0, 500)(call).into() };
        let (mut bench, began) = (Bench::new(json!({"maxBatchSize": 1, "onFailure": "Block"}), 3), Instant::now());
        bench.calls_until(|bench| bench.now - began > Duration::from_secs(60), answer);
        assert!(bench.stall().message.contains(advice), "{}", bench.stall());
    }
}

#[test]
fn a_slow_round_skips_suspects_and_they_get_no_strike_from_it() {
    let hanging = |call: &[i64]| match call {
        [0 | 1] => CallEnd { took: Duration::from_secs(30), ..Outcome::TimedOut(no_answer()).into() },
        _ => status(200).into(),
    };
    let mut bench = Bench::new(json!({"maxBatchSize": 1, "retry": {"maxAttempts": 1}}), 9);
    assert_eq!(bench.calls_until(|bench| !bench.dead.is_empty(), hanging).concat(), [0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5]);
    assert_eq!(bench.dead, [(0, Cause::Convicted)]);
}

#[test]
fn a_lone_suspect_is_given_up_after_an_hour() {
    let mut bench = Bench::new(json!({}), 1);
    let began = bench.now;
    bench.drain(|_| status(500));
    assert_eq!(bench.dead, [(0, Cause::Abandoned)]);
    assert!((3600..3640).contains(&(bench.now - began).as_secs()));
}

#[test]
fn time_without_a_handler_does_not_count_towards_the_hour() {
    let (mut bench, began) = (singly(1), Instant::now());
    bench.calls(5, |_| status(500));
    bench.calls_until(|bench| bench.now - began > Duration::from_secs(4000), |_| Outcome::NotListening);
    bench.calls(10, |_| status(500));
    assert_eq!(bench.dead, []);
}

#[test]
fn a_dropped_connection_counts_as_flakiness() {
    let mut bench = singly(2);
    bench.call(|_| Outcome::Lost(no_answer()));
    bench.call(|_| status(200));
    assert_eq!(json!(bench.dispatcher.checkpoint(0).1)["flakiness"], "1");
}

#[test]
fn a_run_too_long_to_see_past_names_the_command_that_passes_it() {
    let run = |call: &[i64]| status(if call[0] < 3000 || call.contains(&3100) { 500 } else { 200 });
    let mut bench = Bench::new(json!({}), 3200);
    bench.calls(3, run);
    let is_named =
        |bench: &Bench| bench.dispatcher.stall(bench.now).is_some_and(|(_, it)| it.reason == Reason::TooManySuspects);
    bench.calls_until(is_named, run);
    assert!(bench.stall().message.ends_with("with: skip all") && bench.dead.is_empty());

    let (position, notes) = bench.dispatcher.checkpoint(0);
    let mut bench = Bench::resume(json!({}), (position, Notes { skipping: true, ..notes }), 3200);
    bench.calls(2000, run);
    let mut bench = bench.restart();
    bench.drain(run);
    let skipped = (2000..3000).map(|sequence| (sequence, Cause::Skipped));
    assert!(bench.dead.into_iter().eq(skipped.chain([(3100, Cause::Convicted)])));
    assert_eq!(bench.failures, [3100]);
}

#[test]
fn large_events_leave_room_for_those_that_judge_a_suspect() {
    let hub = (0..6).map(|sequence| Event { body: vec![0; 1 << 20], ..event(sequence) }).collect();
    let mut bench = Bench::with(json!({"maxBufferedBytes": 8 << 20}), start(), hub, None);
    bench.drain(poison(0, 500));
    assert_eq!(bench.dead, [(0, Cause::Convicted)]);
}

#[test]
fn suspects_that_nothing_can_judge_can_be_abandoned() {
    let mut bench = singly(2);
    bench.calls(6, |_| status(500));
    assert!(!bench.dispatcher.holds_only_suspects());
    bench.call(|_| status(500));
    assert!(bench.dispatcher.holds_only_suspects());
    bench.dispatcher.abandon(0);
    assert_eq!(
        bench.dispatcher.dead_letters().next().map(|first| (first.event.sequence, first.cause)),
        Some((0, Cause::Abandoned))
    );
}

#[test]
fn a_round_reaches_as_far_when_its_suspects_are_still_being_read() {
    let mut bench = Bench::new(json!({"maxBatchSize": 1, "retry": {"maxAttempts": 1}}), 30);
    bench.calls_until(|bench| bench.failures.len() == 9, |_| status(500));
    let mut bench = bench.restart();
    bench.hub.truncate(2);
    bench.call(|_| status(500));
    bench.hub.extend((2..30).map(event));
    assert_eq!(bench.calls(17, |_| status(500)).concat(), (1..=16).chain([0]).collect::<Vec<_>>());
}

#[test]
fn suspects_in_a_checkpoint_without_strikes_are_judged_afresh_and_not_counted_again() {
    let error = json!({"status": 500, "message": "down"});
    let notes = json!({"failed": [[0, 2]], "attempts": {"0": 7}, "calls": 7, "error": error, "done": [[4, 4]]});
    let resume = || Bench::resume(json!({}), (Position::start(), serde_json::from_value(notes.clone()).unwrap()), 9);
    let mut recovering = resume();
    assert_eq!(json!(recovering.drain(|_| status(200))), json!([[0], [1, 2, 3, 5, 6, 7, 8]]));
    let mut convicting = resume();
    assert_eq!(convicting.drain(poison(0, 500)).concat(), [0, 1, 0, 2, 0, 3, 0, 5, 6, 7, 8]);
    assert_eq!((convicting.dead, convicting.failures), (vec![(0, Cause::Convicted)], vec![]));
}
