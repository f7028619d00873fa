//! `decode`, on hubs and blobs.

use std::collections::BTreeMap;

use base64::prelude::*;

use crate::support::{
    Value,
    downstream::Reply,
    hub::Hub,
    items, json,
    local::{LOOPBACK, Rig},
    manifests::{blob_input, input},
    merged,
    process::{attempt, peer},
    store::Store,
    text, until, until_eq,
};

fn write(kind: &str, [target, place, connection]: [&str; 3], records: &Value) {
    attempt(peer("writer.py").args([kind, target, place]).env("TARGET", connection), records.to_string()).unwrap();
}

fn write_blob(blobs: &Store, kind: &str, records: &Value) {
    blobs.put::<String>([]);
    write(kind, ["blob", &blobs.container, &blobs.connection], records);
}

fn one_partition() -> Hub {
    Hub::start(LOOPBACK, &["--hub", "orders:1"])
}

fn splitting(changes: Value) -> Value {
    let decode = json!({"compression": "Gzip", "split": "/records"});
    merged(json!({"inputs": [input("billing", json!({"decode": decode, "key": {"field": "/key"}}))]}), &changes)
}

#[test]
fn files_that_other_libraries_wrote_give_the_records_that_went_in() {
    let order =
        |n| json!({"n": n, "note": (n % 2 == 0).then_some("größe"), "lines": [{"price": 0.1, "tags": {"a": true}}]});
    let orders: Value = (0..100).map(order).collect();
    let rows: Value =
        (0..100).map(|n| json!({"n": n.to_string(), "note": "größe, \"5\";\r\n\tx", "empty": ""})).collect();
    for (kinds, decode, records) in [
        (&["logs.gz"][..], json!({"compression": "Gzip", "split": "/records"}), &orders),
        (&["lines.gz"], json!({"compression": "Gzip", "format": "JsonLines"}), &orders),
        (&["excel.csv", "tabs.csv"], json!({"format": "Csv"}), &rows),
        (&["null.avro", "deflate.avro", "snappy.avro"], json!({"format": "Avro"}), &orders),
    ] {
        let (hub, blobs) = (one_partition(), Store::new("PENSTOCK_TEST_STORAGE"));
        for kind in kinds {
            write_blob(&blobs, kind, records);
        }
        write(kinds[0], ["hub", "orders", &hub.connection()], records);
        let (rig, decode) = (Rig::new(&hub.connection()), json!({"decode": decode}));
        let _run = rig.run(json!({"inputs": [input("billing", decode.clone()), blob_input(&blobs.container, decode)]}));
        until_eq("the events", 100 * (kinds.len() + 1), || rig.handler.handled().len());
        let (of_blobs, of_hub): (Vec<_>, Vec<_>) =
            rig.handler.handled().into_iter().partition(|it| it["input"] == "files");
        for events in of_blobs.chunks(100).chain([&of_hub[..]]) {
            assert_eq!(events.iter().map(|event| event["data"].clone()).collect::<Value>(), *records, "{kinds:?}");
        }
        assert!(of_hub.iter().zip(1..).all(|(it, n)| it["record"] == n && it["properties"] == r#"{"from":"python"}"#));
    }
}

#[test]
fn captured_events_keep_their_bodies_properties_and_times() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    write_blob(&blobs, "capture.avro", &json!([{"n": 0}, null]));
    let _run = rig.run(json!({"inputs": [blob_input(&blobs.container, json!({"decode": {"format": "Avro"}}))]}));
    let events = until("the events", || rig.handler.handled(), |events| events.len() == 2);
    let parsed = |json: &Value| serde_json::from_str::<Value>(&text(json)).unwrap();
    assert_eq!(json!([events[0]["data"], events[1]["data_base64"]]), json!([{"n": 0}, ""]));
    assert_eq!(json!([events[1]["time"], events[1]["partitionkey"]]), json!(["2016-11-16T16:44:11Z", "alice"]));
    assert_eq!(parsed(&events[1]["properties"]), json!({"count": 1, "raw": {"type": "binary", "value": "/w=="}}));
    assert_eq!(parsed(&events[1]["systemproperties"])["x-opt-sequence-number"], 71);

    // Capture writes a file for a window without events too, which must not count as lag for ever.
    write_blob(&blobs, "capture.avro", &json!([]));
    let offset = || rig.store.list("/checkpoint/").into_values().next().unwrap()["offset"].clone();
    until("the checkpoint", offset, |offset| offset.contains("in/0-capture.avro") && offset.ends_with('.'));
}

#[test]
fn what_cannot_be_unpacked_is_one_dead_letter_with_its_exact_bytes() {
    let (hub, blobs) = (one_partition(), Store::new("PENSTOCK_TEST_STORAGE"));
    write_blob(&blobs, "lines.gz", &(0..1000).map(|n| json!({"n": n})).collect());
    write("endless.gz", ["hub", "orders", &hub.connection()], &json!([]));
    hub.send_to(0, [json!({"other": []}), json!({"records": []}), json!({"records": [{"n": 0}]})]);
    let (rig, mut settings) = (Rig::new(&hub.connection()), splitting(json!({})));
    settings["inputs"].as_array_mut().unwrap().push(blob_input(&blobs.container, json!({})));
    let _run = rig.run(settings);
    rig.store.passes(5);
    rig.handler.gets_once([0]);
    let mut letters = rig.store.dead_letters();
    letters.sort_by_key(|letter| text(&letter["input"]) != "files");
    let causes =
        ["it is gzip; set decode.compression: Gzip", "does not begin a JSON object", "no array at \"/records\""];
    assert_eq!(letters.len(), causes.len());
    assert!(letters.iter().zip(causes).all(|(letter, cause)| text(&letter["lastError"]["message"]).contains(cause)));
    let body = |index: usize| BASE64_STANDARD.decode(text(&letters[index]["bodyBase64"])).unwrap();
    assert!(body(0).starts_with(b"\x1f\x8b") && body(1).starts_with(b"\x1f\x8b") && body(2) == br#"{"other":[]}"#);
}

#[test]
fn a_small_blob_that_unpacks_without_end_is_one_dead_letter() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    write_blob(&blobs, "endless.gz", &json!([]));
    blobs.put([("in/z", json!({"n": 0}).to_string())]);
    let _run = rig.run(json!({"inputs": [blob_input(&blobs.container, json!({"decode": {"compression": "Gzip"}}))]}));
    rig.store.passes(2);
    rig.handler.gets_once([0]);
    let letters = rig.store.dead_letters();
    let expected = "blob in/0-endless.gz: it cannot be decoded: the record at line 1 unpacks to over 20 MiB";
    assert_eq!(letters.iter().map(|letter| text(&letter["lastError"]["message"])).collect::<Vec<_>>(), [expected]);
}

#[test]
fn a_crash_among_the_records_of_one_event_loses_none_and_changes_no_id() {
    for ordering in ["Partition", "Key"] {
        let hub = one_partition();
        let record =
            |n: usize| if n == 7 { json!({"n": n, "key": 1, "answer": 400}) } else { json!({"n": n, "key": n % 3}) };
        hub.send_to(0, [0..20, 20..60].map(|numbers| json!({"records": numbers.map(record).collect::<Value>()})));
        let rig = Rig::new(&hub.connection());
        let hangs_at = |n: usize| {
            rig.handler.script(move |call| items(call).iter().any(|it| it["data"]["n"] == n).then_some(Reply::NEVER));
        };
        let settings = splitting(json!({"delivery": {"ordering": ordering, "maxBatchSize": 1}}));
        hangs_at(40);
        let mut run = rig.run(settings.clone());
        let last_done = (1 << 20) + 20;
        let notes = || rig.store.text(rig.store.list("/checkpoint/").keys().next().unwrap());
        rig.handler.gets_at_least(39);
        until("the checkpoint", notes, |notes| notes.contains(&format!("{last_done}]")));
        run.kill();

        hangs_at(99);
        let _run = rig.run(settings);
        rig.store.passes(2);
        let numbers = rig.handler.numbers();
        assert!((0..60).all(|n| numbers.contains(&n) == (n != 7)), "{numbers:?}");
        assert!(ordering == "Key" || numbers.len() == 59 && numbers.is_sorted(), "{numbers:?}");
        let mut ids = BTreeMap::new();
        for event in rig.handler.ledger().calls.iter().flat_map(|call| items(&call.body)) {
            assert_eq!(*ids.entry(text(&event["id"])).or_insert(event["data"]["n"].clone()), event["data"]["n"]);
        }
        assert_eq!(ids.len(), 60);
        let summary = |letter: &Value| json!([letter["version"], letter["sequenceNumber"], letter["record"]]);
        assert_eq!(rig.store.dead_letters().iter().map(summary).collect::<Value>(), json!([[2, 0, 8]]));
    }
}

#[test]
fn records_are_ordered_by_their_own_times_across_a_restart() {
    let (hub, now) = (one_partition(), jiff::Timestamp::now().as_millisecond());
    let send = |numbers: &[i64]| {
        hub.send_to(
            0,
            [json!({"records": numbers.iter().map(|n| json!({"n": n, "at": now + n * 10_000})).collect::<Value>()})],
        );
    };
    let rules = json!({"field": "/at", "outOfOrderTolerance": "25s", "lateArrivalTolerance": "1h"});
    let (rig, settings) = (Rig::new(&hub.connection()), splitting(json!({"eventTime": rules})));
    send(&[1, 0, 4, 3]);
    let mut run = rig.run(settings.clone());
    rig.handler.gets_once(0..2);
    run.stop();
    send(&[2, 9]);
    let _run = rig.run(settings);
    until_eq("the events", [0, 1, 2, 3, 4], || rig.handler.numbers());
}

#[test]
fn notes_on_records_mean_nothing_once_decode_has_changed() {
    let (hub, blobs) = (one_partition(), Store::new("PENSTOCK_TEST_STORAGE"));
    let document = json!({"records": [{"n": 0, "answer": 500}, {"n": 1}], "others": [{"n": 2}, {"n": 3}]});
    hub.send_to(0, [document.clone()]);
    blobs.put([("in/a", document.to_string())]);
    for input in [input("billing", json!({})), blob_input(&blobs.container, json!({}))] {
        let settings = |split: &str| {
            let input = merged(input.clone(), &json!({"decode": {"split": split}, "key": {"field": "/n"}}));
            json!({"inputs": [input], "delivery": {"ordering": "Key", "onFailure": "Block"}})
        };
        let rig = Rig::new(&hub.connection());
        let mut run = rig.run(settings("/records"));
        rig.handler.gets_at_least(1);
        run.stop();
        let _run = rig.run(settings("/others"));
        until("the events", || rig.handler.numbers(), |numbers| numbers.contains(&2) && numbers.contains(&3));
    }
}
