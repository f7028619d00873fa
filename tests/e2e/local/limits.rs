//! A worker that is short of memory or of files, and streams that once slowed it to a crawl.

use std::{process::Command, time::Duration};

use crate::support::{
    hub::{self, Hub, order},
    json,
    local::{LOOPBACK, Rig},
    manifests::{azure, input},
    merged,
    process::Daemon,
    proxy::Proxy,
};

#[test]
fn an_event_that_the_budget_cannot_hold_stalls_its_partition_alone_until_there_is_more() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:2", "--max-message-size=21000000"]);
    hub.send_to(0, [order(0), merged(order(1), &json!({"padding": "x".repeat(9_000_000)})), order(2)]);
    let rig = Rig::new(&hub.connection());
    let mut run = Daemon::start(rig.command("run", json!({})).arg("--memory-budget=16"));
    assert!(run.says("MemoryFull").contains("takes 9 MiB, over half of the worker's memory budget of 16 MiB"));
    hub.send_to(1, [order(3)]);
    rig.handler.gets_once([0, 3]);
    run.stop();

    let _run = Daemon::start(rig.command("run", json!({})).arg("--memory-budget=18"));
    rig.handler.gets_once(0..4);
}

#[test]
fn large_events_on_many_partitions_take_turns_in_a_small_budget() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:8", "--max-message-size=21000000"]);
    let event = |n: usize| merged(order(n), &json!({"padding": "x".repeat([0, 300_000, 0, 3_000_000][n % 4])}));
    (0..8).for_each(|partition| hub.send_to(partition, (8 * partition..8 * partition + 8).map(event)));
    let rig = Rig::new(&hub.connection());
    let _run = Daemon::start(rig.command("run", json!({})).arg("--memory-budget=8"));
    rig.handler.gets_once(0..64);
}

#[test]
fn calls_keep_within_the_limit_on_open_files() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, (0..1000).map(order));
    let rig = Rig::new(&hub.connection());
    rig.handler.ledger().delay = Duration::from_millis(200);
    let delivery = json!({"ordering": "Key", "maxConcurrency": 500, "maxBatchSize": 1});
    let run = rig
        .command("run", json!({"inputs": [input("billing", json!({"key": {"field": "/n"}}))], "delivery": delivery}));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -Sn 30 && ulimit -Hn 200 && exec "$@""#, "sh"]).arg(run.get_program());
    let run = Daemon::start(limited.args(run.get_args()));
    rig.store.passes(1000);

    assert_eq!(rig.handler.numbers().len(), 1000);
    let most = rig.handler.ledger().most_in_flight;
    assert!((31..=100).contains(&most) && !run.log().contains("WARN"), "{most} calls at once: {}", run.log());
}

#[test]
fn a_compacted_hub_is_read_to_its_end() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--compact"]);
    // More than the worker takes in at a time, so that the hub's answers come behind events.
    let event = |n: usize| json!({"n": n, "key": n / 2, "padding": "x".repeat(4000)});
    hub::send(&hub.connection(), "orders", &["--key-field=/key"], (0..2000).map(event));
    let rig = Rig::new(&hub.connection());
    let _run = rig.run(json!({}));
    rig.store.passes(2000);
    rig.handler.gets_once((1..2000).step_by(2));
}

#[test]
fn good_events_pass_dead_letters_that_wait_for_the_store_and_the_checkpoint_does_not() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let mut rig = Rig::new(&hub.connection());
    let proxy = Proxy::to(rig.store.address());
    rig.secret = azure(&hub.connection(), &rig.store.through(proxy.address));
    let mut run = rig.run(json!({"eventTime": {"field": "/at", "lateArrivalTolerance": "1m"}}));
    let event = |n: usize| json!({"n": n, "at": n.is_multiple_of(100).then(jiff::Timestamp::now)});
    hub.send_to(0, [event(0)]);
    rig.store.passes(1);

    proxy.refuse(true);
    hub.send_to(0, (1..501).map(event));
    run.says("DeadLetterFailed");
    rig.handler.gets_once([0, 100, 200]);
    run.kill();
    proxy.refuse(false);
    rig.store.passes(1);
    let _run = rig.run(json!({"eventTime": {"field": "/at", "lateArrivalTolerance": "1m"}}));
    rig.store.passes(501);
    assert_eq!(rig.store.list("/deadletter/").len(), 495);
}
