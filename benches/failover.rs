//! From a worker's SIGKILL to the next delivery, by the standby or the restarted worker, on the local cluster.

mod common;

use std::time::{Duration, Instant};

use common::{
    runs,
    support::{
        cluster::{Site, name, replicas},
        hub, items, json, median, until,
    },
};
use nix::sys::signal::Signal;

/// The seconds, and whether the standby took over and not the same pod's restarted worker.
fn measure() -> (f64, bool) {
    let site = Site::new(1);
    site.apply([site.service("orders", json!({"activationMode": "ExclusiveProcess", "instanceCount": 2}))]);
    site.is_ready("orders");
    let load = site.hub.steady_load(hub::KEY);
    site.downstream.gets_at_least(1000);
    let reads = |host: &&_| replicas(host).iter().any(|replica| !items(&replica["grants"]).is_empty());
    let pod = name(site.all("activations").iter().find(reads).unwrap());
    site.signal(&pod, "penstock", Signal::SIGKILL).unwrap();
    let killed = Instant::now();
    // The handler may still be passing on a call that it had.
    let resumed = || {
        let ledger = site.downstream.ledger();
        let call = ledger.calls.iter().find(|call| call.time > killed + Duration::from_millis(50))?;
        Some(((call.time - killed).as_secs_f64(), call.header("x-pod") != pod))
    };
    let figures = until("a delivery", resumed, Option::is_some).unwrap();
    site.downstream.gets(0..load.stop());
    figures
}

fn main() {
    let figures: Vec<_> = (0..runs()).map(|_| measure()).collect();
    let seconds = figures.iter().map(|(seconds, _)| *seconds);
    println!("killed worker to next delivery, over {} runs", runs());
    println!("median {:.2} s, worst {:.2} s", median(seconds.clone()), seconds.fold(0.0, f64::max));
    println!("the standby took over in {}", figures.iter().filter(|(_, standby)| *standby).count());
}
