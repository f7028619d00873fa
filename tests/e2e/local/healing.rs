//! Each of a worker's stalls heals when its cause goes, or names a command that ends it.

use std::process::Command;

use jiff::Timestamp;
use nix::sys::signal::Signal;

use crate::support::{
    Value, free_port,
    hub::{self, Hub, order, poison},
    json,
    local::{LOOPBACK, Rig},
    manifests::{self, azure, input, object},
    merged,
    process::{Daemon, attempt, penstock},
    proxy::Proxy,
    until, until_eq,
};

fn one_partition() -> (Hub, Rig) {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let rig = Rig::new(&hub.connection());
    (hub, rig)
}

fn checkpoint_name(hub: &Hub) -> String {
    format!("{}/orders/billing/checkpoint/0", hub.address)
}

/// Twelve events of 100 KB, which come in reverse and so are all held until a thirteenth.
fn send_events_to_hold(hub: &Hub) -> Value {
    let now = Timestamp::now().as_second();
    let event = |n: i64, at: i64| json!({"n": n, "at": at, "padding": "x".repeat(100_000)});
    hub.send_to(0, (0..12).rev().map(|n| event(n, now - 1000 + n)).chain([event(12, now)]));
    json!({"field": "/at", "lateArrivalTolerance": "1h", "outOfOrderTolerance": "1m", "maxHeldBytes": 1000})
}

#[test]
fn held_events_go_on_when_room_is_made_in_a_full_spill_folder() {
    let (hub, rig) = one_partition();
    let (folder, run) =
        (tempfile::tempdir().unwrap(), rig.command("run", json!({"eventTime": send_events_to_hold(&hub)})));
    // A file system of its own, which is nearly full.
    let script =
        r#"mount -t tmpfs -o size=4m none "$TMPDIR" && head -c 3500000 /dev/zero >"$TMPDIR/ballast" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]).arg(run.get_program()).args(run.get_args());
    let run = Daemon::start(command.env("TMPDIR", folder.path()));
    assert!(run.says("HoldFull").contains("No space left"));
    assert_eq!(rig.handler.numbers().len(), 0);

    std::fs::remove_file(format!("/proc/{}/root{}/ballast", run.id(), folder.path().display())).unwrap();
    until_eq("the events", (0..12).collect::<Vec<_>>(), || rig.handler.numbers());
    run.says("no longer HoldFull");
}

#[test]
fn held_events_go_on_when_their_bound_is_raised() {
    let (hub, rig) = one_partition();
    let rules = send_events_to_hold(&hub);
    let mut run = rig.run(json!({"eventTime": merged(rules.clone(), &json!({"maxSpilledBytes": 300_000}))}));
    assert!(run.says("HoldFull").contains("maxSpilledBytes; raise one"));
    run.stop();
    let _run = rig.run(json!({"eventTime": rules}));
    until_eq("the events", (0..12).collect::<Vec<_>>(), || rig.handler.numbers());
}

#[test]
fn a_run_that_another_has_taken_over_from_exits_and_says_why() {
    let (hub, rig) = one_partition();
    let mut first = rig.run(json!({}));
    hub.send_orders(0..10);
    rig.store.passes(10);
    let _second = rig.run(json!({}));
    assert!(!first.ends().success());
    first.says("another penstock run has claimed the checkpoints of service billing");
    hub.send_orders(10..20);
    rig.handler.gets_once(0..20);
}

#[test]
fn a_reader_that_the_hub_alone_has_fenced_reads_again_when_the_other_goes() {
    let (hub, rig) = one_partition();
    let run = rig.run(json!({}));
    hub.send_orders(0..10);
    rig.store.passes(10);
    let elsewhere = Rig::new(&hub.connection());
    let mut other = elsewhere.run(json!({}));
    run.says("Fenced");
    other.stop();
    hub.send_orders(10..20);
    rig.handler.gets_once(0..20);
}

#[test]
fn with_the_store_away_delivery_goes_on_until_the_link_is_lost_and_then_says_why_not() {
    let (hub, mut rig) = one_partition();
    let store = Proxy::to(rig.store.address());
    rig.secret = azure(&hub.connection(), &rig.store.through(store.address));
    let run = rig.run(json!({}));
    hub.send_orders(0..10);
    rig.store.passes(10);

    store.refuse(true);
    hub.send_orders(10..20);
    rig.handler.gets_once(0..20);
    hub.process.signal(Signal::SIGUSR1);
    assert!(run.says("no events are read until the checkpoint").contains("StoreUnreachable"));
    hub.send_orders(20..30);
    store.refuse(false);
    rig.store.passes(30);
    rig.handler.gets_once(0..30);
}

#[test]
fn a_hub_that_is_away_is_read_when_it_is_back() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let proxy = Proxy::to(hub.address);
    let rig = Rig::new(&hub::connection_string(proxy.address, hub::KEY));
    proxy.refuse(true);
    let run = rig.run(json!({}));
    run.says("HubUnreachable");
    hub.send_orders(0..10);
    proxy.refuse(false);
    rig.handler.gets_once(0..10);
}

#[test]
fn a_missing_or_unreadable_checkpoint_is_taken_up_when_it_is_put_right() {
    let (hub, rig) = one_partition();
    hub.send_orders(0..10);
    let run = rig.run(json!({"inputs": [input("billing", json!({"startAt": "Checkpoint"}))]}));
    run.says("CheckpointMissing");
    rig.store.put_with(&checkpoint_name(&hub), &json!({"sequencenumber": "four"}), "");
    run.says("CheckpointUnreadable");
    rig.store.put_checkpoint(&checkpoint_name(&hub), 4, "");
    rig.handler.gets_once(5..10);
}

#[test]
fn a_handler_gets_its_events_once_it_listens_and_opens() {
    let (hub, mut rig) = one_partition();
    let port = free_port();
    let mut code = manifests::code("handler", port, "");
    rig.package = manifests::package("shop", [code.clone()]);
    hub.send_orders(0..10);
    let mut run = rig.run(json!({}));
    run.says("HandlerNotListening");
    let mut handler = Command::new(crate::support::local::shop());
    let _handler =
        Daemon::start(handler.arg("handler").env("PORT", port.to_string()).env("DOWNSTREAM", rig.handler.url()));
    rig.handler.gets_once(0..10);
    run.stop();

    code["serviceTypes"][0]["lifecyclePath"] = json!("/lifecycle");
    rig.package = manifests::package("shop", [code]);
    rig.handler.ledger().outage = Some((500, "no cache"));
    hub.send_orders(10..20);
    let run = rig.run(json!({}));
    assert!(run.says("OpenFailed").contains("no cache"));
    rig.handler.ledger().outage = None;
    rig.handler.gets_once(0..20);
}

#[test]
fn a_run_too_long_to_see_past_names_one_command_that_passes_it() {
    let (hub, mut rig) = one_partition();
    hub.send_to(0, (0..1300).map(|n| if n < 1250 { poison(n, 500) } else { order(n) }));
    rig.others.push(object("Circuit", "billing", json!({"recovery": {"after": "1s", "maxAfter": "1s"}})));
    let settings = json!({"delivery": {"retry": {"maxAttempts": 1, "backoff": "10ms"}}});
    let mut run = rig.run(settings.clone());
    let remedy = run.says("the probe failed in billing: event 0 and all after it fail");
    assert!(remedy.contains("with: penstock run --skip-until-success"), "{remedy}");
    run.stop();
    assert_eq!(rig.store.list("/deadletter/").len(), 0);

    let run = Daemon::start(rig.command("run", settings).arg("--skip-until-success"));
    rig.store.passes(1300);
    rig.handler.gets_once(1250..1300);
    let letters = rig.store.list("/deadletter/");
    assert!(letters.len() == 1250 && letters.values().all(|letter| letter["cause"] == "Skipped"));
    assert!(!run.log().contains("circuit is Open"));
}

#[test]
fn suspects_in_a_checkpoint_of_the_first_release_are_taken_up() {
    let (hub, rig) = one_partition();
    hub.send_to(0, (0..10).map(|n| if n == 1 { poison(n, 500) } else { order(n) }));
    let claim = json!({"penstockversion": "1", "penstockowner": "penstock-run/billing", "penstockepoch": "1"});
    let notes =
        r#"{"failed": [[1, 3]], "attempts": {"1": 6}, "calls": 6, "error": {"status": 500, "message": "down"}}"#;
    rig.store.put_with(&checkpoint_name(&hub), &merged(claim, &json!({"sequencenumber": "0"})), notes);
    let _run = rig.run(json!({}));
    rig.store.passes(10);
    rig.handler.gets_once(2..10);
    let [letter] = &rig.store.dead_letters()[..] else { panic!("{:?}", rig.store.dead_letters()) };
    assert_eq!(json!([letter["sequenceNumber"], letter["cause"], letter["attempts"]]), json!([1, "Convicted", 10]));
}

#[test]
fn each_refusal_of_a_hub_has_its_own_reason_and_remedy_and_ends_by_itself() {
    for (case, reason, remedy) in [
        ("firewall", "AddressRefused", "network rules"),
        ("throttled", "HubThrottled", "throughput units"),
        ("disabled", "HubDisabled", "status to Active"),
        ("updated", "HubDetached", "connecting again"),
        ("no-listen", "HubUnauthorized", "policy that has it"),
        ("crowded", "HubLimitReached", "stop other clients"),
    ] {
        let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--refuse", case]);
        let rig = Rig::new(&hub.connection());
        let run = rig.run(json!({}));
        let said = run.says(reason);
        assert!(said.contains(remedy), "{said}");
        hub.process.signal(Signal::SIGUSR1);
        let send = || {
            attempt(
                penstock().args(["send", "--hub=orders"]).env("PENSTOCK_CONNECTION_STRING", hub.connection()),
                hub::order(0).to_string(),
            )
        };
        until("the hub to take an event", send, Result::is_ok).unwrap();
        rig.handler.gets_once([0]);
    }
}

#[test]
fn send_waits_for_a_hub_that_throttles() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--refuse=throttled"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "1\n2\n").unwrap();
    let mut send = Daemon::start(
        penstock().args(["send", "--hub=orders"]).arg(file.path()).env("PENSTOCK_CONNECTION_STRING", hub.connection()),
    );
    send.says("is throttling");
    hub.process.signal(Signal::SIGUSR1);
    send.says("sent 2 to hub orders");
    send.succeeds();
}
