//! Tests that any hub can take: `PENSTOCK_TEST_HUB` points them at Azure or at Microsoft's emulator.

use parking_lot::{Mutex, MutexGuard};

use crate::support::{
    Value,
    hub::{self, Hub, order},
    json,
    local::{LOOPBACK, Rig},
    manifests::input,
    process::{Daemon, peer},
    text, until,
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
        let run = rig
            .run(json!({"inputs": [input("$Default", json!({"startAt": "Latest", "eventHub": {"name": self.name}}))]}));
        until("the first checkpoint", || rig.store.list("/checkpoint/0").len(), |count| *count == 1);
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
