//! Blob inputs.

use std::{ops::Range, time::Duration};

use crate::support::{Value, json, local::Rig, manifests::blob_input, merged, store::Store, text, until_eq};

fn lines(numbers: Range<usize>, padding: usize) -> String {
    numbers.map(|n| format!("{}\r\n", json!({"n": n, "padding": "x".repeat(padding)}))).collect()
}

fn setting(blobs: &Store, input: Value, changes: Value) -> Value {
    merged(json!({"inputs": [blob_input(&blobs.container, input)]}), &changes)
}

#[test]
fn large_and_many_blobs_are_read_in_order_and_resumed_within_one() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    let mut run = rig.run(setting(&blobs, json!({}), json!({})));
    run.says("ContainerNotFound");
    blobs.put([("elsewhere", lines(9000..9001, 0)), ("in/a", lines(0..4000, 2500)), ("in/b", String::new())]);
    rig.handler.ledger().delay = Duration::from_millis(50);
    rig.handler.gets_at_least(1500);
    run.stop();

    blobs.put((4000..5100).map(|n| (format!("in/c/{n}"), format!("[{}]", json!({"n": n})))));
    rig.handler.ledger().delay = Duration::ZERO;
    let _run = rig.run(setting(&blobs, json!({}), json!({})));
    rig.handler.gets_once(0..5100);
    assert_eq!(rig.handler.numbers(), (0..5100).collect::<Vec<_>>());
    let event = &rig.handler.handled()[3999];
    assert_eq!(event["systemproperties"], r#"{"blob":"in/a","line":4000}"#);
    assert!(
        text(&event["id"]).ends_with(":4000:in/a") && text(&event["source"]).ends_with(&blobs.container),
        "{event}"
    );
}

#[test]
fn a_bad_record_is_a_dead_letter_that_names_its_blob_and_line() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    blobs.put([("in/größe 1.json", format!("\u{feff}{}{{oops\n{}", lines(0..2, 0), lines(2..3, 0)))]);
    let _run = rig.run(setting(&blobs, json!({}), json!({})));
    rig.store.passes(4);
    rig.handler.gets_once(0..3);
    let letter = &rig.store.dead_letters()[0];
    assert_eq!(
        json!([letter["cause"], letter["bodyBase64"], letter["lastError"]["message"]]),
        json!([
            "Malformed",
            "e29vcHM=",
            "blob in/größe 1.json, line 3: the record is not JSON (key must be a string at line 1 column 2 of the record)"
        ])
    );
}

#[test]
fn what_is_done_beyond_the_checkpoint_is_not_trusted_once_a_blob_has_gone() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    blobs.put([("in/a", json!({"n": 0, "answer": 500}).to_string()), ("in/b", lines(1..3, 0))]);
    let settings = setting(
        &blobs,
        json!({"key": {"field": "/n"}}),
        json!({"delivery": {"ordering": "Key", "onFailure": "Block"}}),
    );
    let mut run = rig.run(settings.clone());
    rig.handler.gets_at_least(2);
    run.stop();

    // The new records get the sequence numbers that were done.
    blobs.delete("in/b");
    blobs.put([("in/c", lines(3..5, 0))]);
    rig.handler.ledger().cured = true;
    let _run = rig.run(settings);
    until_eq("the events", [0, 1, 2, 3, 4], || {
        let mut numbers = rig.handler.numbers();
        numbers.sort_unstable();
        numbers
    });
}

#[test]
fn a_start_time_passes_over_earlier_blobs() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    blobs.put([("in/z", lines(0..1, 0))]);
    let start = jiff::Timestamp::now() + Duration::from_secs(1);
    crate::support::until("the start", jiff::Timestamp::now, |now| *now > start);
    blobs.put([("in/a", lines(1..2, 0))]);
    let _run = rig.run(setting(&blobs, json!({"startAt": start}), json!({})));
    rig.handler.gets_once([1]);
}

#[test]
fn an_indented_document_is_one_event() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    let document = json!({"n": 0, "tags": ["a", "b"], "more": {"c": 1}});
    blobs.put([("in/a.json", format!("{document:#}"))]);
    let _run = rig.run(setting(&blobs, json!({}), json!({})));
    rig.store.passes(1);
    assert_eq!(rig.handler.handled().iter().map(|event| &event["data"]).collect::<Vec<_>>(), [&document]);
}

#[test]
fn appended_records_come_once_while_appends_go_on_and_across_a_restart() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    let mut appended = 0;
    let mut append = || {
        let line = lines(appended..appended + 1, 0);
        [&line[..5], &line[5..]].iter().for_each(|half| blobs.append("in/PT1H.json", half));
        appended += 1;
        appended
    };
    for _ in 0..2 {
        let (before, mut run) = (append(), rig.run(setting(&blobs, json!({}), json!({}))));
        crate::support::until(
            "later records",
            || (append(), rig.handler.numbers().len()),
            |(_, got)| *got > before + 20,
        );
        run.stop();
    }
    let (all, _run) = (append(), rig.run(setting(&blobs, json!({}), json!({}))));
    until_eq("the records", (0..all).collect::<Vec<_>>(), || rig.handler.numbers());
    for (event, line) in rig.handler.handled().iter().zip(1..) {
        assert!(text(&event["id"]).ends_with(&format!(":{line}:in/PT1H.json")), "{event}");
        assert!(text(&event["systemproperties"]).ends_with(&format!(r#""line":{line}}}"#)), "{event}");
    }
}

#[test]
fn an_archived_blob_is_named_and_read_once_it_is_back() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    blobs.put([("in/a", lines(0..1, 0)), ("in/b", lines(1..3, 0)), ("in/c", lines(3..4, 0))]);
    blobs.set_archived("in/b", true);
    let run = rig.run(setting(&blobs, json!({}), json!({})));
    run.says("blob in/b: it is archived; set its tier to Hot or Cool");
    rig.handler.gets_once([0]);
    blobs.set_archived("in/b", false);
    rig.handler.gets_once(0..4);
}
