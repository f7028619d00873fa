//! Faults between the worker, the hub and the store.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{
    downstream::Downstream,
    hub::{self, Hub, order, poison},
    json,
    local::{LOOPBACK, Rig},
    manifests::{azure, input},
    process::Daemon,
    proxy::Proxy,
    until_eq,
};

/// The fault comes once before any event has been read, and once in the middle of a backlog.
fn loses_nothing(fault: fn(&Hub, &Proxy, &mut Daemon) -> bool) {
    let from = |start_at: &str, first: usize| {
        let hub = Hub::start(LOOPBACK, &["--hub", "orders:2"]);
        let proxy = Proxy::to(hub.address);
        let rig = Rig::new(&hub::connection_string(proxy.address, hub::KEY));
        let start = || rig.run(json!({"inputs": [input("billing", json!({"startAt": start_at}))]}));
        hub.send_orders(0..first);
        let mut run = start();
        until_eq("the checkpoints", 2, || rig.store.list("/checkpoint/").len());
        rig.handler.ledger().delay = Duration::from_millis(30);

        let killed = fault(&hub, &proxy, &mut run);
        hub.send_orders(first..6000);
        if killed {
            run = start();
        }
        rig.handler.gets_at_least(500);
        if fault(&hub, &proxy, &mut run) {
            run = start();
        }
        hub.send_orders(6000..6100);
        if killed {
            rig.handler.gets(first..6100)
        } else {
            rig.handler.gets_once(first..6100)
        }
        run.stop();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| from("Earliest", 0));
        from("Latest", 100);
    });
}

#[test]
fn a_dropped_socket_loses_nothing() {
    loses_nothing(|_, proxy, _| {
        proxy.cut();
        false
    });
}

#[test]
fn a_forced_detach_loses_nothing() {
    loses_nothing(|hub, _, _| {
        hub.process.signal(Signal::SIGUSR1);
        false
    });
}

#[test]
fn a_silent_hub_loses_nothing() {
    loses_nothing(|_, proxy, _| {
        proxy.silence();
        false
    });
}

#[test]
fn a_killed_worker_loses_nothing() {
    loses_nothing(|_, _, run| {
        run.kill();
        true
    });
}

#[test]
fn a_frozen_worker_can_neither_read_on_nor_move_the_checkpoint() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let rig = Rig::new(&hub.connection());
    let mut stale = rig.run(json!({}));
    hub.send_orders(0..10);
    rig.store.passes(10);
    stale.signal(Signal::SIGSTOP);
    hub.send_orders(10..20);
    let mut successor = rig.run(json!({}));
    rig.store.passes(20);
    successor.stop();

    let checkpoints = rig.store.list("/checkpoint/");
    hub.send_orders(20..30);
    stale.signal(Signal::SIGCONT);
    stale.says("claimed the checkpoint");
    stale.ends();
    assert_eq!(rig.store.list("/checkpoint/"), checkpoints);
    rig.handler.gets(0..20);
}

#[test]
fn a_partition_waits_for_a_dead_letter_that_cannot_be_written() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let mut rig = Rig::new(&hub.connection());
    let proxy = Proxy::to(rig.store.address());
    rig.secret = azure(&hub.connection(), &rig.store.through(proxy.address));
    let run = rig.run(json!({}));
    hub.send_to(0, [order(0)]);
    rig.store.passes(1);

    proxy.refuse(true);
    hub.send_to(0, [order(1), poison(2, 400), order(3)]);
    run.says("DeadLetterFailed");
    assert_eq!(rig.handler.numbers(), [0, 1]);
    proxy.refuse(false);
    rig.handler.gets_once([0, 1, 3]);
    assert_eq!(rig.store.dead_letters().len(), 1);
}

#[test]
fn a_checkpoint_that_retention_has_passed_stalls_until_told_to_skip() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--retain-events", "10"]);
    let rig = Rig::new(&hub.connection());
    let mut run = rig.run(json!({}));
    hub.send_to(0, (0..5).map(order));
    rig.handler.gets(0..5);
    run.stop();

    hub.send_to(0, (5..30).map(order));
    run = rig.run(json!({}));
    assert!(run.says("PositionLost").contains("events from 5 on expired"));
    run.stop();
    let _run = rig.run(json!({"inputs": [input("billing", json!({"onPositionLost": "Skip"}))]}));
    rig.handler.gets_once((0..5).chain(20..30));
}

#[test]
fn a_404_from_a_gateway_is_no_proof_that_a_blob_is_there() {
    let (hub, gateway) = (Hub::start(LOOPBACK, &["--hub", "orders:1"]), Downstream::start(LOOPBACK));
    let mut rig = Rig::new(&hub.connection());
    let proxy = Proxy::to(rig.store.address());
    rig.secret = azure(&hub.connection(), &rig.store.through(proxy.address));
    let run = rig.run(json!({}));
    hub.send_to(0, [order(0)]);
    rig.store.passes(1);

    gateway.ledger().outage = Some((404, ""));
    proxy.divert(Some(gateway.address));
    hub.send_to(0, [poison(1, 400)]);
    assert!(run.says("DeadLetterFailed").contains("HTTP 404"));
    proxy.divert(None);
    rig.store.passes(2);
    assert_eq!(rig.store.dead_letters().len(), 1);
}

#[test]
fn an_expired_signature_is_not_blamed_on_the_network() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let rig = Rig::new(&(hub.connection() + &hub::signature(2000)));
    let stall = rig.run(json!({})).says("expired");
    assert!(stall.contains("HubUnauthorized"), "{stall}");
}
