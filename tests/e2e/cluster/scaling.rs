//! Lag, autoscaling, and both under a workload identity.

use crate::support::{Value, cluster::Site, entra::Entra, hub::order, json, merged, until, until_eq};

fn autoscaled(max: usize) -> Value {
    let rules = json!({"maxInstances": max, "targetLag": 100, "scaleDownAfter": "3s", "pollInterval": "1s"});
    json!({"activationMode": "ExclusiveProcess", "autoscaling": rules, "checkpoints": {"interval": "500ms"}})
}

fn sleeps(site: &Site) {
    site.shows("orders", "Ready", "Idle");
    site.has_pods(0);
}

#[test]
fn a_service_goes_from_none_to_its_maximum_and_back_with_its_backlog() {
    let site = Site::new(6);
    site.apply([site.service("orders", merged(autoscaled(3), &json!({"delivery": {"maxBatchSize": 5}})))]);
    sleeps(&site);
    site.kubectl("wait --for=condition=Ready psvc/orders --timeout=10s");

    site.downstream.ledger().delay = std::time::Duration::from_millis(500);
    site.hub.send_orders(0..6000);
    until_eq("the shares", [2, 2, 2], || site.shares());
    site.penstock("circuit open orders").unwrap();
    site.has_pods(0);
    site.hub.send_orders(6000..7000);
    let handled = site.downstream.numbers().len() as i64;
    site.lags("orders", 7000 - handled);
    assert_eq!(site.all("pods").len(), 0, "lag overrode the circuit");

    site.downstream.ledger().delay = std::time::Duration::ZERO;
    site.penstock("circuit close orders").unwrap();
    site.downstream.gets_once(0..7000);
    sleeps(&site);
    site.hub.send_orders(7000..7001);
    site.downstream.gets_once(0..7001);
    assert_eq!(site.get("psvc/orders")["metadata"]["generation"], 1, "the spec was edited");
}

#[test]
fn with_only_an_identity_it_wakes_for_an_event_and_stays_up_while_that_is_held() {
    let site = Site::new(2);
    let entra = Entra::start(&site.hub, &format!("system:serviceaccount:{}:reader", site.namespace), 3600);
    site.kubectl("delete secret azure");
    site.kubectl("create serviceaccount reader");
    site.patch("servicepackage/shop", json!({"podTemplate": {"serviceAccountName": "reader"}}));
    let held = json!({"eventTime": {"lateArrivalTolerance": "12s", "outOfOrderTolerance": "12s"}});
    let service = site.service("orders", merged(autoscaled(2), &held));
    site.apply([merged(service, &json!({"spec": entra.spec("AmqpWebSockets", "client")}))]);
    sleeps(&site);

    site.hub.send_to(0, (0..500).map(order));
    site.downstream.gets_once(0..500);
    let scalings = site.kubectl("get events --field-selector reason=Scaled -o jsonpath={..message}");
    assert!(
        scalings.contains("from 1 to 0") && scalings.matches("from 0 to").count() == 1 && !scalings.contains("to 2"),
        "{scalings}"
    );
    let askers = entra.tokens().iter().map(|token| token["pod"] == true).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(askers.len(), 2, "the operator and the worker each sign in");
}

#[test]
fn an_hpa_can_drive_the_count_instead() {
    let site = Site::new(2);
    site.apply([site.service("orders", json!({}))]);
    site.is_ready("orders");
    site.kubectl("autoscale psvc orders --min=2 --max=3");
    until("two replicas", || site.shares(), |shares| *shares == [1, 1]);
}
