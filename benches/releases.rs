//! The CPU that an event takes, beside each release's. `penstock run` is the worker, on one core and on all.

mod common;

use std::{process::Command, time::Duration};

use common::{
    Counter, medians, order, runs,
    support::{json, process::Daemon, setting},
};

fn main() {
    let programs = setting("PENSTOCK_BENCH_PROGRAMS");
    let programs: Vec<_> = programs.split(',').map(|entry| entry.split_once('=').unwrap()).collect();
    println!(
        "medians of {}\n{:>10}{:>7}{:>7}{:>12}{:>22}{:>8}",
        runs(),
        "partitions",
        "batch",
        "cores",
        "build",
        "events per CPU-second",
        "CPU"
    );
    for (partitions, batch, events) in [(4, 100, 192_000), (32, 100, 192_000), (4, 1, 48_000)] {
        let hub = common::hub(partitions, &[]);
        common::fill(&hub, partitions, events, order);
        for (cores, list) in [("1", "0"), ("all", "0-1023")] {
            let rates = medians(&programs, |(_, program)| {
                let counter = Counter::start(Duration::ZERO);
                let rig = counter.rig(&hub);
                let (run, mut held) =
                    (rig.command("run", json!({"delivery": {"maxBatchSize": batch}})), Command::new("taskset"));
                counter.rates(&Daemon::start(held.args(["--cpu-list", list, program]).args(run.get_args())), events)
            });
            for ((name, _), [_, rate]) in programs.iter().zip(&rates) {
                println!("{partitions:10}{batch:7}{cores:>7}{name:>12}{rate:22.0}{:7.2}x", rates[0][1] / rate);
            }
        }
    }
}
