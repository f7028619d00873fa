//! What ordering by event time costs: `penstock run` drains a backlog from `penstock hub`.

mod common;

use std::time::{Duration, Instant};

use common::{
    Counter, cpu_seconds, medians, peak_mib, runs,
    support::{Value, hub::Hub, json, manifests::input},
};
use jiff::Timestamp;

const EVENTS: usize = 200_000;

/// Seconds from the start of reading, and the CPU seconds and peak MiB of the whole process.
fn drain(hub: &Hub, events: usize, event_time: &Value) -> [f64; 3] {
    let counter = Counter::start(Duration::ZERO);
    let rig = counter.rig(hub);
    let mut run =
        rig.run(json!({"inputs": [input("billing", json!({"key": {"field": "/key"}}))], "eventTime": event_time}));
    run.says("reading");
    let start = Instant::now();
    counter.reaches(events);
    let figures = [start.elapsed().as_secs_f64(), cpu_seconds(run.id()), peak_mib(run.id())[0]];
    run.stop();
    assert_eq!(counter.tally().repeats, 0);
    figures
}

/// Event `n` arrives at millisecond `n` of a day long past, and its own time is up to a second before that.
fn backlog(partitions: usize, events: usize, keys: usize, padding: usize) -> Hub {
    let hub = common::hub(partitions, &["--arrival-time-field=/arrived"]);
    let at = |millis: usize| Timestamp::from_millisecond(1_600_000_000_000 + millis as i64).unwrap();
    let event = |n: usize| json!({"arrived": at(n + 1000), "at": at(n + n * 7919 % 1000), "key": n % keys, "n": n, "padding": "x".repeat(padding)});
    common::fill(&hub, partitions, events, event);
    hub
}

fn main() {
    let hub = backlog(4, EVENTS, 1000, 900);
    let ordered = |scope, tolerance| json!({"field": "/at", "lateArrivalTolerance": tolerance, "outOfOrderTolerance": tolerance, "scope": scope});
    let cases = [
        ("unordered", Value::Null),
        ("Partition", ordered("Partition", "2s")),
        ("Key", ordered("Key", "2s")),
        ("Merged", ordered("Merged", "2s")),
    ];
    let figures = medians(&cases, |(_, event_time)| drain(&hub, EVENTS, event_time));
    println!("{EVENTS} events of 1 KB, 4 partitions, medians of {}", runs());
    println!("{:12}{:>10}{:>8}{:>14}{:>8}", "scope", "events/s", "share", "events/CPU-s", "share");
    for ((name, _), own) in cases.iter().zip(&figures) {
        let [(wall, wall_share), (cpu, cpu_share)] =
            [0, 1].map(|figure| (EVENTS as f64 / own[figure], 100.0 * figures[0][figure] / own[figure]));
        println!("{name:12}{wall:10.0}{wall_share:7.0}%{cpu:14.0}{cpu_share:7.0}%");
    }

    let hubs = [100_000, 300_000, 1_000_000].map(|events| (events, backlog(1, events, events, 0)));
    let figures = medians(&hubs, |(events, hub)| drain(hub, *events, &ordered("Key", "1h")));
    println!("\nall held at once, each with a key of its own");
    println!("{:>10}{:>10}{:>14}{:>10}", "events", "seconds", "CPU seconds", "own MiB");
    for ((events, _), [seconds, cpu_seconds, peak_mib]) in hubs.iter().zip(figures) {
        println!("{events:10}{seconds:10.1}{cpu_seconds:14.1}{peak_mib:10.0}");
    }
}
