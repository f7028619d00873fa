//! State under the operator: the commands, replays, a full hub partition, and waking for a window.

use crate::support::{
    Value,
    cluster::Site,
    downstream::count,
    hub::{order, send},
    items, json,
    manifests::input,
    merged,
    metrics::scrape_until,
    person::Person,
    text, until, until_eq,
};

fn counting(changes: Value) -> Site {
    let site = Site::new(2);
    site.downstream.ledger().answer = Some(count);
    let spec = json!({"state": {}, "checkpoints": {"interval": "500ms"}});
    site.apply([site.service("orders", merged(spec, &changes))]);
    site
}

fn total(site: &Site) -> u64 {
    site.store.state().values().filter_map(Value::as_u64).sum()
}

#[test]
fn a_replay_counts_once_and_state_is_read_deleted_and_rewound_with_no_pods() {
    let site = counting(json!({}));
    let event = |n: usize| merged(order(n), &json!({"answer": matches!(n, 0 | 5 | 64).then_some(400)}));
    send(&site.hub.connection(), "orders", &[], (0..640).map(event));
    site.store.passes(640);
    assert_eq!((total(&site), site.store.dead_letters().len()), (637, 3));

    let (on_call, viewer) = (Person::with_role(&site, "penstock-on-call"), Person::with_role(&site, "penstock-view"));
    on_call.runs("dead-letters replay orders --all", "").unwrap_err();
    assert_eq!(total(&site), 637);
    site.downstream.ledger().cured = true;
    let id = text(&on_call.lists()[0]["id"]);
    on_call.runs(&format!("dead-letters replay orders {id} {id}"), "").unwrap();
    assert_eq!(total(&site), 638);
    on_call.runs("dead-letters replay orders --all", "").unwrap();
    assert_eq!((total(&site), site.store.dead_letters().len()), (640, 0));

    site.patch("psvc/orders", json!({"suspend": true}));
    site.has_pods(0);
    assert!(viewer.runs("state list orders", "").unwrap_err().contains("forbidden"));
    assert_eq!(on_call.runs("state get orders c0", "").unwrap(), "10");
    assert_eq!(on_call.runs("state list orders", "").unwrap().lines().count(), 1 + 64);
    let exported = on_call.runs("state export orders", "").unwrap();
    let states = exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["state"].clone());
    assert_eq!(states.collect::<Vec<_>>(), vec![json!(10); 64]);

    assert!(on_call.runs("state delete orders c0 c1", "n\n").unwrap_err().contains("2 of orders's keys"));
    assert!(on_call.runs("state delete orders c0 nobody --yes", "").unwrap_err().contains("nothing was deleted"));
    assert_eq!(total(&site), 640);
    on_call.runs("state delete orders c0 c1", "y\n").unwrap();
    assert!(total(&site) == 620 && on_call.runs("state get orders c0", "").unwrap_err().contains("has no state"));

    let unsaid = on_call.runs("rewind orders --to earliest --yes", "").unwrap_err();
    assert!(unsaid.contains("62 keys have state") && unsaid.contains("--keep-state"), "{unsaid}");
    site.store.passes(640);
    assert!(on_call.runs("rewind orders --to earliest", "keep\ny\n").unwrap().contains("keeps the state of"));
    site.patch("psvc/orders", json!({"suspend": false}));
    site.store.passes(640);
    assert_eq!(total(&site), 620 + 640);
    assert!(on_call.runs("rewind orders --to earliest --clear-state --yes", "").unwrap().contains("CLEARS"));
    site.store.passes(640);
    assert_eq!(total(&site), 640);
}

#[test]
fn state_warns_and_then_stalls_at_its_bound_and_goes_on_when_that_is_raised() {
    let site = counting(
        json!({"state": {"maxBytes": "2Ki"}, "delivery": {"maxBatchSize": 1}, "inputs": [input("orders", json!({"key": {"field": "/customer"}}))]}),
    );
    let keyed = |n: usize| json!({"customer": format!("c{n:02}"), "n": n});
    site.hub.send_to(0, (0..35).map(keyed));
    site.says("orders", "Healthy", "StateNearlyFull", "88% of state.maxBytes");
    site.is_ready("orders");
    let ip = text(&site.all("pods")[0]["status"]["podIP"]);
    let series = r#"penstock_state_fullness_percent{service="orders",input="orders",partition="0"} 88"#;
    scrape_until(&format!("http://{ip}:19464/metrics"), &[series]);

    site.hub.send_to(0, (35..60).map(keyed));
    let stall = site.shows("orders", "Flowing", "StateFull");
    assert!(
        stall.contains(r#"the largest are "c00" (52)"#) && stall.contains("penstock state delete orders"),
        "{stall}"
    );
    site.patch("psvc/orders", json!({"state": {"maxBytes": "1Mi"}}));
    site.downstream.gets_once(0..60);
    until_eq("the total", 60, || total(&site));
}

#[test]
fn a_service_that_has_scaled_to_zero_wakes_to_close_its_window() {
    let autoscaling = json!({"maxInstances": 1, "scaleDownAfter": "1s", "pollInterval": "1s"});
    let site = counting(json!({"window": {"size": "365d"}, "autoscaling": autoscaling}));
    site.hub.send_orders(0..1);
    site.store.passes(1);
    site.shows("orders", "Ready", "Idle");
    site.has_pods(0);

    // A year is too long to wait, and a shorter window could end before the pods have gone.
    let (name, mut metadata) =
        site.store.list("/checkpoint/").into_iter().find(|(_, it)| it["sequencenumber"] == "0").unwrap();
    let (mut body, end): (Value, _) =
        (serde_json::from_str(&site.store.text(&name)).unwrap(), jiff::Timestamp::now().as_second() + 5);
    body["state"]["keys"]["c0"]["windows"][0]["end"] = json!(end * 1000);
    // The worker's claim makes the metadata from this.
    assert!(std::mem::replace(&mut body["state"]["nextEnd"], json!(end * 1000)).is_i64());
    let end = jiff::Timestamp::from_second(end).unwrap();
    assert!(metadata.insert("penstockwindowend".to_owned(), end.to_string()).is_some());
    site.store.put_with(&name, &json!(metadata), body.to_string().leak());

    let calls =
        || site.downstream.ledger().calls.iter().flat_map(|call| items(&call.body).to_vec()).collect::<Vec<_>>();
    let closing = until("the closing event", calls, |events| events.len() == 2).remove(1);
    let seen = ["type", "key", "state", "windowend", "data"].map(|name| closing[name].clone());
    assert_eq!(json!(seen), json!(["dev.penstock.window.closed", "c0", "1", end, null]));
    until_eq("an open window", false, || site.store.list(&name)[&name].contains_key("penstockwindowend"));
    site.shows("orders", "Ready", "Idle");
}
