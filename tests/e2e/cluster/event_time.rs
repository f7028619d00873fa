//! Event time and blob inputs under the operator.

use std::time::Duration;

use jiff::Timestamp;

use crate::support::{
    cluster::Site,
    json,
    manifests::{blob_input, input},
    store::Store,
    text, until, until_eq,
};

#[test]
fn a_merge_stays_with_one_replica_survives_a_handover_and_shows_in_status() {
    let (site, start) = (Site::new(3), Timestamp::now() - Duration::from_secs(1800));
    let event = |n: usize| json!({"n": n, "at": start + Duration::from_secs(n as u64)});
    let event_time = json!({"field": "/at", "lateArrivalTolerance": "1h", "outOfOrderTolerance": "100s", "scope": "Merged", "maxHeldBytes": 0});
    site.apply([site.service(
        "orders",
        json!({"instanceCount": 2, "activationMode": "ExclusiveProcess", "eventTime": event_time}),
    )]);
    until_eq("the shares", [0, 3], || site.shares());
    let send = |numbers: std::ops::Range<usize>| {
        (0..3).for_each(|partition| {
            site.hub.send_to(partition, numbers.clone().rev().filter(|n| n % 3 == partition).map(event))
        })
    };
    site.hub.send_to(0, [json!({"n": 999})]);
    send(0..90);
    // With no memory to hold them, only the hub partition with the lowest watermark is read to its end.
    let figures = || site.get("psvc/orders")["status"]["eventTime"].clone();
    let status = until("the figures", figures, |status| status["held"].as_u64() >= Some(30) && status["missing"] == 1);
    assert!(status["watermarkDelaySeconds"].as_u64() > Some(1800), "{status}");

    let holder = site
        .all("activations")
        .into_iter()
        .find(|host| host["spec"]["services"][0]["replicas"][0]["grants"].is_array())
        .unwrap();
    site.kubectl(&format!("delete pod {}", text(&holder["metadata"]["name"])));
    send(300..303);
    site.downstream.gets_at_least(90);
    assert_eq!(site.downstream.numbers(), (0..90).collect::<Vec<_>>());
}

#[test]
fn a_blob_input_can_be_skipped_and_replayed() {
    let (site, blobs) = (Site::new(1), Store::new("PENSTOCK_TEST_CLUSTER_STORAGE"));
    blobs.put([("in/a", json!([{"n": 0}, {"n": 1, "answer": 500}, {"n": 2}]).to_string())]);
    let inputs = [input("orders", json!({})), blob_input(&blobs.container, json!({}))];
    site.apply([site.service("orders", json!({"inputs": inputs, "delivery": {"onFailure": "Block"}}))]);
    assert!(site.shows("orders", "Ready", "Blocked").starts_with("input files, hub partition 0: event 1 fails"));
    site.penstock("skip orders --yes").unwrap();
    site.downstream.gets_once([0, 2]);

    site.downstream.ledger().cured = true;
    assert_eq!(site.penstock("dead-letters replay orders --all").unwrap(), "replayed 1 of 1");
    let ledger = site.downstream.ledger();
    let failed = ledger.calls.iter().rfind(|call| call.status == 500).unwrap();
    assert_eq!(ledger.calls.last().unwrap().body[0]["id"], failed.body[0]["id"]);
}

#[test]
fn skip_passes_an_archived_blob_and_one_record_of_an_event() {
    let (site, blobs) = (Site::new(1), Store::new("PENSTOCK_TEST_CLUSTER_STORAGE"));
    blobs.put([("in/a", 0), ("in/b", 99), ("in/c", 1)].map(|(name, n)| (name, json!({"n": n}).to_string())));
    blobs.set_archived("in/b", true);
    let inputs = [input("orders", json!({"decode": {"split": ""}})), blob_input(&blobs.container, json!({}))];
    site.apply([site.service("orders", json!({"inputs": inputs, "delivery": {"onFailure": "Block"}}))]);
    assert!(site.shows("orders", "Ready", "EventUnreadable").contains("blob in/b: it is archived"));
    site.store.passes(1);
    assert!(site.penstock("skip orders --yes").unwrap().contains("blob in/b: it is archived"));
    site.downstream.gets_once([0, 1]);

    site.hub.send_to(0, [json!([{"n": 2}, {"n": 3, "answer": 500}, {"n": 4}])]);
    assert!(site.shows("orders", "Ready", "Blocked").contains("event 0 (record 2) fails"));
    let notes = || site.store.list("/checkpoint/").keys().map(|name| site.store.text(name)).collect::<String>();
    crate::support::until("the failure to be stored", notes, |notes| notes.contains("failed"));
    let peeked: crate::support::Value =
        serde_json::from_str(&site.penstock("peek orders --input orders").unwrap()).unwrap();
    assert_eq!(peeked[0]["data"]["n"], 3);
    site.penstock("skip orders --yes").unwrap();
    site.downstream.gets_once([0, 1, 2, 4]);

    site.downstream.ledger().cured = true;
    assert_eq!(site.penstock("dead-letters replay orders --all --input orders").unwrap(), "replayed 1 of 1");
    assert_eq!(site.downstream.handled().last().unwrap()["id"], peeked[0]["id"]);
    assert_eq!(site.store.dead_letters().iter().map(|letter| &letter["cause"]).collect::<Vec<_>>(), ["Skipped"]);
}
