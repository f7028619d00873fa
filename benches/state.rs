//! What state costs: for each event, for each key, and in a handover.

mod common;

use std::time::{Duration, Instant};

use common::{
    Counter, cpu_seconds, medians, order, peak_mib,
    support::{Value, json, manifests::input, merged},
};
use nix::{
    sys::{
        signal::Signal,
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};

fn keyed(changes: Value) -> Value {
    merged(json!({"inputs": [input("billing", json!({"key": {"field": "/key"}}))]}), &changes)
}

/// Each hub partition has 250 keys, so every event of a call has its own, and its state.
fn counting() {
    const EVENTS: usize = 192_000;
    let hub = common::hub(4, &[]);
    common::fill(&hub, 4, EVENTS, order);
    let cases = [
        ("no state", json!({})),
        ("state", json!({"state": {}})),
        ("state and window", json!({"state": {}, "window": {"size": "365d"}})),
    ];
    let rates = medians(&cases, |(_, spec)| {
        let counter = if spec["state"].is_null() { Counter::start(Duration::ZERO) } else { Counter::counting(0) };
        let rig = counter.rig(&hub);
        counter.rates(&rig.run(keyed(spec.clone())), EVENTS)
    });
    println!("{:20}{:>16}{:>22}", "", "events a second", "for each CPU-second");
    for ((name, _), [rate, by_cpu]) in cases.iter().zip(&rates) {
        println!("{name:20}{rate:9.0}{:6.2}x{by_cpu:15.0}{:6.2}x", rate / rates[0][0], by_cpu / rates[0][1]);
    }
}

/// Each key has four events, in one hub partition that is checkpointed every second.
fn keys() {
    let cases = [10_000, 30_000, 100_000, 250_000].map(|keys: usize| {
        let hub = common::hub(1, &[]);
        common::fill(&hub, 1, 4 * keys, |n| json!({"n": n, "key": n % keys}));
        (keys, hub)
    });
    let figures = medians(&cases, |(keys, hub)| {
        let peak = |counter: Counter, spec| {
            let rig = counter.rig(hub);
            // Events that wait would take more memory than the state.
            let lean = json!({"checkpoints": {"interval": "1s"}, "delivery": {"maxBufferedBytes": "8Mi"}});
            let run = rig.run(keyed(merged(lean, &spec)));
            let (first, start, cpu) = (counter.reaches(1), Instant::now(), cpu_seconds(run.id()));
            counter.reaches(4 * keys);
            let seconds = start.elapsed().as_secs_f64() * (4 * keys) as f64 / (4 * keys - first) as f64;
            rig.store.passes(4 * keys);
            [seconds, cpu_seconds(run.id()) - cpu, peak_mib(run.id())[0]]
        };
        let [seconds, cpu, memory] = peak(Counter::counting(0), json!({"state": {}}));
        [seconds, cpu, memory, memory - peak(Counter::start(Duration::ZERO), json!({}))[2]]
    });
    println!("{:>8}{:>17}{:>17}{:>17}{:>26}", "keys", "seconds", "CPU-seconds", "own MiB", "MiB more than no state");
    for ((keys, _), row) in cases.iter().zip(&figures) {
        let [time, cpu, memory, more] =
            [0, 1, 2, 3].map(|at| format!("{:.2} {:4.1}x", row[at], row[at] / figures[0][at]));
        println!("{keys:8}{time:>17}{cpu:>17}{memory:>17}{more:>26}");
    }
}

/// From telling a busy worker to stop until a new process has delivered an event. All keys have changed since the last
/// checkpoint, or a hundred have.
fn handover() {
    const KEYS: usize = 100_000;
    const EVENTS: usize = 4 * KEYS;
    let cases = [("no state", 1), ("100 keys changed", 100), ("all keys changed", KEYS)].map(|(name, busy)| {
        let hub = common::hub(1, &[]);
        common::fill(&hub, 1, EVENTS, |n| json!({"n": n, "key": if n < KEYS { n } else { n % busy }}));
        (name, busy > 1, hub)
    });
    let seconds = medians(&cases, |(_, has_state, hub)| {
        // With the key and the framing, each takes 168 bytes.
        let counter = if *has_state { Counter::counting(112) } else { Counter::start(Duration::ZERO) };
        let state = has_state.then(|| json!({"maxBytes": "17Mi"}));
        let (rig, spec) = (counter.rig(hub), keyed(json!({"state": state, "checkpoints": {"interval": "1h"}})));
        let mut run = rig.run(spec.clone());
        counter.reaches(KEYS);
        run.stop();
        let mut run = rig.run(spec.clone());
        counter.reaches(counter.reaches(0) + KEYS);
        let start = Instant::now();
        // `stop` looks only every so often, which would add up to 250 ms.
        run.signal(Signal::SIGTERM);
        waitid(Id::Pid(Pid::from_raw(run.id() as i32)), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        run.succeeds();
        let (before, _next) = (counter.reaches(0), rig.run(spec));
        counter.reaches(before + 1);
        [start.elapsed().as_secs_f64()]
    });
    println!("seconds for a handover with 16 MiB of state");
    cases.iter().zip(seconds).for_each(|((name, ..), [seconds])| println!("{name:20}{seconds:6.2}"));
}

fn main() {
    common::run_parts(&[("counting", counting), ("keys", keys), ("handover", handover)]);
}
