//! What ordering by event time costs: `make bench`.
//!
//! `penstock run` drains a backlog from `penstock hub` into a handler that only counts. The hub, the handler and the
//! worker share the machine, so the worker's own CPU time is given beside the wall time.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use support::{
    RUNTIME, Value,
    hub::Hub,
    json,
    local::{LOOPBACK, Rig},
    manifests::{self, input},
};

const RUNS: usize = 5;
const EVENTS: usize = 200_000;

struct Figures {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

fn drain(hub: &Hub, events: usize, event_time: &Value) -> Figures {
    let (count, listener) =
        (Arc::new(AtomicUsize::new(0)), RUNTIME.block_on(tokio::net::TcpListener::bind((LOOPBACK, 0))).unwrap());
    let (mut rig, counter) = (Rig::new(&hub.connection()), count.clone());
    rig.package = manifests::package("shop", [manifests::code("handler", listener.local_addr().unwrap().port(), "")]);
    let handler =
        async move |body: String| _ = counter.fetch_add(body.matches("specversion").count(), Ordering::Relaxed);
    let server = RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());

    let mut run =
        rig.run(json!({"inputs": [input("billing", json!({"key": {"field": "/key"}}))], "eventTime": event_time}));
    run.says("reading");
    let start = Instant::now();
    while count.load(Ordering::Relaxed) < events {
        assert!(start.elapsed() < Duration::from_secs(300), "{count:?} of {events} events came");
        std::thread::sleep(Duration::from_millis(5));
    }
    let (seconds, proc) =
        (start.elapsed().as_secs_f64(), |file| std::fs::read_to_string(format!("/proc/{}/{file}", run.id())).unwrap());
    let first_number = |text: &str| text.split_whitespace().next().unwrap().parse::<f64>().unwrap();
    let (cpu_seconds, peak_mib) =
        (first_number(&proc("schedstat")) / 1e9, first_number(proc("status").split("VmHWM:").nth(1).unwrap()) / 1024.0);
    run.stop();
    server.abort();
    assert_eq!(count.load(Ordering::Relaxed), events);
    Figures { seconds, cpu_seconds, peak_mib }
}

/// Event `n` arrives at millisecond `n` of a day long past, and its own time is up to a second before that.
fn backlog(partitions: usize, events: usize, keys: usize, padding: usize) -> Hub {
    let hub = Hub::start(
        LOOPBACK,
        &["--hub", &format!("orders:{partitions}"), "--arrival-time-field=/arrived", "--retain-bytes=2000000000"],
    );
    let at = |millis: usize| Timestamp::from_millisecond(1_600_000_000_000 + millis as i64).unwrap();
    let event = |n: usize| json!({"arrived": at(n + 1000), "at": at(n + n * 7919 % 1000), "key": n % keys, "padding": "x".repeat(padding)});
    (0..partitions).for_each(|partition| hub.send_to(partition, (partition..events).step_by(partitions).map(event)));
    hub
}

fn median(runs: &[Figures], pick: fn(&Figures) -> f64) -> f64 {
    let mut values: Vec<_> = runs.iter().map(pick).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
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
    let mut runs: [Vec<Figures>; 4] = Default::default();
    for _ in 0..RUNS {
        cases.iter().zip(&mut runs).for_each(|((_, event_time), runs)| runs.push(drain(&hub, EVENTS, event_time)));
    }
    println!(
        "{EVENTS} events of 1 KB, 4 partitions, medians of {RUNS}\n{:12}{:>10}{:>8}{:>14}{:>8}",
        "scope", "events/s", "share", "events/CPU-s", "share"
    );
    let rates = |runs: &[Figures]| {
        [median(runs, |run| run.seconds), median(runs, |run| run.cpu_seconds)].map(|seconds| EVENTS as f64 / seconds)
    };
    for ((name, _), own) in cases.iter().zip(&runs) {
        let ([wall, cpu], [base_wall, base_cpu]) = (rates(own), rates(&runs[0]));
        println!("{name:12}{wall:10.0}{:7.0}%{cpu:14.0}{:7.0}%", 100.0 * wall / base_wall, 100.0 * cpu / base_cpu);
    }

    println!(
        "\nall held at once, each with a key of its own, one run\n{:>10}{:>10}{:>14}{:>10}",
        "events", "seconds", "CPU seconds", "peak MiB"
    );
    for events in [100_000, 300_000, 1_000_000] {
        let Figures { seconds, cpu_seconds, peak_mib } =
            drain(&backlog(1, events, events, 0), events, &ordered("Key", "1h"));
        println!("{events:10}{seconds:10.1}{cpu_seconds:14.1}{peak_mib:10.0}");
    }
}
