//! Handlers that were written for something else, and the examples'.

use crate::support::{
    Value, free_port,
    hub::{Hub, order},
    json,
    local::{LOOPBACK, Rig},
    manifests::package,
    merged,
    process::{Daemon, attempt, peer},
    until_eq,
};

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn rig(hub: &Hub, kind: Value, code: Value) -> Rig {
    let (mut rig, kind) = (Rig::new(&hub.connection()), merged(json!({"name": "t"}), &kind));
    rig.package = package("shop", [merged(json!({"name": "handler", "image": "i", "serviceTypes": [kind]}), &code)]);
    rig
}

fn sdk_handlers() -> (Daemon, Value) {
    let handlers = Daemon::start(&mut peer("handlers.py"));
    let port = serde_json::from_str::<Value>(&handlers.says("port")).unwrap()["port"].take();
    (handlers, port)
}

fn printed(process: &Daemon) -> Vec<Value> {
    process.json_lines().into_iter().filter(|line| line["data"].is_object()).collect()
}

#[test]
fn a_cloudevents_sdk_handler_runs_unchanged_and_gets_the_trace() {
    let (hub, (handlers, port)) = (Hub::start(LOOPBACK, &["--hub", "orders:1"]), sdk_handlers());
    let send = json!({"hub": "orders", "bodies": [order(0).to_string(), order(1).to_string()], "properties": {"Diagnostic-Id": PARENT}});
    attempt(peer("peer.py").args(["send", &send.to_string()]).env("HUB", hub.connection()), "").unwrap();
    let rig = rig(&hub, json!({"port": port, "path": "/cloudevents", "batch": false}), json!({}));
    let _run = rig.run(json!({}));
    until_eq("the events", [0, 1].map(|n| json!({"data": order(n), "trace": PARENT, "header": PARENT})), || {
        printed(&handlers)
    });
}

#[test]
fn a_dapr_sdk_subscriber_runs_unchanged_singly_and_in_bulk() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let published = json!({"specversion": "1.0", "id": "a", "source": "shop", "type": "own", "datacontenttype": "application/json", "data": {"n": 3}});
    hub.send_to(0, [order(0), json!({"n": 1, "status": "RETRY"}), json!({"n": 2, "status": "DROP"}), published]);
    for (path, batch) in [("/events/bus/orders", false), ("/bulk", true)] {
        let (handlers, port) = sdk_handlers();
        let rig = rig(
            &hub,
            json!({"port": port, "path": path, "protocol": "Dapr", "pubsubName": "bus", "batch": batch}),
            json!({}),
        );
        let _run = rig.run(json!({}));
        rig.store.passes(4);
        let mut seen: Vec<_> = printed(&handlers)
            .iter()
            .map(|it| json!([it["data"]["n"], it["type"], it["topic"], it["pubsub"]]).to_string())
            .collect();
        if batch {
            // The parts of a split batch come again.
            seen.sort();
            seen.dedup();
        }
        let expected = [(0, "com.dapr.event.sent"), (1, "com.dapr.event.sent"), (3, "own")];
        assert_eq!(seen, expected.map(|(n, kind)| json!([n, kind, "orders", "bus"]).to_string()));
        let letters: Value = rig
            .store
            .dead_letters()
            .iter()
            .map(|it| json!([it["sequenceNumber"], it["lastError"]["message"]]))
            .collect();
        assert_eq!(letters, json!([[2, "DROP"]]));
    }
}

#[test]
fn a_dapr_subscriber_that_capitalises_its_status_is_retried() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, [order(0)]);
    let mut rig = Rig::new(&hub.connection());
    rig.package["spec"]["codePackages"][0]["serviceTypes"][0]["protocol"] = json!("Dapr");
    rig.handler.ledger().outage = Some((200, r#"{"Status":"RETRY"}"#));
    assert!(rig.run(json!({})).says("HandlerFailing").contains("RETRY"));
    rig.store.passes(0);
    rig.handler.ledger().outage = Some((200, r#"{"Status":"SUCCESS"}"#));
    let _run = rig.run(json!({}));
    rig.store.passes(1);
    assert_eq!(rig.store.dead_letters().len(), 0);
}

#[test]
fn a_functions_custom_handler_goes_on_from_the_checkpoint_of_functions() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, (0..3).map(order));
    let kind = json!({"port": free_port(), "path": "/Orders", "protocol": "AzureFunctions", "bindingName": "events"});
    let rig = rig(&hub, kind, json!({"command": ["python3", "tests/peers/function.py"]}));
    rig.store.put_checkpoint(&format!("{}/orders/billing/checkpoint/0", hub.address), 0, "0");
    let run = rig.run(json!({}));
    until_eq("the events", [1, 2].map(|n| json!({"function": "/Orders", "data": order(n), "sequence": n})), || {
        printed(&run)
    });
}

#[test]
fn the_example_handlers_take_events_and_refuse_poison() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, [json!({"poison": true}), json!(7)]);
    for command in [["python3", "examples/hello/handler.py"], ["node", "examples/hello/handler.mjs"]] {
        let port = free_port();
        let rig = rig(
            &hub,
            json!({"port": port}),
            json!({"command": command, "env": [{"name": "PORT", "value": port.to_string()}]}),
        );
        let run = rig.run(json!({}));
        run.says("partition 0, event 1: 7");
        rig.store.passes(2);
        assert_eq!(rig.store.dead_letters().len(), 1);
    }
}

#[test]
fn a_dapr_subscriber_gets_daprs_headers() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let properties = json!({"site_id": "north", "Content-Length": "1"});
    let send = json!({"hub": "orders", "key": "pump", "bodies": [order(0).to_string()], "properties": properties});
    attempt(peer("peer.py").args(["send", &send.to_string()]).env("HUB", hub.connection()), "").unwrap();
    let mut rig = Rig::new(&hub.connection());
    let kind = &mut rig.package["spec"]["codePackages"][0]["serviceTypes"][0];
    (kind["protocol"], kind["propertyHeaders"]) = (json!("Dapr"), json!(true));
    let _run = rig.run(json!({}));
    rig.store.passes(1);
    let ledger = rig.handler.ledger();
    let call = ledger.calls.iter().find(|call| call.body["data"] == order(0)).unwrap();
    let headers = ["x-opt-sequence-number", "x-opt-partition-key", "site_id"].map(|name| call.header(name));
    assert_eq!(headers, ["0", "pump", "north"]);
}
