//! The rules, driven as a worker drives them: through a dispatcher, whose checkpoints go through JSON.

use std::{collections::BTreeMap, time::Instant};

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::Spill;
use crate::{
    api::{Delivery, EventTime, Reason, Scope},
    rules::{
        delivery::{Cause, Dispatcher, Notes, Outcome, Resume},
        event::{Event, Position},
    },
    testing::seeded,
};

#[derive(Default)]
struct InMemory(BTreeMap<u64, Event>);

impl Spill for InMemory {
    fn put(&mut self, event: &Event) -> std::io::Result<u64> {
        let ticket = self.0.last_key_value().map_or(0, |(last, _)| last + 1);
        self.0.insert(ticket, event.clone());
        Ok(ticket)
    }

    fn take(&mut self, ticket: u64) -> std::io::Result<Event> {
        Ok(self.0.remove(&ticket).unwrap())
    }

    fn bytes(&self) -> u64 {
        100 * self.0.len() as u64
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Each event is its arrival, its own time and its key.
fn stream(partition: usize, events: &[(i64, Option<i64>, u8)]) -> Vec<Event> {
    let event = |(sequence, (arrival, time, key)): (usize, &(i64, Option<i64>, u8))| Event {
        partition,
        sequence: sequence as i64,
        enqueued: at(*arrival),
        body: json!({"t": time}).to_string().into(),
        partition_key: Some(key.to_string()),
        ..Event::default()
    };
    events.iter().enumerate().map(event).collect()
}

fn rules(mut fields: Value) -> EventTime {
    (fields["field"], fields["format"]) = (json!("/t"), json!("EpochSeconds"));
    from_value(fields).unwrap()
}

struct Worker {
    rules: EventTime,
    streams: Vec<Vec<Event>>,
    dispatcher: Dispatcher,
    next: Vec<usize>,
    stored: Vec<(Position, Notes)>,
    handled: Vec<Event>,
    dead: BTreeMap<(usize, i64), Cause>,
}

impl Worker {
    fn new(rules: &EventTime, streams: &[Vec<Event>]) -> Self {
        let (stored, dispatcher) = (
            vec![(Position::start(), Notes::default()); streams.len()],
            Dispatcher::new(&Delivery::default(), Vec::new(), None),
        );
        let mut worker = Self {
            rules: rules.clone(),
            streams: streams.to_vec(),
            dispatcher,
            next: Vec::new(),
            stored,
            handled: Vec::new(),
            dead: BTreeMap::new(),
        };
        worker.restart();
        worker
    }

    fn restart(&mut self) {
        let resume = |(position, notes): &(Position, Notes)| Resume {
            remedies: Default::default(),
            key: None,
            position: position.clone(),
            notes: serde_json::from_str(&json!(notes).to_string()).unwrap(),
        };
        self.dispatcher = Dispatcher::new(
            &from_value(json!({"maxBatchSize": 2})).unwrap(),
            self.stored.iter().map(resume).collect(),
            None,
        );
        self.dispatcher.order_by(&self.rules, Box::<InMemory>::default());
        self.next = self.stored.iter().map(|(position, _)| (position.sequence + 1) as usize).collect();
    }

    fn save(&mut self, partition: usize) {
        self.stored[partition] = self.dispatcher.checkpoint(partition);
    }

    fn read(&mut self, partition: usize) -> bool {
        let event = self.streams[partition].get(self.next[partition]).filter(|_| self.dispatcher.wants(partition));
        self.next[partition] += usize::from(event.is_some());
        event.map(|event| self.dispatcher.push(event.clone(), Instant::now())).is_some()
    }

    /// The hub says what it had at that second.
    fn check(&mut self, partition: usize, second: i64) {
        let tail = self.streams[partition].partition_point(|event| event.enqueued < at(second)) as i64 - 1;
        self.dispatcher.set_tail(partition, tail, at(second), Instant::now());
    }

    fn deliver(&mut self) -> bool {
        let now = Instant::now();
        let condemned = self.dispatcher.dead_letters().last().cloned();
        if let Some(condemned) = condemned {
            self.dead.insert((condemned.event.partition, condemned.event.sequence), condemned.cause);
            self.dispatcher.dead_letter_stored(condemned.event.partition, condemned.event.sequence, now);
            return true;
        }
        let Some(call) = self.dispatcher.next_calls(now).pop() else { return false };
        self.handled.extend(call.events.iter().map(|event| Event::clone(event)));
        self.dispatcher.finish(call.lane, Outcome::Done.into(), now);
        true
    }

    /// Reads all that there is, lets the clock come to `second`, and returns all that has been handled.
    fn run_until(&mut self, second: i64) -> Vec<i64> {
        for _ in 0..=self.streams.len() {
            while (0..self.streams.len()).any(|partition| self.read(partition)) || self.deliver() {}
            (0..self.streams.len()).for_each(|partition| self.check(partition, second));
        }
        while self.deliver() {}
        self.handled.iter().map(|event| event.partition as i64 * 100 + event.sequence).collect()
    }
}

const LATER: i64 = 1_000_000;

#[test]
fn stream_analytics_worked_examples_give_their_timestamps_and_order() {
    for name in ["five", "twelve"] {
        let vector: Value =
            serde_json::from_str(&std::fs::read_to_string(format!("tests/vectors/event-time-{name}.json")).unwrap())
                .unwrap();
        let second = |time: &Value| {
            time.as_str().map(|time| format!("1970-01-01T{time}Z").parse::<Timestamp>().unwrap().as_second())
        };
        let (given, span) =
            (vector["events"].as_array().unwrap(), |name: &str| format!("{}s", vector["settings"][name]));
        let events: Vec<_> = given
            .iter()
            .map(|event| (second(&event["arrivalTime"]).unwrap(), second(&event["applicationTime"]), 0))
            .collect();
        let rules = rules(
            json!({"lateArrivalTolerance": span("late_s"), "outOfOrderTolerance": span("out_of_order_s"), "onEarly": "Drop"}),
        );
        let mut worker = Worker::new(&rules, &[stream(0, &events)]);
        assert_eq!(
            json!(worker.run_until(LATER).iter().map(|sequence| sequence + 1).collect::<Vec<_>>()),
            vector["order"]
        );
        for event in &worker.handled {
            assert_eq!(event.time.map(|time| time.as_second()), second(&given[event.sequence as usize]["timestamp"]));
        }
    }
}

#[test]
fn each_policy_is_counted_and_names_its_cause() {
    let policies = json!({"lateArrivalTolerance": "60s", "onLate": "DeadLetter", "onOutOfOrder": "DeadLetter"});
    let events = [
        (100, Some(100), 0),
        (100, Some(401), 0),
        (100, Some(39), 0),
        (100, Some(99), 0),
        (100, None, 0),
        (100, Some(400), 0),
    ];
    let mut worker = Worker::new(&rules(policies), &[stream(0, &events)]);
    assert_eq!(worker.run_until(LATER), [0, 5]);
    assert_eq!(
        worker.dead.into_values().collect::<Vec<_>>(),
        [Cause::Early, Cause::Late, Cause::OutOfOrder, Cause::NoTime]
    );
    assert_eq!(
        json!(worker.dispatcher.orderer.unwrap().take_counts()),
        json!({"early": 1, "late": 1, "outOfOrder": 1, "missing": 1})
    );
}

#[test]
fn a_quiet_partition_holds_a_merge_for_the_late_arrival_tolerance_and_a_backlog_for_as_long_as_it_lasts() {
    let merged = rules(json!({"lateArrivalTolerance": "60s", "scope": "Merged"}));
    let mut worker = Worker::new(&merged, &[stream(0, &[(100, Some(100), 0)]), Vec::new()]);
    assert_eq!((worker.run_until(159), worker.dispatcher.orderer.as_ref().unwrap().due(1)), (vec![], Some(at(160))));
    assert_eq!(worker.run_until(160), [0]);

    let mut worker = Worker::new(&merged, &[stream(0, &[(100, Some(100), 0)]), stream(1, &[(99, Some(99), 0)])]);
    worker.read(0);
    (0..2).for_each(|partition| worker.check(partition, 86_400));
    assert!(!worker.deliver());
    assert_eq!(worker.run_until(86_400), [100, 0]);
}

#[test]
fn a_key_that_sends_once_neither_waits_for_others_nor_pins_the_checkpoint() {
    let by_key = rules(json!({"lateArrivalTolerance": "60s", "outOfOrderTolerance": "5s", "scope": "Key"}));
    let events = [(100, Some(100), 1), (101, Some(50), 2), (102, Some(56), 2), (161, Some(161), 2)];
    let mut worker = Worker::new(&by_key, &[stream(0, &events)]);
    (0..3).for_each(|_| _ = worker.read(0));
    worker.deliver();
    assert_eq!(worker.handled.iter().map(|event| event.time).collect::<Vec<_>>(), [Some(at(50))]);
    assert_eq!(worker.run_until(161), [1, 2, 0]);
    assert_eq!(worker.dispatcher.checkpoint(0).0.sequence, 2);
}

#[test]
fn max_hold_bounds_the_wait_and_keeps_the_order() {
    let patient = rules(json!({"lateArrivalTolerance": "1d", "outOfOrderTolerance": "1h", "maxHold": "10s"}));
    let mut worker = Worker::new(&patient, &[stream(0, &[(100, Some(90), 0), (109, Some(80), 0), (110, Some(85), 0)])]);
    assert_eq!(worker.run_until(110), [1, 0, 2]);
    assert_eq!((worker.handled[2].time, worker.handled[2].original_time), (Some(at(90)), Some(at(85))));
}

#[test]
fn a_full_hold_stalls_by_name_and_releases_nothing_early() {
    let small = rules(
        json!({"lateArrivalTolerance": "1h", "outOfOrderTolerance": "1h", "maxHeldBytes": 1000, "maxSpilledBytes": 1000}),
    );
    let mut worker = Worker::new(&small, &[stream(0, &[(100, Some(100), 0); 50])]);
    assert!(worker.run_until(LATER).is_empty() && worker.next[0] < 50);
    assert_eq!(worker.dispatcher.stall(Instant::now()).unwrap().1.reason, Reason::HoldFull);
}

#[test]
fn held_events_are_delivered_when_the_hub_has_lost_what_came_next() {
    let patient = rules(json!({"lateArrivalTolerance": "1h", "outOfOrderTolerance": "1h"}));
    let mut worker = Worker::new(&patient, &[stream(0, &[(100, Some(100), 0), (100, Some(90), 0)])]);
    assert!(worker.run_until(100).is_empty());
    assert!(!worker.dispatcher.cut_off(0, Instant::now()));
    assert_eq!(worker.run_until(100), [1, 0]);
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Read(usize),
    Check(usize, i64),
    Deliver,
    Save(usize),
    Stop,
    Crash,
}

fn cases() -> impl Strategy<Value = (EventTime, Vec<Vec<Event>>, Vec<Move>)> {
    let pick = |choices: &'static [&'static str]| prop::sample::select(choices);
    let behind = || pick(&["Adjust", "Adjust", "Drop", "DeadLetter"]);
    let policies = (behind(), behind(), pick(&["Accept", "Drop", "DeadLetter"]), pick(&["ArrivalTime", "DeadLetter"]));
    let limits = (0..40, 0..20, prop::option::of(0..30), prop::sample::select(&[0, 1000, 1 << 20][..]));
    let rules = (pick(&["Partition", "Key", "Merged"]), policies, limits).prop_map(|(scope, policies, (late, disorder, hold, memory))| {
        rules(json!({
            "scope": scope, "onLate": policies.0, "onOutOfOrder": policies.1, "onEarly": policies.2, "onMissing": policies.3,
            "lateArrivalTolerance": format!("{late}s"), "outOfOrderTolerance": format!("{disorder}s"), "earlyArrivalTolerance": "10s",
            "maxHold": hold.filter(|_| scope != "Merged").map(|hold| format!("{hold}s")), "maxHeldBytes": memory,
        }))
    });
    let events = prop::collection::vec((100..200i64, prop::option::weighted(0.95, -45..15i64), 0..4u8), 0..60);
    let moves = prop_oneof![
        12 => (0..3usize).prop_map(Move::Read), 2 => (0..3usize, 100..220i64).prop_map(|(partition, second)| Move::Check(partition, second)),
        4 => Just(Move::Deliver), 2 => (0..3usize).prop_map(Move::Save), 1 => Just(Move::Stop), 1 => Just(Move::Crash),
    ];
    (rules, prop::collection::vec(events, 1..4), prop::collection::vec(moves, 0..300)).prop_map(
        |(rules, mut partitions, moves)| {
            partitions.truncate(if rules.scope == Scope::Merged { 3 } else { 1 });
            let stream = |(partition, mut events): (usize, Vec<(i64, Option<i64>, u8)>)| {
                events.sort_by_key(|(arrival, ..)| *arrival);
                stream(
                    partition,
                    &events
                        .into_iter()
                        .map(|(arrival, skew, key)| (arrival, skew.map(|skew| arrival + skew), key))
                        .collect::<Vec<_>>(),
                )
            };
            (rules, partitions.into_iter().enumerate().map(stream).collect(), moves)
        },
    )
}

fn play(rules: &EventTime, streams: &[Vec<Event>], moves: &[Move]) -> Worker {
    let (mut worker, partitions) = (Worker::new(rules, streams), streams.len());
    for step in moves {
        match *step {
            Move::Read(partition) => _ = worker.read(partition % partitions),
            Move::Check(partition, second) => worker.check(partition % partitions, second),
            Move::Deliver => _ = worker.deliver(),
            Move::Save(partition) => worker.save(partition % partitions),
            Move::Stop => {
                (0..partitions).for_each(|partition| worker.save(partition));
                worker.restart();
            }
            Move::Crash => worker.restart(),
        }
    }
    worker.run_until(LATER);
    worker
}

fn timestamps(worker: &Worker) -> std::collections::BTreeSet<(usize, i64, Option<Timestamp>)> {
    worker.handled.iter().map(|event| (event.partition, event.sequence, event.time)).collect()
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn across_planned_stops_each_event_comes_once_and_sorted_or_is_accounted_for((rules, streams, mut moves) in cases()) {
        moves.retain(|step| !matches!(step, Move::Crash));
        let worker = play(&rules, &streams, &moves);
        let mut latest = BTreeMap::new();
        for event in &worker.handled {
            let scope = event.partition_key.as_ref().filter(|_| rules.scope == Scope::Key);
            // Across hub partitions, an event that is adjusted to a time already released can only follow it.
            let rank = (event.time, if rules.scope == Scope::Merged { 0 } else { event.sequence });
            prop_assert!(latest.insert(scope, rank) <= Some(rank), "{event:?} is out of order");
        }
        prop_assert_eq!(timestamps(&worker).len(), worker.handled.len());
        let drops = [json!(rules.on_late), json!(rules.on_out_of_order), json!(rules.on_early)].contains(&json!("Drop"));
        let (accounted, total) = (worker.handled.len() + worker.dead.len(), streams.iter().map(Vec::len).sum::<usize>());
        prop_assert!(accounted == total || drops && accounted < total);
        prop_assert!((0..streams.len()).all(|partition| worker.dispatcher.checkpoint(partition).0.sequence + 1 == streams[partition].len() as i64));
    }

    #[test]
    fn stops_and_crashes_change_no_timestamp_and_no_fate((rules, streams, moves) in cases()) {
        let (undisturbed, disturbed) = (play(&rules, &streams, &[]), play(&rules, &streams, &moves));
        prop_assert_eq!(timestamps(&disturbed), timestamps(&undisturbed));
        prop_assert_eq!(disturbed.dead, undisturbed.dead);
    }
}

#[test]
fn the_hubs_word_on_its_tail_counts_once_reading_gets_there() {
    let patient = rules(json!({"lateArrivalTolerance": "10s", "outOfOrderTolerance": "10s"}));
    let mut worker = Worker::new(&patient, &[stream(0, &[(100, Some(100), 0), (101, Some(99), 0)])]);
    worker.check(0, 200);
    assert!(worker.read(0) && !worker.deliver(), "an unread backlog passed for silence");
    assert!(worker.read(0) && worker.deliver(), "it waits for another check");
    while worker.deliver() {}
    assert_eq!(worker.handled.iter().map(|event| event.sequence).collect::<Vec<_>>(), [1, 0]);
}
