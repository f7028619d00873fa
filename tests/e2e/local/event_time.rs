//! Event time, through hub, worker and handler.

use std::time::Duration;

use jiff::Timestamp;

use crate::support::{
    Value,
    hub::{self, Hub},
    items, json,
    local::{LOOPBACK, Rig},
    manifests::{self, blob_input, input},
    merged,
    metrics::{metrics_url, scrape_until},
    process::{attempt, peer, penstock},
    proxy::Proxy,
    store::Store,
    text,
};

fn timed(n: usize, time: Timestamp) -> Value {
    json!({"n": n, "at": time})
}

fn event_time(changes: Value) -> Value {
    json!({"eventTime": merged(json!({"field": "/at"}), &changes)})
}

#[test]
fn the_worked_examples_give_their_timestamps_and_order_as_explain_time_foretells() {
    for name in ["five", "twelve"] {
        let vector: Value =
            serde_json::from_slice(&std::fs::read(format!("tests/vectors/event-time-{name}.json")).unwrap()).unwrap();
        let on_a_day = |time: &Value| time.as_str().map(|time| format!("2020-01-01T{time}Z"));
        let (given, span) = (items(&vector["events"]), |name: &str| format!("{}s", vector["settings"][name]));
        let body = |event: &Value| json!({"n": event["n"], "at": on_a_day(&event["applicationTime"]), "arrived": on_a_day(&event["arrivalTime"])});
        let settings = event_time(
            json!({"lateArrivalTolerance": span("late_s"), "outOfOrderTolerance": span("out_of_order_s"), "onEarly": "Drop"}),
        );

        let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--arrival-time-field", "/arrived"]);
        hub.send_to(0, given.iter().map(body));
        let rig = Rig::new(&hub.connection());
        let _run = rig.run(settings.clone());
        rig.store.passes(given.len());
        assert_eq!(json!(rig.handler.numbers()), vector["order"]);
        for event in rig.handler.handled() {
            let (own, n) = (&event["data"]["at"], event["data"]["n"].as_u64().unwrap() as usize);
            assert_eq!(event["time"], json!(on_a_day(&given[n - 1]["timestamp"])));
            assert_eq!(event.get("originaltime"), Some(own).filter(|own| **own != event["time"]));
        }

        let folder = tempfile::tempdir().unwrap();
        let lines: String = given
            .iter()
            .map(body)
            .map(|body| format!("{}\n", json!({"arrivalTime": body["arrived"], "body": body})))
            .collect();
        std::fs::write(folder.path().join("events"), lines).unwrap();
        std::fs::write(folder.path().join("service"), manifests::service("s", "checkpoints", settings).to_string())
            .unwrap();
        let table =
            attempt(penstock().args(["explain-time", "-f", "service", "events"]).current_dir(&folder), "").unwrap();
        assert_eq!(table.lines().count(), given.len() + 1);
        for (row, event) in table.lines().skip(1).zip(given) {
            let order =
                items(&vector["order"]).iter().position(|n| *n == event["n"]).map(|index| (index + 1).to_string());
            let expected = [on_a_day(&event["timestamp"]), order].map(|cell| cell.unwrap_or("-".to_owned()));
            assert_eq!(row.split_whitespace().skip(3).take(2).collect::<Vec<_>>(), expected, "{table}");
        }
    }
}

#[test]
fn a_days_backlog_is_merged_in_order_through_the_disk_and_a_planned_stop() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:3", "--arrival-time-field", "/arrived"]);
    let start = Timestamp::now() - Duration::from_secs(90_000);
    let at = |n: usize| start + Duration::from_secs(n as u64 * 10);
    // Pairs come swapped. One partition has nine tenths of the events, and one has none.
    let event = |n: usize| merged(timed(n ^ 1, at(n ^ 1)), &json!({"arrived": at(n)}));
    hub.send_to(0, (0..8000).filter(|n| n % 20 >= 2).map(event));
    hub.send_to(1, (0..8000).filter(|n| n % 20 < 2).map(event));
    let rig = Rig::new(&hub.connection());
    rig.handler.ledger().delay = Duration::from_millis(20);
    let settings = event_time(
        json!({"lateArrivalTolerance": "1h", "outOfOrderTolerance": "10m", "scope": "Merged", "maxHeldBytes": 5000}),
    );
    let mut first = rig.run(settings.clone());
    rig.handler.gets_at_least(1000);
    first.stop();
    let _second = rig.run(settings);
    rig.store.passes(8000);
    assert_eq!(rig.handler.numbers(), (0..8000).collect::<Vec<_>>());
}

#[test]
fn a_stalled_link_is_not_taken_for_silence() {
    let (hub, other) = (Hub::start(LOOPBACK, &["--hub", "orders:1"]), Hub::start(LOOPBACK, &["--hub", "orders:1"]));
    let (proxy, mut rig) = (Proxy::to(other.address), Rig::new(&hub.connection()));
    rig.others.push(manifests::secret("other", json!({"eventhubs": hub::connection_string(proxy.address, hub::KEY)})));
    let second = input("b", json!({"name": "other", "eventHub": {"connectionSecretRef": {"name": "other"}}}));
    let by_arrival = json!({"lateArrivalTolerance": "1s", "scope": "Merged"});
    let run = rig.run(json!({"inputs": [input("a", json!({})), second], "eventTime": by_arrival}));
    hub.send_to(0, [json!({"n": 0})]);
    rig.handler.gets_at_least(1);

    proxy.silence();
    (1..5).for_each(|n| [&hub, &other][n % 2].send_to(0, [json!({"n": n})]));
    run.says("HubUnreachable");
    rig.store.passes(5);
    assert_eq!(rig.handler.numbers(), [0, 1, 2, 3, 4]);
}

#[test]
fn held_events_come_in_time_without_new_traffic_and_the_metrics_tell() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let rig = Rig::new(&hub.connection());
    let mut run = rig.run(event_time(json!({"lateArrivalTolerance": "1h", "outOfOrderTolerance": "1h"})));
    let now = Timestamp::now();
    hub.send_to(
        0,
        [
            timed(2, now),
            timed(1, now - Duration::from_secs(1)),
            timed(0, now - Duration::from_secs(86_400)),
            json!({"n": 9, "at": "03/04/2026"}),
        ],
    );
    let lines = [
        r#"penstock_held_events{service="billing"} 2"#,
        r#"rule="late"} 1"#,
        r#"rule="missing"} 1"#,
        r#"penstock_watermark_delay_seconds{service="billing"} 36"#,
    ];
    scrape_until(&metrics_url(&run), &lines);
    rig.handler.gets_at_least(1);
    run.stop();
    assert_eq!(rig.handler.numbers(), [0], "a stop flushed");
    rig.store.passes(0);
    assert!(text(&rig.store.dead_letters()[0]["lastError"]["message"]).starts_with(r#"/at is "03/04/2026""#));

    let _run = rig.run(event_time(json!({"lateArrivalTolerance": "1h", "outOfOrderTolerance": "1h", "maxHold": "3s"})));
    rig.store.passes(4);
    assert_eq!(rig.handler.numbers(), [0, 1, 2]);
}

#[test]
fn blobs_and_a_hub_are_merged() {
    let (hub, blobs) = (Hub::start(LOOPBACK, &["--hub", "orders:2"]), Store::new("PENSTOCK_TEST_STORAGE"));
    let start = Timestamp::now() - Duration::from_secs(600);
    let event = |n: usize| timed(n, start + Duration::from_secs(n as u64));
    blobs.put([("in/a", json!([event(3), event(1)]).to_string())]);
    hub.send_to(0, [event(4), event(0), event(2)]);
    let rig = Rig::new(&hub.connection());
    let settings = event_time(json!({"lateArrivalTolerance": "1h", "outOfOrderTolerance": "1m", "scope": "Merged"}));
    let _run =
        rig.run(merged(settings, &json!({"inputs": [input("a", json!({})), blob_input(&blobs.container, json!({}))]})));
    // Only later events on every input can move the watermark before the hour is up.
    (0..2).for_each(|partition| hub.send_to(partition, [event(500)]));
    blobs.put([("in/b", event(500).to_string())]);
    rig.handler.gets_at_least(5);
    assert_eq!(rig.handler.numbers(), [0, 1, 2, 3, 4]);
    assert_eq!(
        rig.handler.handled().iter().map(|event| text(&event["input"])).collect::<Vec<_>>(),
        ["orders", "files", "orders", "files", "orders"]
    );
}

#[test]
fn local_times_in_kafka_headers_order_a_device_whose_bodies_have_nan() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let [early, middle, late] = [30, 20, 10].map(|ago| now - Duration::from_secs(ago));
    let in_india = |time: Timestamp| (time + Duration::from_mins(330)).strftime("%-m/%-d/%Y %-I:%M:%S %p").to_string();
    let send = json!({"hub": "orders", "times": [in_india(late), early.to_string(), in_india(middle)]}).to_string();
    assert_eq!(attempt(peer("peer.py").args(["kafka", &send]).env("HUB", hub.connection()), "").unwrap().trim(), "{}");
    let broken = json!({"hub": "orders", "bodies": [r#"{"value": oops, "device": "a"}"#]}).to_string();
    attempt(peer("peer.py").args(["send", &broken]).env("HUB", hub.connection()), "").unwrap();

    let rig = Rig::new(&hub.connection());
    let _run = rig.run(json!({
        "inputs": [input("billing", json!({"key": {"field": "/device"}}))],
        "eventTime": {
            "property": "at", "pattern": "%m/%d/%Y %I:%M:%S %p", "timeZone": "Asia/Kolkata", "scope": "Key",
            "lateArrivalTolerance": "1h", "maxHold": "1s",
        },
    }));
    rig.store.passes(4);
    // The second has the NaN. Only under its device's key is it out of order, and so given the first one's time.
    let times: Vec<_> = rig.handler.handled().iter().map(|it| json!([it["time"], it["originaltime"]])).collect();
    assert_eq!(times, [json!([late, null]), json!([late, early]), json!([late, middle])]);
    let letter = &rig.store.dead_letters()[0];
    assert_eq!(letter["cause"], "Malformed");
    assert!(text(&letter["lastError"]["message"]).starts_with("/device cannot be read"), "{letter}");
}
