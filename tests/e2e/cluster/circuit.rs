//! Failures, and the circuit that they open.

use crate::support::{
    Value,
    cluster::{Site, name, operator},
    hub::{order, poison},
    items, json,
    manifests::{self, input, object},
    merged, text, until, until_eq,
};

fn counted(status: &Value) -> Vec<u64> {
    let sum =
        |entry: &Value| entry["failures"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
    items(&status["window"]).iter().map(sum).collect()
}

#[test]
fn an_outage_that_no_worker_can_tell_alone_takes_all_to_zero_and_back() {
    let site = Site::new(6);
    let circuit = object("Circuit", "db", json!({"failureThreshold": 40, "recovery": {"mode": "Manual"}}));
    site.apply([circuit, site.service("orders", json!({"instanceCount": 3, "circuitName": "db"}))]);
    site.hub.send_orders(0..100);
    site.downstream.gets(0..100);
    until_eq("the shares", [2, 2, 2], || site.shares());

    // Each worker has 20 events that can fail.
    site.downstream.ledger().outage = Some((500, "the database is down"));
    (0..6).for_each(|partition| site.hub.send_to(partition, (100 + partition * 10..110 + partition * 10).map(order)));
    let status = site.circuit_is("db", "Open");
    assert!(counted(&status).len() == 3 && counted(&status).iter().all(|count| *count <= 20), "{status}");
    let row = site.kubectl("get circuits --no-headers");
    assert!(
        ["Open", "TooManyFailures", "threshold of 40", "HTTP 500: the database is down"]
            .iter()
            .all(|part| row.contains(part)),
        "{row}"
    );
    site.has_pods(0);
    assert!(site.shows("orders", "Ready", "CircuitOpen").contains("penstock circuit close db"));
    assert!(site.penstock("dead-letters replay orders orders/0/1-1").unwrap_err().contains("needs a running worker"));

    site.hub.send_orders(160..500);
    site.downstream.ledger().outage = None;
    assert_eq!(site.penstock("circuit close db").unwrap(), "circuit db is Closed");
    site.downstream.gets_once(0..500);
    site.has_pods(3);
    until(
        "the Events",
        || site.kubectl("get events"),
        |events| events.contains("CircuitOpen") && events.contains("closed by hand"),
    );
}

#[test]
fn alone_a_hundred_failures_keep_it_closed_and_one_more_opens_it_across_pods_services_and_restarts() {
    let site = Site::alone(3);
    let returns = crate::support::hub::Hub::start(&crate::support::cluster::host(), &["--hub", "orders:3"]);
    let shared = json!({"application": "shop", "instanceCount": 3, "circuitName": "db"});
    let other_hub = json!({"inputs": [input("b", json!({"eventHub": {"connectionSecretRef": {"name": "returns"}}}))]});
    site.apply([
        manifests::secret("returns", json!({"eventhubs": returns.connection()})),
        object("Circuit", "db", json!({})),
        site.service("a", shared.clone()),
        site.service("b", merged(shared, &other_hub)),
    ]);
    until_eq("the shares", [2, 2, 2], || site.shares());
    site.is_ready("a");
    site.is_ready("b");
    let total = || counted(&site.circuit_is("db", "Closed")).iter().sum::<u64>();

    for (hub, partition) in
        [&site.hub, &returns].into_iter().flat_map(|hub| (0..3).map(move |partition| (hub, partition)))
    {
        hub.send_to(partition, (0..10).map(|n| poison(n, 400)));
    }
    site.store.passes(60);
    until_eq("the failures", 60, total);
    assert_eq!(counted(&site.circuit_is("db", "Closed")), [10; 6]);
    site.kubectl(&format!("delete pod {} --force", name(&site.all("pods")[0])));
    operator("delete pods --all");

    site.hub.send_to(0, (0..20).map(|n| poison(n, 400)));
    returns.send_to(1, (0..20).map(|n| poison(n, 400)));
    site.store.passes(100);
    until_eq("the failures", 100, total);
    site.hub.send_to(2, [poison(0, 400)]);
    let status = site.circuit_is("db", "Open");
    assert!(
        text(&status["message"]).starts_with("101 failures within 30s passed the threshold of 100 in a, b"),
        "{status}"
    );
}

#[test]
fn a_failure_ratio_is_of_all_pods_events() {
    let site = Site::new(2);
    let circuit = json!({
        "failureThreshold": 10, "failureRatio": "20%", "window": "5m", "stalledFor": "10m",
        "recovery": {"mode": "Manual"},
    });
    site.apply([object("Circuit", "orders", circuit), site.service("orders", json!({"instanceCount": 2}))]);
    until_eq("the shares", [1, 1], || site.shares());
    site.hub.send_to(0, (0..400).map(order));
    let reported = || site.kubectl("get activations -o jsonpath={..calls.handled.*}");
    until_eq("the handled events", 400, || {
        reported().split_whitespace().map(|n| n.parse::<u32>().unwrap()).sum::<u32>()
    });

    // All of the other pod's events fail.
    site.hub.send_to(1, (0..99).map(|n| poison(n, 400)));
    until_eq("the failures", 99, || counted(&site.circuit_is("orders", "Closed")).iter().sum::<u64>());
    site.hub.send_to(1, [poison(99, 400)]);
    let message = text(&site.circuit_is("orders", "Open")["message"]);
    assert!(
        message.starts_with("100 failures within 5m passed the threshold of 10 and 20% of 500 events"),
        "{message}"
    );
}

#[test]
fn a_long_outage_is_probed_and_got_over_with_no_dead_letter() {
    let site = Site::new(4);
    // The outage must end while the circuit is open, so the second wait is a long one, and a new revision cuts it short.
    site.apply([object(
        "Circuit",
        "orders",
        json!({"stalledFor": "10s", "failureThreshold": 10_000, "recovery": {"after": "1s"}}),
    )]);
    site.apply([site.service("orders", json!({"instanceCount": 2}))]);
    site.is_ready("orders");
    site.downstream.ledger().outage = Some((500, "down"));
    site.hub.send_orders(0..400);
    until(
        "the opening",
        || site.get("circuit/orders")["status"].clone(),
        |status| text(&status["opening"]["message"]).starts_with("every call has failed for 10s"),
    );
    until(
        "a failed probe",
        || site.get("circuit/orders")["status"].clone(),
        |status| status["failedProbes"].as_u64() > Some(0),
    );
    site.patch("circuit/orders", json!({"recovery": {"after": "1h"}}));
    until(
        "a long wait",
        || site.get("circuit/orders"),
        |c| {
            c["status"]["state"] == "Open" && crate::support::cluster::condition(c, "Closed")["observedGeneration"] == 2
        },
    );
    site.has_pods(0);

    site.downstream.ledger().outage = None;
    site.patch("spkg/shop", json!({"podTemplate": {"labels": {"fixed": "yes"}}}));
    assert_eq!(site.circuit_is("orders", "Closed")["reason"], "Recovered");
    site.downstream.gets_once(0..400);
    assert!(site.downstream.failed_calls() > 0);
    assert_eq!(site.store.dead_letters().len(), 0);
}

#[test]
fn a_run_of_300_poison_events_opens_the_circuit_and_is_got_through() {
    let site = Site::new(1);
    site.apply([object(
        "Circuit",
        "orders",
        json!({"window": "2m", "stalledFor": "10m", "recovery": {"after": "1s"}}),
    )]);
    site.hub.send_to(0, (0..400).map(|n| if (50..350).contains(&n) { poison(n, 500) } else { order(n) }));
    site.apply([site.service("orders", json!({"delivery": {"retry": {"backoff": "10ms"}}}))]);
    // Each of these takes several rounds through the suspects.
    until("the first success beyond the run", || site.downstream.numbers().len(), |handled| *handled > 50);
    until("the first conviction", || site.store.list("/deadletter/").len(), |letters| *letters > 0);
    site.store.passes(400);
    site.downstream.gets_once((0..50).chain(350..400));
    assert_eq!(site.store.list("/deadletter/").len(), 300);
    assert_eq!(site.circuit_is("orders", "Closed")["reason"], "Recovered");
    assert!(site.kubectl("get events").contains("passed the threshold of 100"));
}

#[test]
fn an_event_that_kills_the_handler_is_one_dead_letter() {
    let site = Site::new(1);
    site.hub.send_to(0, (0..100).map(|n| if n == 37 { merged(order(n), &json!({"crash": true})) } else { order(n) }));
    site.apply([site.service("orders", json!({}))]);
    site.store.passes(100);
    site.downstream.gets_once((0..100).filter(|n| *n != 37));
    assert_eq!(site.store.dead_letters().iter().map(|letter| &letter["sequenceNumber"]).collect::<Vec<_>>(), [37]);
}

#[test]
fn opening_one_circuit_leaves_the_neighbour_in_a_shared_pod_running() {
    let site = Site::new(1);
    site.apply(["a", "b"].map(|name| site.service(name, json!({"application": "shop"}))));
    site.is_ready("a");
    site.is_ready("b");
    let before = site.restarts();
    assert_eq!(site.penstock("circuit open a --note maintenance").unwrap(), "circuit a is Open");
    assert!(site.shows("a", "Ready", "CircuitOpen").contains("opened by hand (maintenance)"));
    until_eq("the services hosted", 1, || items(&site.all("activations")[0]["spec"]["services"]).len());
    site.hub.send_orders(0..10);
    site.store.passes(10);
    site.downstream.gets_once(0..10);

    site.penstock("circuit close a").unwrap();
    site.store.passes(20);
    assert_eq!((before.len(), site.restarts()), (1, before));
}

#[test]
fn a_default_circuit_that_another_service_names_outlives_its_own() {
    let site = Site::new(1);
    site.apply([site.service("a", json!({"suspend": true}))]);
    site.circuit_is("a", "Closed");
    let owners = || items(&site.get("circuit/a")["metadata"]["ownerReferences"]).len();
    assert_eq!(owners(), 1);
    site.apply([site.service("b", json!({"suspend": true, "circuitName": "a"}))]);
    until_eq("the owners", 0, owners);
}
