//! What a filter and an output cost.

mod common;

use std::time::Duration;

use common::{
    Counter, medians, order,
    support::{
        distance::Distant,
        hub::{self, Hub},
        json,
        local::LOOPBACK,
        manifests::{input, output, secret},
        merged,
        process::{Daemon, script},
    },
};

const EVENTS: usize = 192_000;
const PARTITIONS: usize = 4;

/// One event in ten of each partition is an audit. In a body of 1 KB `category` comes first, and `type` last. `n` comes
/// late too, and never has the same value twice.
fn filter() {
    let hub = common::hub(PARTITIONS, &[]);
    common::fill(&hub, PARTITIONS, EVENTS, |n| {
        let kind = if (n / PARTITIONS).is_multiple_of(10) { "Audit" } else { "Trace" };
        merged(order(n), &json!({"category": kind, "type": kind}))
    });
    let filters = ["data.category == 'Audit'", "data.type == 'Audit'", "data.n / 4 % 10 == 0"];
    let cases: Vec<_> = [(None, 1)].into_iter().chain(filters.map(|filter| (Some(filter), 10))).collect();
    let rates = medians(&cases, |(filter, read_for_each)| {
        let counter = Counter::start(Duration::ZERO);
        let rig = counter.rig(&hub);
        let run = rig.run(json!({"inputs": [input("billing", json!({"filter": filter}))]}));
        [counter.rates(&run, EVENTS / read_for_each)[1] * *read_for_each as f64]
    });
    println!("events read per CPU-second, and the CPU for each beside delivering all");
    for ((filter, _), [rate]) in cases.iter().zip(&rates) {
        println!("{:28}{rate:8.0}{:6.2}x", filter.unwrap_or("no filter"), rates[0][0] / rate);
    }
}

/// Events a second, and for each CPU-second.
fn passing_on(forwarder: &str, hub: &Hub, round_trip: u64) -> [f64; 2] {
    let second = Hub::start(LOOPBACK, &["--hub", "next:4"]);
    let distant = Distant::new(second.address, Duration::from_millis(round_trip), false);
    let to = hub::connection_string(if round_trip > 0 { distant.address } else { second.address }, hub::KEY);
    let counter = if forwarder == "Node" { Counter::start(Duration::ZERO) } else { Counter::emitting() };
    let mut rig = counter.rig(hub);
    rig.others.push(secret("second", json!({"eventhubs": to})));
    rig.store.put::<String>([]);
    let mut command = match forwarder {
        "Penstock" => rig.command(
            "run",
            json!({"outputs": [output("next", json!({"eventHub": {"connectionSecretRef": {"name": "second"}}}))]}),
        ),
        _ => script("benches/peers/forwarder.cjs"),
    };
    command.env("HUB", hub.connection()).env("SECOND_HUB", to).env("HANDLER", format!("http://{}", counter.address));
    command.env("STORAGE", format!("DefaultEndpointsProtocol=http;{}", rig.store.connection));
    command.env("CONTAINER", &rig.store.container).envs((forwarder == "Node, by a handler").then_some(("WHOLE", "1")));
    let process = Daemon::start(&mut command);
    let rates = counter.rates(&process, EVENTS);
    assert!(second.read("next", 1)[0]["body"]["lines"].is_array(), "{forwarder} sends nothing");
    rates
}

fn outputs(title: &str, round_trip: u64, figure: usize) {
    let (hub, forwarders) = (common::hub(PARTITIONS, &[]), ["Node", "Node, by a handler", "Penstock"]);
    common::fill(&hub, PARTITIONS, EVENTS, order);
    println!("events passed on {title}");
    let rates = medians(&forwarders, |forwarder| [passing_on(forwarder, &hub, round_trip)[figure]]);
    for (forwarder, [rate]) in forwarders.iter().zip(&rates) {
        println!("{forwarder:28}{rate:8.0}{:6.2}x", rate / rates[0][0]);
    }
}

fn main() {
    common::run_parts(&[
        ("filter", filter),
        ("outputs", || outputs("per CPU-second", 0, 1)),
        ("distance", || outputs("a second, to a hub at 20 ms", 20, 0)),
    ]);
}
