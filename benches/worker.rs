//! One worker's memory, its CPU at rest, and what ordering by key gains. `penstock run` is the worker.

mod common;

use std::time::Duration;

use common::{
    Counter, cpu_seconds, medians, order, peak_mib, runs,
    support::{Value, json, local::Rig, manifests::input, median, until_eq},
};

const MEMORY: &str = "   own MiB   with code";

fn keys() {
    let by_key = |lanes: usize| json!({"ordering": "Key", "maxConcurrency": lanes});
    let cases = [("Partition", json!({}), 600), ("Key, 16", by_key(16), 10_000), ("Key, 100", by_key(100), 60_000)];
    let rate = |(_, delivery, events): &(&str, Value, usize)| {
        let (hub, counter) = (common::hub(1, &[]), Counter::start(Duration::from_millis(5)));
        common::fill(&hub, 1, *events, order);
        let (rig, input) = (counter.rig(&hub), input("billing", json!({"key": {"field": "/key"}})));
        counter.rates(&rig.run(json!({"inputs": [input], "delivery": delivery})), *events)
    };
    let rates = medians(&cases, rate);
    println!("one partition, 1,000 keys, 5 ms for each event\n{:28}{:>10}", "ordering, maxConcurrency", "events/s");
    for ((name, ..), [rate, _]) in cases.iter().zip(&rates) {
        println!("{name:28}{rate:10.0}{:8.0}x", rate / rates[0][0]);
    }
}

fn backlog() {
    let (sizes, hubs) = ([96_000, 960_000], [(); 2].map(|()| common::hub(32, &[])));
    hubs.iter().zip(sizes).for_each(|(hub, events)| common::fill(hub, 32, events, order));
    let peak = |case: &usize| {
        let counter = Counter::start(Duration::ZERO);
        let rig = counter.rig(&hubs[*case]);
        let run = rig.run(json!({}));
        counter.reaches(sizes[*case]);
        peak_mib(run.id())
    };
    println!("a backlog of 1 KB events, 32 partitions\n{:>10}{MEMORY}", "events");
    sizes
        .iter()
        .zip(medians(&[0, 1], peak))
        .for_each(|(events, [own, all])| println!("{events:10}{own:10.1}{all:12.1}"));
}

/// The runs are at the same time.
fn idle() {
    let start = |partitions| {
        let hub = common::hub(partitions, &[]);
        let rig = Rig::new(&hub.connection());
        let run = rig.run(json!({}));
        until_eq("the checkpoints", partitions, || rig.store.list("/checkpoint/").len());
        (run, rig, hub)
    };
    let workers = [4, 32].map(|partitions| (0..runs()).map(|_| start(partitions)).collect::<Vec<_>>());
    let look_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        workers.each_ref().map(|runs| runs.iter().map(|(run, ..)| cpu_seconds(run.id())).collect::<Vec<_>>())
    };
    let (before, after) = (look_after(20), look_after(60));
    println!("a minute with no events\n{:>10}{:>14}{:>10}", "partitions", "% of a core", "own MiB");
    for (case, partitions) in [4, 32].into_iter().enumerate() {
        let share = median(after[case].iter().zip(&before[case]).map(|(after, before)| (after - before) / 0.6));
        println!(
            "{partitions:10}{share:14.3}{:10.1}",
            median(workers[case].iter().map(|(run, ..)| peak_mib(run.id())[0]))
        );
    }
}

fn main() {
    common::run_parts(&[("keys", keys), ("backlog", backlog), ("idle", idle)]);
}
