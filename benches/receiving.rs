//! Untidy streams, with either receiver. `penstock run` is the worker.

mod common;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use common::{
    Counter, RECEIVERS, medians, order, peak_mib, receiving,
    sink::Sink,
    support::{
        distance::Distant,
        hub::{self, Load},
        json, manifests, merged,
        process::Daemon,
        until,
    },
};

/// Small events come first, so that nothing warns of the large ones.
fn large() {
    println!(
        "peak MiB with 20 MB events among small ones, budget 128 MiB\n{:>10}{:>10}{:>8}{:>11}",
        "partitions", "receiver", "own", "with code"
    );
    for (partitions, large_each) in [(1, 32_usize), (16, 4)] {
        let (hub, each) = (common::hub(partitions, &["--max-message-size=21000000"]), 3000 + 2 * large_each);
        let is_large = |index: usize| index >= 3000 && (index - 3000) % 8 < 4;
        let event = |n: usize| {
            if is_large(n / partitions) { json!({"n": n, "padding": "x".repeat(20_000_000)}) } else { order(n) }
        };
        common::fill(&hub, partitions, partitions * each, event);
        let peak = |receiver: &&str| {
            let counter = Counter::start(Duration::from_millis(1));
            let rig = counter.rig(&hub);
            let run = Daemon::start(rig.command("run", receiving(receiver)).arg("--memory-budget=128"));
            counter.reaches(partitions * each);
            peak_mib(run.id())
        };
        for (receiver, [own, all]) in RECEIVERS.iter().zip(medians(&RECEIVERS, peak)) {
            println!("{partitions:10}{receiver:>10}{own:8.0}{all:11.0}");
        }
    }
}

/// Each hub partition has an event every 7 s or so. It is taken once: a start takes 80 s.
fn sparse() {
    const PARTITIONS: usize = 1024;
    println!(
        "hub to handler, {PARTITIONS} sparse partitions\n{:>10}{:>10}{:>10}{:>10}",
        "receiver", "p50 ms", "p99 ms", "own MiB"
    );
    let start = |receiver| {
        let (hub, counter) = (common::hub(PARTITIONS, &[]), Counter::start(Duration::ZERO));
        let rig = counter.rig(&hub);
        let run = rig.run(receiving(receiver));
        (run, rig, Load::of(&hub.connection(), &[], 1, Duration::from_micros(6836), order), counter, hub)
    };
    for receiver in RECEIVERS {
        let ((run, _rig, load, counter, _hub), begun) = (start(receiver), Instant::now());
        let behind = || (begun.elapsed().as_micros() as usize / 6836).saturating_sub(counter.tally().count);
        std::thread::sleep(Duration::from_secs(30));
        until("every reader to have started", behind, |events| *events < 20);
        counter.tally().delays.clear();
        std::thread::sleep(Duration::from_secs(25));
        counter.reaches(load.stop());
        let [p50, p99] = common::percentiles(counter.tally().delays.clone());
        println!("{receiver:>10}{p50:10.1}{p99:10.1}{:10.0}", peak_mib(run.id())[0]);
    }
}

fn compacted() {
    const EVENTS: usize = 100_000;
    // Every other event of the compacted one is superseded.
    let hubs = [(1, &[][..]), (2, &["--compact"][..])].map(|(copies, flags)| {
        let (hub, event) =
            (common::hub(1, flags), |index: usize| merged(order(index / copies), &json!({"key": index / copies})));
        hub::send(&hub.connection(), "orders", &["--key-field=/key"], (0..copies * EVENTS).map(event));
        hub
    });
    println!("events a second, one partition\n{:>10}{:>10}{:>11}", "receiver", "whole", "compacted");
    for receiver in RECEIVERS {
        let rates = medians(&hubs, |hub| {
            let counter = Counter::start(Duration::ZERO);
            let rig = counter.rig(hub);
            counter.rates(&rig.run(receiving(receiver)), EVENTS)
        });
        println!("{receiver:>10}{:10.0}{:11.0}{:7.2}x", rates[0][0], rates[1][0], rates[1][0] / rates[0][0]);
    }
}

/// From the event before a run of those that lack their time field to the one after it.
fn dead_letters() {
    const LETTERS: usize = 3000;
    let hub = common::hub(1, &[]);
    let timed = |n: usize| json!({"n": n, "at": jiff::Timestamp::now()});
    // Up to 256 letters may still wait for the store when the last event is delivered.
    hub.send_to(0, [timed(0)].into_iter().chain((0..LETTERS + 256).map(order)).chain([timed(1)]));
    let rates = medians(&[(false, 0), (false, 20), (true, 20)], |&(is_free, round_trip)| {
        let counter = Counter::start(Duration::ZERO);
        let mut rig = counter.rig(&hub);
        let sink = Sink::before(rig.store.address());
        let near = if is_free { sink.address } else { rig.store.address() };
        let store = Distant::new(near, Duration::from_millis(round_trip), false);
        rig.secret = manifests::azure(&hub.connection(), &rig.store.through(store.address));
        let _run = rig.run(json!({"eventTime": {"field": "/at", "lateArrivalTolerance": "1h"}}));
        counter.reaches(1);
        let start = Instant::now();
        counter.reaches(2);
        [LETTERS as f64 / start.elapsed().as_secs_f64()]
    });
    println!("dead letters a second");
    for (store, [rate]) in
        ["Azurite, near", "Azurite at 20 ms", "a store that costs nothing, at 20 ms"].iter().zip(rates)
    {
        println!("{store:40}{rate:8.0}");
    }
}

/// The hub and the handler have both cores either way.
fn cores() {
    const EVENTS: usize = 384_000;
    let hub = common::hub(4, &[]);
    common::fill(&hub, 4, EVENTS, order);
    println!("events a second, 4 partitions\n{:>10}{:>10}{:>11}", "receiver", "one core", "two cores");
    for receiver in RECEIVERS {
        let rates = medians(&["0", "0,1"], |cores| {
            let counter = Counter::start(Duration::ZERO);
            let rig = counter.rig(&hub);
            let (run, mut pinned) = (rig.command("run", receiving(receiver)), Command::new("taskset"));
            counter
                .rates(&Daemon::start(pinned.args(["-c", cores]).arg(run.get_program()).args(run.get_args())), EVENTS)
        });
        println!("{receiver:>10}{:10.0}{:11.0}{:7.2}x", rates[0][0], rates[1][0], rates[1][0] / rates[0][0]);
    }
}

fn main() {
    common::run_parts(&[
        ("large", large),
        ("compacted", compacted),
        ("dead_letters", dead_letters),
        ("cores", cores),
        ("sparse", sparse),
    ]);
}
