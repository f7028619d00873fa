//! Downstreams that fail slowly, partly and at random, through a real worker.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::support::{
    Value,
    downstream::Reply,
    hub::{Hub, order, poison},
    items, json,
    local::{LOOPBACK, Rig},
    manifests::{input, object},
    merged, until,
};

fn rig(partitions: usize, each: usize) -> (Hub, Rig) {
    let hub = Hub::start(LOOPBACK, &["--hub", &format!("orders:{partitions}")]);
    (0..partitions).for_each(|partition| hub.send_to(partition, (partition * each..(partition + 1) * each).map(order)));
    let rig = Rig::new(&hub.connection());
    (hub, rig)
}

fn numbers(call: &Value) -> impl Iterator<Item = u64> {
    items(call).iter().map(|event| event["data"]["n"].as_u64().unwrap())
}

/// From the first call on, for so many seconds, `reply` answers.
fn outage(rig: &Rig, seconds: u64, reply: impl Fn(&Value) -> Reply + Send + 'static) {
    let mut began = None;
    rig.handler.script(move |call| {
        (began.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(seconds)).then(|| reply(call))
    });
}

#[track_caller]
fn handles_all(rig: &Rig, events: usize) {
    rig.store.passes(events);
    assert_eq!(rig.store.dead_letters(), [] as [Value; 0]);
    rig.handler.gets_last_in_order(0..events);
    assert!(rig.handler.failed_calls() > 0);
}

#[test]
fn an_outage_whose_failures_are_slow_leaves_no_dead_letter() {
    let (_hub, rig) = rig(4, 1000);
    outage(&rig, 14, |_| Reply::after(Duration::from_millis(500), 500));
    let _run = rig.run(json!({}));
    handles_all(&rig, 4000);
}

#[test]
fn an_outage_whose_calls_hang_leaves_no_dead_letter_and_batches_grow_back() {
    let (_hub, rig) = rig(4, 1000);
    outage(&rig, 25, |_| Reply::NEVER);
    let _run = rig.run(json!({"delivery": {"timeout": "1s"}}));
    handles_all(&rig, 4000);
    assert!(rig.handler.ledger().calls.iter().any(|call| call.status == 200 && items(&call.body).len() == 100));
}

#[test]
fn a_downstream_that_fails_three_calls_in_ten_leaves_no_dead_letter() {
    let (_hub, rig) = rig(8, 250);
    // Each event has its own luck, so the run is the same whichever hub partition is ahead.
    let mut luck = HashMap::new();
    rig.handler.script(move |call| {
        let random = luck.entry(numbers(call).next()?).or_insert_with_key(|n| fastrand::Rng::with_seed(*n));
        (random.f64() < 0.3).then_some(Reply::at_once(500))
    });
    let _run = rig.run(json!({"delivery": {"maxBatchSize": 1}}));
    handles_all(&rig, 2000);
}

/// One event in ten needs no downstream. `configure` is given the code package.
fn an_outage_that_spares_some_events(seconds: u64, backoff: &str, configure: fn(&mut Value)) -> Rig {
    let (hub, mut rig) = rig(1, 1000);
    configure(&mut rig.package["spec"]["codePackages"][0]);
    rig.others.push(object("Circuit", "billing", json!({"recovery": {"after": "2s", "maxAfter": "8s"}})));
    // The health check has no events.
    let is_spared = |call: &Value| call.is_array() && numbers(call).all(|n| n % 10 == 9);
    outage(&rig, seconds, move |call| Reply::at_once(if is_spared(call) { 200 } else { 500 }));
    let run = rig.run(json!({"delivery": {"retry": {"backoff": backoff}}}));
    rig.store.passes(1000);
    drop((run, hub));
    rig
}

#[test]
fn an_outage_that_spares_some_events_leaves_no_dead_letter_given_a_health_path() {
    let rig =
        an_outage_that_spares_some_events(60, "200ms", |code| code["serviceTypes"][0]["healthPath"] = json!("/health"));
    handles_all(&rig, 1000);
}

#[test]
fn the_readiness_probe_serves_as_the_health_path_and_without_either_the_rest_look_like_poison() {
    let rig = an_outage_that_spares_some_events(10, "10ms", |code| {
        let headers = json!([{"name": "x-probe", "value": "yes"}]);
        let port = &code["serviceTypes"][0]["port"];
        code["readinessProbe"] = json!({"httpGet": {"port": port, "path": "/ready", "httpHeaders": headers}});
    });
    handles_all(&rig, 1000);
    assert!(rig.handler.ledger().calls.iter().any(|call| call.path == "/ready" && call.header("x-probe") == "yes"));
    assert_ne!(an_outage_that_spares_some_events(10, "10ms", |_| {}).store.dead_letters().len(), 0);
}

#[test]
fn poison_that_kills_the_handler_and_its_health_check_is_still_convicted() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, (0..10).map(|n| merged(order(n), &json!({"crash": n == 1}))));
    let mut rig = Rig::new(&hub.connection()).with_process();
    rig.package["spec"]["codePackages"][0]["serviceTypes"][0]["healthPath"] = json!("/health");
    let _run = rig.run(json!({}));
    rig.store.passes(10);
    rig.handler.gets_once((0..10).filter(|n| *n != 1));
}

#[test]
fn a_key_that_always_fails_holds_up_no_other() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let failing = json!({"customer": "broken", "answer": 500});
    hub.send_to(0, (0..30_000).map(|n| if n % 5 == 0 { merged(order(n), &failing) } else { order(n) }));
    let mut rig = Rig::new(&hub.connection());
    let by_customer = input("billing", json!({"key": {"field": "/customer"}}));
    // Once open it would stay so, and the other keys with it.
    rig.others.push(object("Circuit", "billing", json!({"recovery": {"mode": "Manual"}})));
    rig.handler.ledger().delay = Duration::from_millis(5);
    let _run = rig.run(json!({"inputs": [by_customer], "delivery": {"ordering": "Key"}}));
    rig.handler.gets_at_least(24_000);
    let mut handled = rig.handler.numbers();
    handled.sort_unstable();
    assert!(handled.into_iter().eq((0..30_000).filter(|n| n % 5 != 0)));
}

#[test]
fn batches_shrink_to_what_a_slow_handler_gets_through() {
    let (_hub, rig) = rig(1, 1000);
    rig.handler.script(|call| Some(Reply::after(Duration::from_millis(30) * items(call).len() as u32, 200)));
    let _run = rig.run(json!({"delivery": {"timeout": "1s"}}));
    rig.store.passes(1000);
    let deliveries = rig.handler.numbers().len();
    assert!(deliveries <= 1400 && rig.store.dead_letters().is_empty(), "{deliveries} deliveries");
}

#[test]
fn a_handler_that_answers_503_to_everything_opens_the_circuit_given_unavailable_for() {
    let (_hub, mut rig) = rig(2, 50);
    rig.others.push(object("Circuit", "billing", json!({"unavailableFor": "2s", "recovery": {"after": "1s"}})));
    rig.handler.ledger().outage = Some((503, "no database"));
    let run = rig.run(json!({}));
    assert!(run.says("circuit is Open").contains("answered 503 for 2s in billing (HTTP 503: no database)"));
    run.says("the probe failed");
    rig.handler.ledger().outage = None;
    run.says("circuit is Closed");
    rig.handler.gets_once(0..100);
}

#[test]
fn a_probe_that_gets_nowhere_fails_at_its_deadline_and_says_why() {
    let (_hub, mut rig) = rig(1, 10);
    let circuit = json!({"failureThreshold": 0, "recovery": {"after": "1s", "maxAfter": "1s", "probeDeadline": "8s"}});
    rig.others.push(object("Circuit", "billing", circuit));
    rig.handler.ledger().outage = Some((500, "down"));
    let run = rig.run(json!({}));
    run.says("circuit is Open");
    rig.handler.ledger().outage = Some((429, "slow down"));
    let message = run.says("the probe had no result in billing within 8s");
    assert!(message.contains("HandlerBusy") && message.contains("slow down"), "{message}");
    rig.handler.ledger().outage = None;
    handles_all(&rig, 10);
}

#[test]
fn steady_rejections_leave_the_circuit_closed_given_a_failure_ratio() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:4"]);
    let event = |n: usize| if n % 33 == 32 { poison(n, 400) } else { order(n) };
    (0..4).for_each(|partition| hub.send_to(partition, (0..2500).map(event)));
    for (ratio, opens) in [(json!("20%"), false), (json!(0), true)] {
        let mut rig = Rig::new(&hub.connection());
        rig.others.push(object("Circuit", "billing", json!({"failureRatio": ratio, "window": "5m"})));
        let run = rig.run(json!({}));
        match opens {
            true => _ = run.says("circuit is Open"),
            false => rig.store.passes(10_000),
        }
        assert_eq!(run.log().contains("circuit is Open"), opens);
    }
}

#[test]
fn after_one_restart_of_a_healthy_handler_batches_come_at_once() {
    let (_hub, rig) = rig(4, 2000);
    let rig = rig.with_process();
    let url = format!("http://{LOOPBACK}:{}/events", rig.package["spec"]["codePackages"][0]["serviceTypes"][0]["port"]);
    // Every hub partition is in a full call when the handler dies.
    rig.handler.script(|call| numbers(call).any(|n| n % 2000 == 500).then_some(Reply::NEVER));
    let _run = rig.run(json!({}));
    until("four calls to hang", || rig.handler.failed_calls(), |calls| *calls == 4);
    rig.handler.script(|_| None);
    let before = rig.handler.ledger().calls.len();
    crate::support::http("POST", &url, r#"[{"data": {"crash": true}}]"#).unwrap_err();
    rig.handler.gets_once(0..8000);

    let ledger = rig.handler.ledger();
    for cut_off in ledger.calls[..before].iter().filter(|call| call.status != 200) {
        let next = ledger.calls[before..].iter().find(|call| call.body[0]["id"] == cut_off.body[0]["id"]);
        assert_eq!(next.unwrap().body, cut_off.body, "the same batch comes again");
    }
    let singles = ledger.calls[before..].iter().filter(|call| items(&call.body).len() == 1).count();
    assert!(singles < 50, "{singles} events went singly");
}
