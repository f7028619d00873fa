//! The examples of `examples/pipelines`, and the stages before the handler.

use std::{io::Write, process::Command};

use crate::support::{
    Value,
    downstream::{ANSWER, Downstream},
    hub::{Hub, order, send},
    items, json,
    local::{LOOPBACK, Rig},
    manifests::{self, blob_input, input},
    merged,
    metrics::{metrics_url, scrape_until},
    process::{Daemon, attempt, penstock},
    store::Store,
    text, until,
};

fn lines(run: &Daemon, start: &str) -> Vec<String> {
    run.log().lines().filter(|line| line.starts_with(start)).map(str::to_owned).collect()
}

fn priced(n: usize) -> Value {
    merged(order(n), &json!({"price": (![3, 37, 99].contains(&n)).then_some(2), "quantity": n}))
}

fn causes(store: &Store) -> Value {
    store
        .dead_letters()
        .iter()
        .map(|it| json!([it["sequenceNumber"], it["cause"], it["lastError"]["message"]]))
        .collect()
}

#[test]
fn three_bad_events_in_a_hundred_cost_one_call() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, (0..100).map(priced));
    let rig = Rig::new(&hub.connection());
    let (run, _file) = rig.run_example("pipelines/validate", "", json!({"delivery": {"maxBatchWait": "1m"}}));
    rig.store.passes(100);
    assert_eq!(lines(&run, "a call"), ["a call of 100 events, of which 3 are bad"]);
    assert_eq!(causes(&rig.store), Value::from_iter([3, 37, 99].map(|n| json!([n, "Rejected", "no price"]))));
}

#[test]
fn orders_are_enriched_into_a_second_hub_and_dead_letters_go_to_a_third() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:2", "--hub", "enriched:4", "--hub", "failed:1"]);
    send(&hub.connection(), "orders", &[], (0..300).map(priced));
    let rig = Rig::new(&hub.connection());
    let (run, _file) = rig.run_example("pipelines/enrich", "", json!({}));
    rig.store.passes(300);
    scrape_until(&metrics_url(&run), &[r#"penstock_emitted_events_total{service="enrich"} 300"#]);

    let enriched = hub.read("enriched", 297);
    for customer in 0..64 {
        let own: Vec<_> = enriched.iter().filter(|event| event["key"] == format!("c{customer}")).collect();
        let expected = (customer..300).step_by(64).filter(|n| ![3, 37, 99].contains(n)).map(|n| 2 * n);
        assert_eq!(
            own.iter().map(|event| event["body"]["total"].clone()).collect::<Value>(),
            expected.collect::<Value>()
        );
        assert!(own.iter().all(|event| event["partition"] == own[0]["partition"] && text(&event["id"]).len() == 32));
    }
    let (sent, stored) = (hub.read("failed", 3), rig.store.dead_letters());
    assert!(stored.len() == 3 && stored.iter().all(|letter| sent.iter().any(|event| event["body"] == *letter)));
}

#[test]
fn a_backlog_of_12000_comes_in_full_batches_with_a_wait_or_without() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, (0..12_000).map(order));
    let rigs = [(); 2].map(|()| Rig::new(&hub.connection()));
    for (rig, changes) in rigs.iter().zip([json!({}), json!({"maxBatchWait": null, "maxBatchBytes": null})]) {
        let (run, _file) = rig.run_example("pipelines/warehouse", "", json!({"delivery": changes}));
        rig.store.passes(12_000);
        assert_eq!(lines(&run, "loaded"), [5000, 5000, 2000].map(|rows| format!("loaded {rows} rows")));
    }
}

#[test]
fn one_type_of_event_goes_to_an_api_no_faster_than_it_allows() {
    let (hub, api) = (Hub::start(LOOPBACK, &["--hub", "orders:2"]), Downstream::start(LOOPBACK));
    let kinds = [Some("refund"), None, Some("order")];
    let event = |n: usize| merged(order(n), &json!({"type": kinds[(n % 10).min(2)]}));
    send(&hub.connection(), "orders", &[], (0..1500).map(event));
    let rig = Rig::new(&hub.connection());
    let (run, _file) = rig.run_example("pipelines/notify", &api.url(), json!({}));
    rig.store.passes(1500);
    scrape_until(
        &metrics_url(&run),
        &[r#"filtered_events_total{service="notify"} 1350"#, r#"rate_limit_share{service="notify"} 50"#],
    );
    let calls = api.ledger().calls.clone();
    assert!(calls.len() == 150 && calls.iter().all(|call| call.body["type"] == "refund"));
    // A busy machine can only make this longer, but for the batches at its ends.
    assert!((calls[149].time - calls[0].time).as_secs() >= 1, "three seconds' worth came at once");
}

#[test]
fn a_filter_sees_the_records_of_blobs_and_what_fails_it_is_one_dead_letter() {
    let (rig, files) = (Rig::new("Endpoint=sb://127.0.0.1:1"), Store::new("PENSTOCK_TEST_STORAGE"));
    let body = (0..10).map(|n| format!("{}\n", merged(order(n), &json!({"keep": (n != 4).then_some(n % 2 == 0)}))));
    files.put([("in/a.jsonl".to_owned(), body.collect::<String>())]);
    let _run = rig.run(json!({
        "inputs": [blob_input(&files.container, json!({"filter": "data.keep", "key": {"field": "/customer"}}))],
        "delivery": {"ordering": "Key", "maxBatchWait": "200ms"},
        "eventTime": {"lateArrivalTolerance": "1s"},
    }));
    rig.handler.gets_by("id", [0, 2, 6, 8]);
    let letters = until("a dead letter", || causes(&rig.store), |letters| !items(letters).is_empty());
    let why = "the filter fails: the event has no keep; where it may be missing, test for it with has()";
    assert_eq!(letters, json!([[4, "Malformed", why]]));
}

#[test]
fn old_events_are_dead_lettered_or_dropped_as_chosen() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--arrival-time-field", "/at"]);
    hub.send_to(0, (0..6).map(|n| merged(order(n), &json!({"at": (n < 3).then_some("2020-01-01T00:00:00Z")}))));
    for (policy, letters) in [("DeadLetter", 3), ("Drop", 0)] {
        let rig = Rig::new(&hub.connection());
        let run = rig.run(json!({"delivery": {"maxEventAge": "1h", "onExpired": policy}}));
        rig.store.passes(6);
        rig.handler.gets_once(3..6);
        scrape_until(&metrics_url(&run), &[r#"expired_events_total{service="billing"} 3"#]);
        let stored = rig.store.dead_letters();
        assert!(stored.len() == letters && stored.iter().all(|it| it["cause"] == "Expired" && it["version"] == 2));
    }
}

#[test]
fn a_stop_does_not_wait_for_a_batch_to_fill() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let rig = Rig::new(&hub.connection());
    let mut run = rig.run(json!({"delivery": {"maxBatchWait": "1h"}}));
    hub.send_orders(0..7);
    scrape_until(&metrics_url(&run), &[r#"filling_events{service="billing"} 7"#]);
    run.stop();
    let _run = rig.run(json!({}));
    rig.handler.gets_once(0..7);
}

#[test]
fn an_answer_that_is_endless_or_cut_short_is_a_failed_call_that_says_so() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_orders(0..1);
    for (start, is_endless, why) in
        [("", true, "the answer is longer than 16 MiB"), ("{\"emit\": [", false, "the answer cannot be read")]
    {
        let (listener, mut rig) = (std::net::TcpListener::bind((LOOPBACK, 0)).unwrap(), Rig::new(&hub.connection()));
        rig.package =
            manifests::package("shop", [manifests::code("handler", listener.local_addr().unwrap().port(), "")]);
        std::thread::spawn(move || {
            for mut call in listener.incoming().flatten() {
                let _ = std::io::Read::read(&mut call, &mut [0; 65_536]);
                let _ = write!(call, "HTTP/1.1 200 OK\r\ncontent-type: {ANSWER}\r\nconnection: close\r\n\r\n{start}");
                while is_endless && call.write_all(&[b' '; 65_536]).is_ok() {}
            }
        });
        let run = rig.run(json!({"delivery": {"retry": {"maxAttempts": 1}}}));
        assert!(run.says("HandlerFailing").contains(why), "{}", run.log());
    }
}

#[test]
fn check_names_the_place_of_a_filters_mistake() {
    let rig = Rig::new("Endpoint=sb://127.0.0.1:1");
    let spec = json!({"inputs": [input("g", json!({"filter": "data.a == 1 && dta.b"}))]});
    let refusal = attempt(rig.command("check", spec).arg("--offline"), "").unwrap_err();
    assert!(
        refusal.contains("spec.inputs[0].filter: at line 1, column 16 of the filter: there is no variable dta"),
        "{refusal}"
    );
}

#[test]
fn try_shows_what_becomes_of_each_event() {
    let trying = |more: &[&str]| -> Command {
        let mut command = penstock();
        command.args(["try", "-f", "examples/pipelines/notify.yaml"]).args(more);
        command
    };
    let shown = attempt(&mut trying(&["examples/pipelines/orders.jsonl"]), "").unwrap();
    assert!(std::fs::read_to_string("docs/pipelines.md").unwrap().contains(&shown), "the manual lacks:\n{shown}");

    let lines = "\u{feff}{\"type\": \"refund\", \"customer\": 7}\r\n\r\n{\"cut\r\n";
    let rows: Value = serde_json::from_str(&attempt(&mut trying(&["-o", "json", "-"]), lines).unwrap()).unwrap();
    let fates: Value = items(&rows).iter().map(|row| json!([row["line"], row["fate"], row["key"]])).collect();
    assert_eq!(fates, json!([[1, "Delivered", "7"], [3, "DeadLettered", null]]));
}
