//! `penstock run` with nothing but manifests.

use nix::sys::signal::Signal;

use crate::support::{
    downstream::Downstream,
    hub::{order, send},
    json,
    local::LOOPBACK,
    manifests::{self, code, list, package},
    process::{Daemon, attempt, penstock},
};

#[test]
fn absent_secrets_get_an_embedded_hub_and_a_folder() {
    let (folder, handler) = (tempfile::tempdir().unwrap(), Downstream::start(LOOPBACK));
    let objects = [
        package("shop", [code("handler", handler.address.port(), "")]),
        manifests::service("billing", "checkpoints", json!({})),
    ];
    std::fs::write(folder.path().join("shop.yaml"), list(objects)).unwrap();
    let mut address = format!("{LOOPBACK}:0");
    // The second run finds checkpoints of a hub that is no more.
    for (numbers, signal) in [(0..100, Signal::SIGINT), (100..120, Signal::SIGTERM)] {
        let mut run = Daemon::start(penstock().args(["run", "-f", ".", "--hub-listen", &address]).current_dir(&folder));
        assert!(run.says("keeps checkpoints").contains(".penstock/checkpoints"));
        let connection = run.says("--connection-string").rsplit('\'').nth(1).unwrap().to_owned();
        address = connection.split([';', '/']).nth(2).unwrap().to_owned();
        send(&connection, "orders", &[], numbers.clone().map(order));
        crate::support::until_eq("the events", (0..numbers.end).collect::<Vec<_>>(), || {
            let mut numbers = handler.numbers();
            numbers.sort_unstable();
            numbers
        });
        run.signal(signal);
        run.succeeds();
    }
}

#[test]
fn manifests_that_cannot_run_are_refused_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (shop, service) =
        (package("shop", [code("handler", 1, "")]), |changes| manifests::service("billing", "checkpoints", changes));
    let folder_only = service(json!({"checkpoints": {"connectionSecretRef": {"name": "absent"}}}));
    let mut absent_program = shop.clone();
    absent_program["spec"]["codePackages"][0]["command"] = json!(["/no/such/program"]);
    for (objects, cause) in [
        (vec![shop.clone()], "no PartitionedService"),
        (vec![service(json!({}))], "ServicePackage shop is not in the manifests"),
        (vec![shop.clone(), service(json!({"circuitName": "db"}))], "Circuit db is not in the manifests"),
        (
            vec![shop.clone(), service(json!({})), manifests::secret("azure", json!({}))],
            "Secret azure has no key storage",
        ),
        (
            vec![
                shop.clone(),
                folder_only,
                manifests::secret("azure", json!({"eventhubs": "Endpoint=sb://127.0.0.1:1"})),
            ],
            "--take-consumer-group",
        ),
        (vec![shop.clone(), shop], "ServicePackage shop: it is given twice"),
        (vec![absent_program, service(json!({}))], "cannot start /no/such/program"),
    ] {
        std::fs::write(&file, list(objects)).unwrap();
        let refusal =
            attempt(penstock().args(["run", "--hub-listen", "127.0.0.1:0", "-f"]).arg(file.path()), "").unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
