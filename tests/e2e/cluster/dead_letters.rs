//! `penstock dead-letters` and `penstock skip`, for a person who has only a role in the namespace.

use crate::support::{
    Value,
    cluster::Site,
    hub::{order, poison},
    json,
    manifests::object,
    merged,
    person::Person,
    text,
};

fn stop_workers(site: &Site) {
    site.patch("psvc/orders", json!({"suspend": true}));
    site.has_pods(0);
}

#[test]
fn dead_letters_are_listed_shown_replayed_and_purged() {
    let site = Site::new(2);
    let (on_call, viewer) = (Person::with_role(&site, "penstock-on-call"), Person::with_role(&site, "penstock-view"));
    let large = merged(poison(450, 422), &json!({"padding": "é".repeat(450_000)}));
    site.hub.send_to(0, (0..450).map(|n| poison(n, 400)));
    site.hub.send_to(1, [large.clone()]);
    let circuit = json!({"failureThreshold": 1000, "stalledFor": "10m"});
    site.apply([object("Circuit", "orders", circuit), site.service("orders", json!({}))]);
    site.store.passes(451);
    assert!(viewer.runs("dead-letters list orders", "").unwrap_err().contains("forbidden"));

    let ids: Vec<_> = on_call.lists().iter().map(|letter| text(&letter["id"])).collect();
    assert_eq!(ids.len(), 451);
    assert!(ids[..450].iter().enumerate().all(|(n, id)| id.starts_with(&format!("orders/0/{n}-"))));
    let refusal = on_call.runs(&format!("dead-letters replay orders {}", ids[0]), "").unwrap_err();
    assert!(refusal.contains("HTTP 400: poison"), "{refusal}");

    site.downstream.ledger().cured = true;
    assert_eq!(
        on_call.runs(&format!("dead-letters replay orders {}", ids[..60].join(" ")), "").unwrap(),
        "replayed 60 of 60"
    );
    site.downstream.gets_once(0..60);
    assert!(site.downstream.handled().iter().all(|event| event["replayid"].is_string()));
    site.store.passes(451);

    stop_workers(&site);
    assert_eq!(on_call.runs(&format!("dead-letters show orders {} --body", ids[450]), "").unwrap(), large.to_string());
    let shown: Value =
        serde_json::from_str(&on_call.runs(&format!("dead-letters show orders {}", ids[60]), "").unwrap()).unwrap();
    assert_eq!(json!([shown["sequenceNumber"], shown["attempts"], shown["lastError"]["status"]]), json!([60, 1, 400]));
    assert!(on_call.runs(&format!("dead-letters show orders {}", ids[0]), "").unwrap_err().contains("does not exist"));
    for answer in ["", "n\n"] {
        assert!(on_call.runs("dead-letters purge orders --all", answer).unwrap_err().contains("Delete 391 of"));
    }
    assert_eq!(on_call.runs("dead-letters purge orders --all --partition 0", "y\n").unwrap(), "purged 390 of 390");
    let table = on_call.runs("dead-letters list orders", "").unwrap();
    assert!(table.lines().count() == 2 && table.ends_with("HTTP 422: poison"), "{table}");
    assert_eq!(site.all("commands").len(), 0);
}

#[test]
fn skip_dead_letters_a_blocked_head_with_workers_and_without() {
    let site = Site::new(2);
    let on_call = Person::with_role(&site, "penstock-on-call");
    site.apply([site.service("orders", json!({"delivery": {"onFailure": "Block"}}))]);
    site.is_ready("orders");
    assert!(on_call.runs("skip orders --yes", "").unwrap_err().contains("no failing event"));
    site.hub.send_to(1, [order(0), poison(1, 400), order(2), poison(3, 500), order(4)]);
    assert!(site.shows("orders", "Ready", "Blocked").contains("event 1 fails (HTTP 400: poison)"));
    assert!(
        on_call
            .runs("skip orders", "no\n")
            .unwrap_err()
            .contains("Dead-letter event 1 of input orders, hub partition 1")
    );
    assert_eq!(site.store.dead_letters().len(), 0);

    on_call.runs("skip orders", "y\n").unwrap();
    site.says("orders", "Ready", "Blocked", "event 3 fails");
    stop_workers(&site);
    on_call.runs("skip orders --yes", "").unwrap();
    site.patch("psvc/orders", json!({"suspend": false}));
    site.store.passes(5);
    site.downstream.gets_once([0, 2, 4]);
    let summary = |letter: &Value| json!([letter["sequenceNumber"], letter["cause"], letter["lastError"]["status"]]);
    assert_eq!(
        site.store.dead_letters().iter().map(summary).collect::<Value>(),
        json!([[1, "Skipped", 400], [3, "Skipped", 500]])
    );
}
