//! A `penstock hub`, and sending to it.

use std::{
    io::Write,
    net::SocketAddr,
    ops::Range,
    process::Stdio,
    sync::mpsc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use base64::prelude::*;
use hmac::{Hmac, Mac};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    Value, json,
    process::{Daemon, attempt, peer, penstock},
};

pub const KEY: &str = "c2VjcmV0LW9mLXRoZS1odWI=";
/// SIGHUP revokes the first.
pub const SECOND_KEY: &str = "c2Vjb25kLXNlY3JldA==";

pub struct Hub {
    pub process: Daemon,
    pub address: SocketAddr,
}

pub fn connection_string(address: SocketAddr, key: &str) -> String {
    format!(
        "Endpoint=sb://{address};SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey={key};UseDevelopmentEmulator=true"
    )
}

/// What to add to a connection string, so that it has a token that ends at that Unix time.
pub fn signature(expires: i64) -> String {
    let resource = "sb%3A%2F%2Fhub%2Forders";
    let mac = Hmac::<sha2::Sha256>::new_from_slice(KEY.as_bytes()).unwrap();
    let signed = BASE64_STANDARD.encode(mac.chain_update(format!("{resource}\n{expires}")).finalize().into_bytes());
    let signed = utf8_percent_encode(&signed, NON_ALPHANUMERIC);
    format!(
        ";SharedAccessSignature=SharedAccessSignature sr={resource}&sig={signed}&se={expires}&skn=RootManageSharedAccessKey"
    )
}

/// Event `n` of every test.
pub fn order(n: usize) -> Value {
    json!({"customer": format!("c{}", n % 64), "n": n})
}

/// Without `route` flags, each customer's orders go to one hub partition.
pub fn send(connection: &str, hub: &str, route: &[&str], events: impl IntoIterator<Item = Value>) {
    let lines: String = events.into_iter().map(|event| format!("{event}\n")).collect();
    let route = if route.is_empty() { &["--key-field", "/customer"] } else { route };
    attempt(penstock().args(["send", "--hub", hub]).args(route).env("PENSTOCK_CONNECTION_STRING", connection), lines)
        .unwrap();
}

impl Hub {
    pub fn start(host: &str, flags: &[&str]) -> Self {
        let process = Daemon::start(
            penstock().args(["hub", &format!("--listen={host}:0"), "--key", KEY, "--key", SECOND_KEY]).args(flags),
        );
        let address = process.says("Endpoint=").split([';', '/']).nth(2).unwrap().parse().unwrap();
        Self { process, address }
    }

    pub fn connection(&self) -> String {
        connection_string(self.address, KEY)
    }

    pub fn send_orders(&self, numbers: Range<usize>) {
        send(&self.connection(), "orders", &[], numbers.map(order));
    }

    /// Orders from 0 on, about 200 a second.
    pub fn steady_load(&self, key: &str) -> Load {
        Load::of(
            &connection_string(self.address, key),
            &["--key-field=/customer"],
            10,
            Duration::from_millis(50),
            order,
        )
    }

    /// The first so many events of a hub, as Microsoft's Python client reads them, with their bodies as JSON.
    pub fn read(&self, hub: &str, count: usize) -> Vec<Value> {
        self.read_with(json!({"hub": hub, "count": count}))
    }

    /// All that it has now.
    pub fn read_all(&self, hub: &str) -> Vec<Value> {
        self.read_with(json!({"hub": hub}))
    }

    fn read_with(&self, options: Value) -> Vec<Value> {
        let mut python = peer("peer.py");
        let mut python = Daemon::start(python.args(["read", &options.to_string()]).env("HUB", self.connection()));
        python.succeeds_at_length();
        let mut events = python.json_lines();
        for event in &mut events {
            event["body"] = serde_json::from_str(&super::text(&event["body"])).unwrap_or_else(|_| panic!("{event}"));
        }
        events
    }

    pub fn send_to(&self, partition: usize, events: impl IntoIterator<Item = Value>) {
        send(&self.connection(), "orders", &["--partition", &partition.to_string()], events);
    }
}

/// An order that the handler answers with that status.
pub fn poison(n: usize, answer: u16) -> Value {
    super::merged(order(n), &json!({"answer": answer}))
}

pub struct Load(mpsc::Sender<()>, JoinHandle<usize>);

impl Load {
    /// Sends so many events in each period, and catches up if it falls behind.
    pub fn of(connection: &str, route: &[&str], each_time: usize, period: Duration, event: fn(usize) -> Value) -> Self {
        let mut sender = penstock();
        sender.args(["send", "--hub=orders"]).args(route).env("PENSTOCK_CONNECTION_STRING", connection);
        let (mut sender, (stop, stopped)) =
            (sender.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap(), mpsc::channel());
        let run = move || {
            let (mut input, mut sent, mut due) = (sender.stdin.take().unwrap(), 0, Instant::now() + period);
            while stopped.recv_timeout(due - Instant::now()) == Err(mpsc::RecvTimeoutError::Timeout) {
                let lines: String = (sent..sent + each_time).map(|n| format!("{}\n", event(n))).collect();
                input.write_all(lines.as_bytes()).unwrap();
                (sent, due) = (sent + each_time, due + period);
            }
            drop(input);
            assert!(sender.wait().unwrap().success());
            sent
        };
        Self(stop, std::thread::spawn(run))
    }

    /// Returns how many were sent.
    pub fn stop(self) -> usize {
        drop(self.0);
        self.1.join().unwrap()
    }
}
