//! Penstock beside consumers on Microsoft's Node and Python clients, and the Rust client reading and doing nothing.

mod common;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use azure_messaging_eventhubs::{ConsumerClient, OpenReceiverOptions, StartLocation, StartPosition};
use common::{
    Counter, cpu_seconds, medians, order, runs,
    support::{
        hub::{Hub, Load},
        json,
        local::Rig,
        process::{Daemon, attempt, script},
        setting,
    },
};
use futures::{StreamExt, future::join_all};

const EVENTS: usize = 192_000;
const CONSUMERS: [&str; 3] = ["Penstock", "Node", "Python"];

fn start(consumer: &str, hub: &Hub, counter: &Counter) -> (Daemon, Rig) {
    let rig = counter.rig(hub);
    let mut command = match consumer {
        "Node" => script("benches/peers/consumer.cjs"),
        "Python" => script("benches/peers/consumer.py"),
        _ => return (rig.run(json!({"checkpoints": {"interval": "5s"}})), rig),
    };
    rig.store.put::<String>([]);
    command.env("HUB", hub.connection()).env("HANDLER", format!("http://{}", counter.address));
    command.env("STORAGE", format!("DefaultEndpointsProtocol=http;{}", rig.store.connection));
    (Daemon::start(command.env("CONTAINER", &rig.store.container)), rig)
}

fn events_per_cpu_second(consumer: &str, hub: &Hub, partitions: usize) -> f64 {
    if consumer == "Rust SDK" {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        alone.env("HUB", hub.connection()).env("HUB_AT", format!("amqp://{}", hub.address));
        return attempt(alone.env("READ_PARTITIONS", partitions.to_string()), "").unwrap().parse().unwrap();
    }
    let counter = Counter::start(Duration::ZERO);
    let (process, rig) = start(consumer, hub, &counter);
    let [_, rate] = counter.rates(&process, EVENTS);
    drop(process);
    assert_eq!(rig.store.list("/checkpoint/").len(), partitions, "{consumer} does not checkpoint");
    rate
}

/// With the client's defaults, on one thread, which is its cheapest.
#[tokio::main(flavor = "current_thread")]
async fn only_read(partitions: usize) {
    let builder = ConsumerClient::builder().with_custom_endpoint(setting("HUB_AT"));
    let client = builder.open_with_connection_string(&setting("HUB"), Some("orders")).await.unwrap();
    let before = cpu_seconds(std::process::id());
    let read = async |partition: usize| {
        let start_position = Some(StartPosition { location: StartLocation::Earliest, inclusive: false });
        let options = Some(OpenReceiverOptions { start_position, ..OpenReceiverOptions::default() });
        let receiver = client.open_receiver_on_partition(partition.to_string(), options).await.unwrap();
        receiver.stream_events().take(EVENTS / partitions).map(Result::unwrap).count().await
    };
    let events: usize = join_all((0..partitions).map(read)).await.into_iter().sum();
    println!("{}", events as f64 / (cpu_seconds(std::process::id()) - before));
}

/// The median and the 99th percentile in milliseconds, over five seconds at 10,000 events a second.
fn delays(consumer: &str) -> [f64; 2] {
    let (hub, counter) = (common::hub(4, &[]), Counter::start(Duration::ZERO));
    let _running = start(consumer, &hub, &counter);
    common::fill(&hub, 4, 8000, order);
    counter.reaches(8000);
    let (load, start) =
        (Load::of(&hub.connection(), &[], 50, Duration::from_millis(5), |n| order(8000 + n)), Instant::now());
    std::thread::sleep(Duration::from_secs(6));
    let sent = load.stop();
    assert!(sent as f64 / start.elapsed().as_secs_f64() > 9500.0, "the sender could not keep up");
    counter.reaches(8000 + sent);
    let mut delays = counter.tally().delays.split_off(18_000);
    delays.sort_unstable();
    [50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1000.0)
}

fn main() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if let Ok(partitions) = std::env::var("READ_PARTITIONS") {
        return only_read(partitions.parse().unwrap());
    }
    for partitions in [4, 32] {
        let (hub, cases) = (common::hub(partitions, &[]), [&CONSUMERS[..], &["Rust SDK"]].concat());
        common::fill(&hub, partitions, EVENTS, order);
        let rates = medians(&cases, |consumer| [events_per_cpu_second(consumer, &hub, partitions)]);
        println!(
            "{EVENTS} events of {} bytes, {partitions} partitions, medians of {}",
            order(0).to_string().len(),
            runs()
        );
        println!("{:12}{:>14}{:>24}", "consumer", "events/CPU-s", "CPU against Penstock's");
        for (consumer, [rate]) in cases.iter().zip(&rates) {
            println!("{consumer:12}{rate:14.0}{:23.2}x", rates[0][0] / rate);
        }
        println!();
    }
    println!("hub to handler at 10,000 events/s, 4 partitions\n{:12}{:>10}{:>10}", "consumer", "p50 ms", "p99 ms");
    for (consumer, [p50, p99]) in CONSUMERS.iter().zip(medians(&CONSUMERS, |consumer| delays(consumer))) {
        println!("{consumer:12}{p50:10.1}{p99:10.1}");
    }
}
