//! State and windows under `penstock run`, and the examples of `examples/state`.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::support::{
    Value,
    downstream::{Reply, count},
    hub::{Hub, order, send},
    items, json,
    local::{LOOPBACK, Rig},
    manifests::{self, blob_input, input},
    merged,
    metrics::metrics_url,
    process::{Daemon, attempt, peer},
    store::Store,
    text, until, until_eq,
};

fn counting(hub: &str) -> Rig {
    let rig = Rig::new(hub);
    rig.handler.ledger().answer = Some(count);
    rig
}

#[test]
fn eight_kills_leave_exactly_400_for_each_of_50_keys() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:2"]);
    send(&hub.connection(), "orders", &[], (0..20_000).map(|n| json!({"customer": n % 50, "n": n})));
    let rig = counting(&hub.connection());
    let handled = || rig.handler.ledger().calls.iter().map(|call| call.body.as_array().unwrap().len()).sum::<usize>();
    rig.handler.ledger().delay = Duration::from_millis(20);
    for ordering in ["Partition", "Key"].repeat(4) {
        let spec = json!({"state": {}, "checkpoints": {"interval": "100ms"}, "delivery": {"ordering": ordering}});
        let (before, mut run) = (handled(), rig.run(spec));
        until("more events", handled, |now| *now >= before + 1800);
        run.kill();
    }
    let _run = rig.run(json!({"state": {}}));
    rig.store.passes(20_000);
    assert!(handled() > 20_000, "no event came again, so nothing was tried");
    assert_eq!(rig.store.state(), (0..50).map(|key| (key.to_string(), json!(400))).collect());
}

#[test]
fn a_state_of_17_mib_is_read_back() {
    const HALF_A_MIB: usize = 1 << 19;
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let events = |keys| send(&hub.connection(), "orders", &[], (0..keys).map(|n| json!({"customer": n, "n": n})));
    let rig = Rig::new(&hub.connection());
    rig.handler.ledger().answer = Some(|events| json!({"state": {text(&events[0]["key"]): "x".repeat(HALF_A_MIB)}}));
    let spec =
        json!({"state": {"maxBytes": "20Mi"}, "delivery": {"maxBatchSize": 1}, "checkpoints": {"interval": "1h"}});
    for (keys, total) in [(34, 34), (1, 35)] {
        events(keys);
        let mut run = rig.run(spec.clone());
        rig.handler.gets_at_least(total);
        run.stop();
    }
    assert_eq!(text(&rig.handler.ledger().calls[34].body[0]["state"]).matches('x').count(), HALF_A_MIB);
}

#[test]
fn the_records_of_hubs_and_blobs_count_once_across_stops() {
    let (hub, blobs) = (Hub::start(LOOPBACK, &["--hub", "orders:1"]), Store::new("PENSTOCK_TEST_STORAGE"));
    let record = |key: &str, n: usize| json!({"customer": format!("{key}{}", n % 3), "n": n});
    hub.send_to(0, [(0..300).map(|n| record("hub", n)).collect::<Value>()]);
    blobs.put([("in/a", (0..300).map(|n| format!("{}\n", record("blob", n))).collect())]);
    let (rig, key) = (counting(&hub.connection()), json!({"key": {"field": "/customer"}}));
    let split = input("g", merged(json!({"decode": {"format": "Json", "split": ""}}), &key));
    let spec =
        json!({"state": {}, "inputs": [split, blob_input(&blobs.container, key)], "delivery": {"maxBatchSize": 7}});
    rig.handler.ledger().delay = Duration::from_millis(50);
    // The hub's one event is never finished before the last run.
    rig.handler.script(|call| {
        items(call).iter().any(|it| it["data"] == json!({"customer": "hub2", "n": 299})).then_some(Reply::at_once(503))
    });
    for stop in [Daemon::kill, Daemon::stop] {
        let of_the_hub = || rig.handler.handled().iter().filter(|event| event["input"] == "orders").count();
        let (before, mut run) = (of_the_hub(), rig.run(spec.clone()));
        until("more records", of_the_hub, |now| *now > before + 50);
        stop(&mut run);
    }
    let mut edited = spec.clone();
    edited["inputs"][0]["decode"] = Value::Null;
    rig.run(edited).says("DecodeChanged");
    rig.handler.script(|_| None);
    let _run = rig.run(spec);
    rig.store.passes(301);
    assert_eq!(rig.store.state().into_values().collect::<Vec<_>>(), vec![json!(100); 6]);
}

#[test]
fn microsofts_client_goes_on_from_a_checkpoint_with_state_and_leaves_that() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let (rig, event) = (counting(&hub.connection()), |n| json!({"customer": "a", "n": n}));
    send(&hub.connection(), "orders", &[], (0..10).map(event));
    let mut ours = rig.run(json!({"state": {}}));
    rig.store.passes(10);
    ours.stop();

    send(&hub.connection(), "orders", &[], (10..20).map(event));
    let options =
        json!({"hub": "orders", "group": "billing", "container": rig.store.container, "partition": "0", "count": 5});
    let mut theirs = peer("peer.py");
    theirs.args(["receive", &options.to_string()]).env("HUB", hub.connection()).env("STORAGE", &rig.store.connection);
    let mut theirs = Daemon::start(&mut theirs);
    theirs.succeeds();
    assert_eq!(
        theirs.json_lines().iter().map(|line| line["sequence"].clone()).collect::<Value>(),
        json!([10, 11, 12, 13, 14])
    );

    let _ours = rig.run(json!({"state": {}}));
    until_eq("the state", BTreeMap::from([("a".to_owned(), json!(15))]), || rig.store.state());
}

#[test]
fn check_refuses_what_could_not_keep_the_promise() {
    let mut rig = Rig::new("Endpoint=sb://127.0.0.1:1");
    let refusal = |rig: &Rig, spec| attempt(rig.command("check", spec).arg("--offline"), "").unwrap_err();
    let short = refusal(&rig, json!({"state": {"ttl": "30s"}, "window": {"size": "1m"}}));
    assert!(short.contains("spec.state.ttl: after 30s state would be gone before its window closes"), "{short}");
    assert!(refusal(&rig, json!({"state": {"maxBytes": "1Gi"}})).contains("write at most 256Mi"));
    rig.package = manifests::package(
        "shop",
        [json!({"name": "a", "image": "a", "serviceTypes": [{"name": "a", "port": 1, "protocol": "Dapr"}]})],
    );
    let mut check = Daemon::start(rig.command("check", json!({"state": {}})).arg("--offline"));
    check.says("speaks Dapr, which has no place for state or windows");
    assert!(!check.ends().success());
}

fn bodies(hub: &Hub, name: &str, count: usize) -> Vec<Value> {
    hub.read(name, count).into_iter().map(|mut event| event["body"].take()).collect()
}

#[test]
fn each_devices_count_goes_to_an_output_when_its_window_closes_on_a_quiet_partition() {
    let hub = Hub::start(LOOPBACK, &["--hub", "readings:2", "--hub", "counts:1"]);
    let devices = ["a", "__proto__", "größe"];
    send(
        &hub.connection(),
        "readings",
        &["--key-field=/device"],
        (0..600).map(|n| json!({"device": devices[n % 6 % 4 % 3]})),
    );
    let rig = Rig::new(&hub.connection());
    let (run, _file) = rig.run_example("state/count", "", json!({"window": {"size": "2s"}}));
    rig.store.passes(600);
    let is_open = || rig.store.list("/checkpoint/").values().any(|metadata| metadata.contains_key("penstockwindowend"));
    until_eq("an open window", false, is_open);
    assert_eq!(rig.store.state(), BTreeMap::new());

    let scraped = crate::support::http("GET", &metrics_url(&run), "").unwrap().1;
    let emitted =
        scraped.lines().find_map(|line| line.strip_prefix(r#"penstock_emitted_events_total{service="count"} "#));
    let mut totals = BTreeMap::new();
    for result in bodies(&hub, "counts", emitted.unwrap().parse().unwrap()) {
        assert_eq!(text(&result["minute"]).parse::<Timestamp>().unwrap().as_millisecond() % 2000, 0);
        *totals.entry(text(&result["device"])).or_insert(0) += result["count"].as_u64().unwrap();
    }
    assert_eq!(json!(totals), json!({"a": 300, "__proto__": 200, "größe": 100}));
}

#[test]
fn a_reading_that_stays_high_for_five_minutes_gives_one_alert() {
    let hub = Hub::start(LOOPBACK, &["--hub", "readings:1", "--hub", "alerts:1"]);
    let start = Timestamp::from_second(Timestamp::now().as_second() - 1800).unwrap();
    let at = |minute: i64| start + SignedDuration::from_mins(minute);
    // One is high from the second minute on, and the other dips every fourth minute until the eighth.
    let temperatures = |minute: i64| {
        [("hot", if minute < 2 { 70 } else { 90 }), ("wavering", if minute % 4 == 0 && minute < 10 { 70 } else { 90 })]
    };
    let readings = (0..16).flat_map(|minute| {
        temperatures(minute).map(|(device, it)| json!({"device": device, "temperature": it, "at": at(minute)}))
    });
    send(&hub.connection(), "readings", &["--key-field=/device"], readings);
    let rig = Rig::new(&hub.connection());
    let _run = rig.run_example("state/alert", "", json!({"delivery": {"maxBatchSize": 3}}));
    assert_eq!(
        bodies(&hub, "alerts", 2),
        [json!({"device": "hot", "since": at(2)}), json!({"device": "wavering", "since": at(9)})]
    );
}

#[test]
fn what_a_producer_sent_twice_goes_on_once() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--hub", "unique:1"]);
    let with_id = |n| merged(order(n), &json!({"orderId": n}));
    hub.send_to(0, (0..300).flat_map(|n| [n, n / 2]).map(with_id).chain([order(300), order(301)]));
    let rig = Rig::new(&hub.connection());
    let _run = rig.run_example("state/dedupe", "", json!({}));
    assert_eq!(
        bodies(&hub, "unique", 302).iter().map(|it| it["n"].clone()).collect::<Value>(),
        (0..302).collect::<Value>()
    );
}
