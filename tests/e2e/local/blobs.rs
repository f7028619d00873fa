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
        json!(["Malformed", "e29vcHM=", "blob in/größe 1.json, line 3: the record is not JSON"])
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
