//! A `penstock hub`, and sending to it.

use std::{net::SocketAddr, ops::Range};

use super::{
    Value, json,
    process::{Daemon, attempt, penstock},
};

pub const KEY: &str = "c2VjcmV0LW9mLXRoZS1odWI=";

pub struct Hub {
    pub process: Daemon,
    pub address: SocketAddr,
}

pub fn connection_string(address: SocketAddr, key: &str) -> String {
    format!(
        "Endpoint=sb://{address};SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey={key};UseDevelopmentEmulator=true"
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
        let process = Daemon::start(penstock().args(["hub", &format!("--listen={host}:0"), "--key", KEY]).args(flags));
        let address = process.says("Endpoint=").split([';', '/']).nth(2).unwrap().parse().unwrap();
        Self { process, address }
    }

    pub fn connection(&self) -> String {
        connection_string(self.address, KEY)
    }

    pub fn send_orders(&self, numbers: Range<usize>) {
        send(&self.connection(), "orders", &[], numbers.map(order));
    }

    pub fn send_to(&self, partition: usize, events: impl IntoIterator<Item = Value>) {
        send(&self.connection(), "orders", &["--partition", &partition.to_string()], events);
    }
}
