//! Tests that any hub can take: `PENSTOCK_TEST_HUB` points them at Azure or at Microsoft's emulator.

use parking_lot::{Mutex, MutexGuard};

use crate::support::{
    Value,
    downstream::count,
    hub::{self, Hub, order, poison},
    json,
    local::{LOOPBACK, Rig},
    manifests::input,
    merged,
    process::{Daemon, attempt, peer},
    text, until_eq,
};

/// They would see each other's events.
static OUTSIDE_HUB: Mutex<()> = Mutex::new(());

struct AnyHub {
    connection: String,
    name: String,
    _own: Result<Hub, MutexGuard<'static, ()>>,
}

impl AnyHub {
    fn get() -> Self {
        let name = std::env::var("PENSTOCK_TEST_HUB_NAME").unwrap_or_else(|_| "Orders".to_owned());
        match std::env::var("PENSTOCK_TEST_HUB") {
            Ok(connection) => Self { connection, name, _own: Err(OUTSIDE_HUB.lock()) },
            Err(_) => {
                let hub = Hub::start(LOOPBACK, &["--hub", &format!("{name}:2")]);
                Self { connection: hub.connection(), name, _own: Ok(hub) }
            }
        }
    }

    fn send(&self, numbers: std::ops::Range<usize>) {
        hub::send(&self.connection, &self.name, &["--partition", "0"], numbers.map(order));
    }

    /// Starts at the end of the hub, or at the checkpoints.
    fn run(&self, rig: &Rig) -> Daemon {
        self.run_with(rig, json!({}))
    }

    /// What `penstock check` says of each hub partition.
    fn check(&self, rig: &Rig) -> Vec<Value> {
        let said = attempt(rig.command("check", self.spec()).args(["-o", "json", "-n", "penstock-run"]), "").unwrap();
        serde_json::from_str::<Value>(&said).unwrap()[0]["hubPartitions"].as_array().unwrap().clone()
    }

    fn spec(&self) -> Value {
        json!({"inputs": [input("$Default", json!({"startAt": "Latest", "eventHub": {"name": self.name}}))]})
    }

    fn run_with(&self, rig: &Rig, changes: Value) -> Daemon {
        let partitions = self.check(rig).len();
        let run = rig.run(merged(self.spec(), &changes));
        until_eq("the first checkpoints", partitions, || rig.store.list("/checkpoint/").len());
        run
    }
}

#[test]
fn a_planned_stop_loses_and_repeats_nothing() {
    let hub = AnyHub::get();
    let rig = Rig::new(&hub.connection);
    rig.handler.ledger().delay = std::time::Duration::from_millis(100);
    let mut first = hub.run(&rig);
    hub.send(0..2000);
    rig.handler.gets_at_least(200);
    first.stop();
    let _second = hub.run(&rig);
    rig.handler.gets_once(0..2000);
}

#[test]
fn state_counts_each_event_once_across_a_kill() {
    let hub = AnyHub::get();
    let (rig, spec) = (Rig::new(&hub.connection), json!({"state": {}, "checkpoints": {"interval": "200ms"}}));
    rig.handler.ledger().answer = Some(count);
    rig.handler.ledger().delay = std::time::Duration::from_millis(100);
    let mut first = hub.run_with(&rig, spec.clone());
    let events = (0..2000).map(|n| json!({"customer": n % 4, "n": n}));
    hub::send(&hub.connection, &hub.name, &[], events);
    rig.handler.gets_at_least(500);
    first.kill();
    let _second = hub.run_with(&rig, spec);
    until_eq("the state", (0..4).map(|key| (key.to_string(), json!(500))).collect(), || rig.store.state());
}

#[test]
fn a_rejected_event_is_a_dead_letter_and_the_rest_go_on() {
    let hub = AnyHub::get();
    let rig = Rig::new(&hub.connection);
    let _run = hub.run(&rig);
    let events = [order(0), poison(1, 400), order(2)];
    hub::send(&hub.connection, &hub.name, &["--partition", "0"], events);
    rig.handler.gets_once([0, 2]);
    until_eq("the dead letters", 1, || rig.store.dead_letters().len());
}

#[test]
fn a_second_worker_shuts_the_first_out() {
    let hub = AnyHub::get();
    let rig = Rig::new(&hub.connection);
    let mut first = hub.run(&rig);
    hub.send(0..10);
    rig.handler.gets_once(0..10);
    let _second = hub.run(&rig);
    first.ends();
    hub.send(10..20);
    rig.handler.gets(0..20);
}

#[test]
fn check_gives_the_lag() {
    let hub = AnyHub::get();
    let rig = Rig::new(&hub.connection);
    hub.run(&rig).stop();
    hub.send(0..7);
    until_eq("the lag", json!(7), || hub.check(&rig)[0]["lag"].take());
}

#[test]
fn checkpoints_pass_to_and_from_microsofts_python_store() {
    let hub = AnyHub::get();
    let rig = Rig::new(&hub.connection);
    let mut ours = hub.run(&rig);
    hub.send(0..10);
    rig.handler.gets_once(0..10);
    ours.stop();

    hub.send(10..20);
    let options = json!({"hub": hub.name, "container": rig.store.container, "partition": "0", "count": 5});
    let mut theirs = Daemon::start(
        peer("peer.py")
            .args(["receive", &options.to_string()])
            .env("HUB", &hub.connection)
            .env("STORAGE", &rig.store.connection),
    );
    theirs.succeeds();
    let bodies: Vec<Value> =
        theirs.json_lines().iter().map(|line| serde_json::from_str(&text(&line["body"])).unwrap()).collect();
    assert_eq!(bodies, (10..15).map(order).collect::<Vec<_>>());

    let _ours = hub.run(&rig);
    rig.handler.gets_once((0..10).chain(15..20));
}
