//! How fast the circuit acts on the local cluster.
//!
//! Three exclusive pods read six hub partitions. Five have a backlog and a call always under way; the sixth gets the
//! poison event that passes the threshold. Each time is taken on this machine, at the downstream or from a watch.

mod common;

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use common::{
    runs,
    support::{
        cluster::{Site, kubeconfig},
        hub::{order, poison},
        json,
        manifests::object,
        median, until, until_eq,
    },
};
use parking_lot::Mutex;

const THRESHOLD: usize = 30;

/// Threshold to last delivery, threshold to no pods, and close to first delivery.
fn measure(site: &Site, deletions: &Mutex<Vec<Instant>>) -> [Duration; 3] {
    until_eq("the shares", [2, 2, 2], || site.shares());
    site.is_ready("orders");
    let rejected = |count| (0..count).map(|n| poison(n, 400));
    site.downstream.ledger().calls.clear();
    deletions.lock().clear();
    // Spread out, so that no worker passes the threshold alone.
    (0..6).for_each(|partition| site.hub.send_to(partition, rejected(THRESHOLD / 6)));
    until_eq("the failures", THRESHOLD, || site.downstream.failed_calls());
    (1..6).for_each(|partition| site.hub.send_to(partition, (0..100).map(order)));
    site.hub.send_to(0, rejected(1));

    until_eq("the pods deleted", 3, || deletions.lock().len());
    let calls = std::mem::take(&mut site.downstream.ledger().calls);
    let crossed = calls.iter().filter(|call| call.status == 400).nth(THRESHOLD).unwrap().time;
    assert!(calls.iter().filter(|call| call.status == 200).count() < 500, "the backlog ran out");
    let (last_call, no_pods) = (calls.last().unwrap().time, *deletions.lock().last().unwrap());

    let closed = Instant::now();
    site.penstock("circuit close orders").unwrap();
    let first =
        until("a delivery", || site.downstream.ledger().calls.first().map(|call| call.time), Option::is_some).unwrap();
    site.downstream.gets_at_least(500 - calls.iter().filter(|call| call.status == 200).count());
    [last_call - crossed, no_pods - crossed, first - closed]
}

fn main() {
    let site = Site::new(6);
    site.downstream.ledger().delay = Duration::from_millis(50);
    let circuit = object("Circuit", "orders", json!({"failureThreshold": THRESHOLD, "recovery": {"mode": "Manual"}}));
    let service = json!({"activationMode": "ExclusiveProcess", "instanceCount": 3, "delivery": {"maxBatchSize": 1}});
    site.apply([circuit, site.service("orders", service)]);

    let args = ["get", "pods", "-n", &site.namespace, "--watch", "--output-watch-events"];
    let mut watch =
        Command::new("kubectl").args(args).env("KUBECONFIG", kubeconfig()).stdout(Stdio::piped()).spawn().unwrap();
    let (lines, deletions) = (BufReader::new(watch.stdout.take().unwrap()).lines(), Arc::new(Mutex::new(Vec::new())));
    let seen = deletions.clone();
    std::thread::spawn(move || {
        lines
            .map_while(Result::ok)
            .filter(|line| line.starts_with("DELETED"))
            .for_each(|_| seen.lock().push(Instant::now()))
    });

    let all: Vec<_> = (0..runs()).map(|_| measure(&site, &deletions)).collect();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    println!("{:38}{:>8}{:>8}{:>8}", format!("seconds, over {} runs", runs()), "median", "worst", "target");
    let measures = [
        ("threshold crossed to last delivery", 1),
        ("threshold crossed to no pods", 5),
        ("closed to first delivery", 5),
    ];
    for (index, (what, target)) in measures.into_iter().enumerate() {
        let times = all.iter().map(|run| run[index].as_secs_f64());
        println!("{what:38}{:8.2}{:8.2}{target:8}", median(times.clone()), times.fold(0.0, f64::max));
    }
}
