//! Penstock with either receiver, beside consumers on Microsoft's Node and Python clients.

mod common;

use std::time::{Duration, Instant};

use common::{
    Counter, medians, order, receiving,
    support::{
        distance::Distant,
        hub::{self, Load},
        local::Rig,
        process::{Daemon, script},
        setting,
    },
};

const CONSUMERS: [&str; 4] = ["Node", "Sdk", "Direct", "Python"];

/// A peer's prefetch is what Penstock would choose at that distance.
fn start(consumer: &str, connection: &str, round_trip: u64, counter: &Counter) -> (Daemon, Rig) {
    let (rig, authority) = (counter.rig_at(connection), format!("{}/ca.pem", setting("PENSTOCK_TEST_TLS")));
    let mut command = match consumer {
        "Node" => script("benches/peers/consumer.cjs"),
        "Python" => script("benches/peers/consumer.py"),
        receiver => rig.command("run", receiving(receiver)),
    };
    rig.store.put::<String>([]);
    command.env("HUB", connection).env("HANDLER", format!("http://{}", counter.address));
    command.env("STORAGE", format!("DefaultEndpointsProtocol=http;{}", rig.store.connection));
    command.env("PREFETCH", (200 * round_trip).clamp(1000, 8000).to_string());
    command.env("SSL_CERT_FILE", &authority).env("NODE_EXTRA_CA_CERTS", &authority);
    (Daemon::start(command.env("CONTAINER", &rig.store.container)), rig)
}

/// Prints one row: for each consumer the `figure` of [`Counter::rates`], and how many times Node's that is.
fn row(name: &str, consumers: &[&str], connection: &str, round_trip: u64, events: usize, figure: usize) {
    let rates = medians(consumers, |consumer| {
        let counter = Counter::start(Duration::ZERO);
        let (process, rig) = start(consumer, connection, round_trip, &counter);
        let rate = counter.rates(&process, events)[figure];
        drop(process);
        assert!(!rig.store.list("/checkpoint/").is_empty(), "{consumer} does not checkpoint");
        [rate]
    });
    let cell = |(consumer, [rate]): (&&str, &[f64; 1])| format!("{consumer:>9}{rate:8.0}{:6.2}x", rate / rates[0][0]);
    println!("{name:24}{}", consumers.iter().zip(&rates).map(cell).collect::<String>());
}

fn cpu() {
    const EVENTS: usize = 192_000;
    println!("events per CPU-second, over {EVENTS} of {} bytes", order(0).to_string().len());
    for partitions in [4, 32] {
        let hub = common::hub(partitions, &[]);
        common::fill(&hub, partitions, EVENTS, order);
        row(&format!("{partitions} partitions"), &CONSUMERS, &hub.connection(), 0, EVENTS, 1);
        if partitions == 4 {
            let secure = Distant::new(hub.address, Duration::ZERO, true);
            let connection =
                hub::connection_string(secure.address, hub::KEY).replace(";UseDevelopmentEmulator=true", "");
            row("4 partitions, TLS", &CONSUMERS[..3], &connection, 0, EVENTS, 1);
        }
    }
}

fn distance() {
    const EVENTS: usize = 96_000;
    println!("events a second, over {EVENTS}");
    for partitions in [1, 4] {
        let hub = common::hub(partitions, &[]);
        common::fill(&hub, partitions, EVENTS, order);
        for round_trip in [2, 20, 80] {
            let distant = Distant::new(hub.address, Duration::from_millis(round_trip), false);
            let connection = hub::connection_string(distant.address, hub::KEY);
            row(&format!("{partitions} at {round_trip} ms"), &CONSUMERS[..3], &connection, round_trip, EVENTS, 0);
        }
    }
}

/// Over five seconds at 10,000 events a second.
fn delays_of(consumer: &str) -> [f64; 2] {
    let (hub, counter) = (common::hub(4, &[]), Counter::start(Duration::ZERO));
    let _running = start(consumer, &hub.connection(), 0, &counter);
    common::fill(&hub, 4, 8000, order);
    counter.reaches(8000);
    let (load, start) =
        (Load::of(&hub.connection(), &[], 50, Duration::from_millis(5), |n| order(8000 + n)), Instant::now());
    std::thread::sleep(Duration::from_secs(6));
    let sent = load.stop();
    assert!(sent as f64 / start.elapsed().as_secs_f64() > 9500.0, "the sender could not keep up");
    counter.reaches(8000 + sent);
    common::percentiles(counter.tally().delays.split_off(18_000))
}

fn delays() {
    println!("hub to handler at 10,000 events/s, 4 partitions\n{:12}{:>10}{:>10}", "consumer", "p50 ms", "p99 ms");
    for (consumer, [p50, p99]) in CONSUMERS.iter().zip(medians(&CONSUMERS[..3], |consumer| delays_of(consumer))) {
        println!("{consumer:12}{p50:10.1}{p99:10.1}");
    }
}

fn main() {
    common::run_parts(&[("cpu", cpu), ("distance", distance), ("delays", delays)]);
}
