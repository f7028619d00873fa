//! Stalls that only a cluster has, or whose remedy is a command for one.

use crate::support::{
    cluster::{Site, kubectl, name},
    hub::{order, poison},
    json,
    manifests::{self, object},
    merged,
    process::attempt,
    text,
};

/// Runs the `penstock` command with which a message ends, or which it has before a semicolon.
#[track_caller]
fn do_as_it_says(site: &Site, message: &str) {
    let command = message.split_once("with: penstock ").unwrap().1.split(';').next().unwrap();
    let mut penstock = crate::support::process::penstock();
    penstock.args(command.split(' ')).env("KUBECONFIG", crate::support::cluster::kubeconfig());
    assert!(command.contains(&site.namespace), "{command}");
    attempt(&mut penstock, "y\n").unwrap();
}

#[test]
fn a_run_too_long_to_see_past_is_passed_by_the_command_that_the_service_names() {
    let site = Site::new(1);
    let event = |n| if n < 1100 { poison(n, 500) } else { order(n) };
    site.hub.send_to(0, (0..1150).map(event));
    let circuit = json!({"failureThreshold": 1000, "window": "5m", "recovery": {"after": "2s", "maxAfter": "2s"}});
    let delivery = json!({"retry": {"maxAttempts": 1, "backoff": "1ms"}});
    site.apply([object("Circuit", "orders", circuit), site.service("orders", json!({"delivery": delivery}))]);
    do_as_it_says(&site, &site.says("orders", "Ready", "CircuitOpen", "--until-success"));
    site.store.passes(1150);
    site.downstream.gets_once(1100..1150);
    assert_eq!(site.store.list("/deadletter/").len(), 1100);
    site.is_ready("orders");
}

#[test]
fn a_worker_with_a_small_memory_limit_names_it_and_is_never_killed() {
    let site = Site::with_hub(&["--hub", "orders:4", "--max-message-size=21000000"]);
    let event = |n: usize| merged(order(n), &json!({"padding": "x".repeat(if n % 6 < 2 { 0 } else { 20_000_000 })}));
    (0..4).for_each(|partition| site.hub.send_to(partition, (6 * partition..6 * partition + 6).map(event)));
    let limited = |memory: &str| json!({"spec": {"podTemplate": {"workerResources": {"limits": {"memory": memory}}}}});
    site.apply([merged(site.package(), &limited("80Mi")), site.service("orders", json!({}))]);
    let message = site.shows("orders", "Ready", "MemoryFull");
    assert!(message.contains("raise the worker's memory limit to 94Mi"), "{message}");
    assert!(site.restarts().values().all(|restarts| *restarts == 0));

    site.apply([merged(site.package(), &limited("256Mi"))]);
    site.store.passes(24);
    site.downstream.gets(0..24);
    assert!(site.restarts().values().all(|restarts| *restarts == 0));
}

#[test]
fn a_lost_position_is_mended_by_a_rewind() {
    let site = Site::with_hub(&["--hub", "orders:1", "--retain-events", "10"]);
    site.hub.send_to(0, (0..30).map(order));
    site.store.put_checkpoint(&format!("{}/orders/orders/checkpoint/0", site.hub.address), 2, "");
    site.apply([site.service("orders", json!({}))]);
    assert!(site.shows("orders", "Ready", "PositionLost").contains("penstock rewind"));
    site.penstock("rewind orders --to earliest --yes").unwrap();
    site.downstream.gets_once(20..30);
    site.is_ready("orders");
}

#[test]
fn a_worker_that_another_clusters_claim_has_fenced_is_mended_by_deleting_its_pod() {
    let site = Site::new(1);
    site.hub.send_orders(0..5);
    site.apply([site.service("orders", json!({}))]);
    site.store.passes(5);
    let (blob, mut metadata) = site.store.list("/checkpoint/").pop_first().unwrap();
    metadata.insert("penstockepoch".to_owned(), jiff::Timestamp::now().as_millisecond().to_string());
    site.store.put_with(&blob, &json!(metadata), "");
    site.hub.process.signal(nix::sys::signal::Signal::SIGUSR1);
    assert!(site.shows("orders", "Ready", "Fenced").contains("kubectl delete pod"));
    site.kubectl(&format!("delete pod {}", name(&site.has_pods(1)[0])));
    site.hub.send_orders(5..10);
    site.downstream.gets_once(0..10);
    site.is_ready("orders");
}

#[test]
fn a_handler_that_fails_to_open_or_fails_its_events_is_ready_when_it_stops() {
    let site = Site::new(1);
    let mut code = site.code("handler", 8080);
    code["serviceTypes"][0]["lifecyclePath"] = json!("/lifecycle");
    site.downstream.ledger().outage = Some((500, "no cache"));
    site.apply([manifests::package("shop", [code]), site.service("orders", json!({}))]);
    assert!(site.shows("orders", "Ready", "OpenFailed").contains("no cache"));
    site.downstream.ledger().outage = None;
    site.is_ready("orders");
    for (n, (status, reason)) in [(500, "HandlerFailing"), (503, "HandlerBusy")].into_iter().enumerate() {
        site.downstream.ledger().outage = Some((status, "down"));
        site.hub.send_orders(n..n + 1);
        site.shows("orders", "Ready", reason);
        site.downstream.ledger().outage = None;
        site.is_ready("orders");
    }
    site.downstream.gets_once(0..2);
}

#[test]
fn alone_a_secret_that_the_operator_may_not_read_is_read_once_it_may() {
    let site = Site::alone(1);
    let role = || kubectl("default", &["get", "clusterrole", "penstock", "-o", "json"], "").unwrap();
    let rules = serde_json::from_str::<serde_json::Value>(&role()).unwrap()["rules"].to_string();
    let set_rules = |rules: &str| {
        let patch = format!(r#"{{"rules": {rules}}}"#);
        kubectl("default", &["patch", "clusterrole", "penstock", "--type=merge", "-p", &patch], "").unwrap();
    };
    set_rules(&rules.replace("\"secrets\"", "\"nothing\""));
    site.apply([site.service("orders", json!({}))]);
    let shown =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| site.shows("orders", "Ready", "SecretUnreadable")));
    set_rules(&rules);
    assert!(shown.unwrap().contains("Forbidden"));
    site.is_ready("orders");
}

#[test]
fn a_probe_whose_pod_cannot_start_fails_at_its_deadline_and_says_why() {
    let site = Site::new(1);
    let recovery = json!({"after": "1h", "probeDeadline": "15s"});
    site.downstream.ledger().outage = Some((503, "down"));
    site.hub.send_orders(0..5);
    site.apply([
        object("Circuit", "orders", json!({"unavailableFor": "2s", "recovery": recovery})),
        site.service("orders", json!({})),
    ]);
    assert_eq!(site.circuit_is("orders", "Open")["reason"], "Unavailable");
    site.has_pods(0);

    site.patch("spkg/shop", json!({"podTemplate": {"nodeSelector": {"absent": "yes"}}}));
    site.circuit_is("orders", "HalfOpen");
    let message = text(&site.circuit_is("orders", "Open")["message"]);
    assert!(message.starts_with("the probe had no result in orders within 15s: Unschedulable"), "{message}");

    site.downstream.ledger().outage = None;
    site.patch("circuit/orders", json!({"recovery": {"probeDeadline": null}}));
    site.patch("spkg/shop", json!({"podTemplate": null}));
    site.downstream.gets_once(0..5);
    site.is_ready("orders");
}
