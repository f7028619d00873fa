//! A hub and a store that take only tokens, over TLS, and an endpoint that gives those.

use std::process::Command;

use super::{
    Value,
    hub::{Hub, KEY},
    json, manifests,
    process::{Daemon, peer},
    setting,
};

pub struct Entra {
    process: Daemon,
    addresses: Value,
    account_url: String,
    _azurite: Daemon,
}

impl Entra {
    /// Tokens are for `subject` alone, and last `lifetime` seconds.
    pub fn start(hub: &Hub, subject: &str, lifetime: u64) -> Self {
        let (host, tls) = (hub.address.ip().to_string(), setting("PENSTOCK_TEST_TLS"));
        let options = json!({"host": host, "hub": hub.address, "key": KEY, "subject": subject, "lifetime": lifetime});
        let process = Daemon::start(peer("entra.py").arg(options.to_string()));
        let flags =
            "--blobPort 0 --oauth basic --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent";
        let azurite = Daemon::start(
            Command::new(format!("{}/azurite/node_modules/.bin/azurite-blob", setting("PENSTOCK_CACHE")))
                .args([
                    "--blobHost",
                    &host,
                    "--cert",
                    &format!("{tls}/server.pem"),
                    "--key",
                    &format!("{tls}/server.key"),
                ])
                .args(flags.split(' ')),
        );
        Self {
            addresses: serde_json::from_str(&process.says("authority")).unwrap(),
            account_url: format!("{}/devstoreaccount1", azurite.says("listens on").rsplit(' ').next().unwrap()),
            process,
            _azurite: azurite,
        }
    }

    /// The part of a service's spec that names no Secret.
    pub fn spec(&self, transport: &str, client: &str) -> Value {
        let identity = json!({"clientId": client, "tenantId": "tenant", "authorityHost": self.addresses["authority"]});
        let hub = json!({
            "connectionSecretRef": null, "namespace": "shop.servicebus.example", "workloadIdentity": identity,
            "transport": transport, "customEndpoint": self.addresses[transport],
        });
        json!({
            "inputs": [manifests::input("billing", json!({"eventHub": hub}))],
            "checkpoints": {"connectionSecretRef": null, "accountUrl": self.account_url, "workloadIdentity": identity},
        })
    }

    /// Each with its `audience`, and whether a `pod` asked.
    pub fn tokens(&self) -> Vec<Value> {
        self.process.json_lines().into_iter().filter(|line| line["audience"].is_string()).collect()
    }
}
